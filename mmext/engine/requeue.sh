#!/usr/bin/env bash
# The batch script of `mmext submit` and `mmext sweep`: requeue.sh STATUS_FILE SRUN_ARGUMENTS...
# No argument is read as shell text. The exit status goes to STATUS_FILE, since Slurm soon forgets it.
status_file=$1
shift

# This shell gets SIGTERM when the job is cancelled, or when Slurm requeues it by itself.
trap 'ending=1' TERM
trap : USR1 USR2

srun --wait=60 "$@" &
step=$!
while wait "$step"; status=$?; kill -0 "$step" 2>/dev/null; do :; done  # a trapped signal ends `wait` early

if [ -n "${ending:-}" ]; then
    echo 75 >"$status_file"
else
    echo "$status" >"$status_file"
fi
if [ "$status" = 75 ] && [ -z "${ending:-}" ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
