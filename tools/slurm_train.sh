#!/usr/bin/env bash
# Usage: [GPUS= GPUS_PER_NODE= CPUS_PER_TASK= SRUN_ARGS=] slurm_train.sh PARTITION JOB_NAME CONFIG [WORK_DIR] [FLAGS...]
set -eo pipefail
[ $# -ge 3 ] || { sed -n 's/^# //p' "$0" >&2; exit 2; }
source "$(dirname "$0")/_slurm.sh"
if [[ $# -ge 4 && $4 != -* ]]; then  # as in mmdetection; mmsegmentation passes --work-dir
    set -- "${@:1:3}" --work-dir "${@:4}"
fi
launch "$1" "$2" train "${@:3}"
