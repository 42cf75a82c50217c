# Sourced by dist_train.sh and dist_test.sh: launch PROCESSES VERB [ARGUMENTS...]
launch() {
    local where=(--standalone --local-addr=127.0.0.1)  # on a free port
    if [ "${NNODES:-1}" != 1 ] || [ -n "${PORT:-}" ]; then
        where=(--nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" --master-addr="${MASTER_ADDR:-127.0.0.1}"
            --master-port="${PORT:?set PORT to one free port on all nodes}")
    fi
    exec "${PYTHON:-python}" -m mmext.compat.torchrun "${where[@]}" --nproc-per-node="$1" \
        -m mmext "${@:2}" --launcher pytorch
}
