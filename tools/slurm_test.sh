#!/usr/bin/env bash
# Usage: [GPUS= GPUS_PER_NODE= CPUS_PER_TASK= SRUN_ARGS=] slurm_test.sh PARTITION JOB_NAME CONFIG CHECKPOINT [FLAGS...]
set -eo pipefail
[ $# -ge 4 ] || { sed -n 's/^# //p' "$0" >&2; exit 2; }
source "$(dirname "$0")/_slurm.sh"
launch "$1" "$2" test "${@:3}"
