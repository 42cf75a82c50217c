#!/usr/bin/env bash
# Usage: [NNODES= NODE_RANK= MASTER_ADDR= PORT=] dist_train.sh CONFIG GPUS [FLAGS...]
set -eo pipefail
[ $# -ge 2 ] || { sed -n 's/^# //p' "$0" >&2; exit 2; }
source "$(dirname "$0")/_dist.sh"
launch "$2" train "$1" "${@:3}"
