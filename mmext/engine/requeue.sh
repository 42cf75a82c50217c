#!/usr/bin/env bash
# The batch script of `mmext submit`. Its arguments are srun's, and are never read as shell text.

# This shell gets SIGTERM when the job is cancelled, or when Slurm requeues it by itself.
trap 'ending=1' TERM
trap : USR1 USR2

srun --wait=60 "$@" &
step=$!
while wait "$step"; status=$?; kill -0 "$step" 2>/dev/null; do :; done  # a trapped signal ends `wait` early

if [ "$status" = 75 ] && [ -z "${ending:-}" ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
