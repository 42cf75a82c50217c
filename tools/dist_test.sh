#!/usr/bin/env bash
# Usage: [NNODES= NODE_RANK= MASTER_ADDR= PORT=] dist_test.sh CONFIG CHECKPOINT GPUS [FLAGS...]
set -eo pipefail
[ $# -ge 3 ] || { sed -n 's/^# //p' "$0" >&2; exit 2; }
source "$(dirname "$0")/_dist.sh"
launch "$3" test "$1" "$2" "${@:4}"
