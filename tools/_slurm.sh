# Sourced by slurm_train.sh and slurm_test.sh: launch PARTITION JOB_NAME VERB [ARGUMENTS...]
launch() {
    local tasks=${GPUS:-8} per_node=${GPUS_PER_NODE:-8} resources=() extra=()
    if [ "$per_node" != 0 ]; then
        per_node=$((per_node < tasks ? per_node : tasks))
        resources=(--gres="gpu:$per_node" --ntasks-per-node="$per_node")
    fi
    read -ra extra <<<"${SRUN_ARGS:-}"
    # --wait ends the others a minute after one task has gone. --kill-on-bad-exit would hide the exit status.
    exec srun --partition="$1" --job-name="$2" --ntasks="$tasks" --cpus-per-task="${CPUS_PER_TASK:-5}" --wait=60 \
        "${resources[@]}" "${extra[@]}" "${PYTHON:-python}" -u -m mmext "${@:3}" --launcher slurm
}
