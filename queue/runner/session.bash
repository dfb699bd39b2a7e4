# shellcheck shell=bash disable=SC2034,SC2154
# A runner in a slot. It reads orders on stdin, and answers on stderr. Slurm writes there too
# before it kills the step, so an answer that comes first is one that no kill had a part in.

# Serves calls for as long as they have the environment that $1 stands for. Starting a runner costs more than a short task.
kq_serve() {
  local kq_text kq_key
  kq_in_slot=1 kq_job=$SLURM_JOB_ID.$SLURM_STEP_ID kq_resumed=''
  exec 9<&0 </dev/null
  # Without SLURM_OVERLAP, an srun in the command would wait for this step's CPUs for ever.
  export SLURM_OVERLAP=1
  while kq_read_text; do
    eval "$kq_text"
    kq_serve_call
    trap - TERM
    exec 8>&- # the watcher has this call's settings
    kq_watcher='' kq_run=''
    read -r -t 60 -u 9 _ kq_key && [[ $kq_key == "$1" ]] && kq_read_text || exit 0
  done
  exit 1
}

kq_read_text() { read -r -u 9 kq_text && read -r -N "$kq_text" -u 9 kq_text; }

# Returns once the call has given the slot back.
kq_serve_call() {
  local kq_order
  # Slurm does these for a batch job.
  export SLURM_JOB_NAME=$kq_name SLURM_SUBMIT_DIR=$kq_dir HOSTNAME=$kq_node TMPDIR=${TMPDIR:-/tmp}
  [[ -d $TMPDIR ]] || command -p mkdir -m 700 -- "$TMPDIR" 2>/dev/null
  [[ -d $TMPDIR ]] || TMPDIR=/tmp # mkdir also fails if another slot was first
  cd -- "$kq_dir" 2>/dev/null || : # each task tries again, and reports it
  kq_prepare_runner
  while read -r -t 120 -u 9 kq_order kq_task kq_launch kq_threads kq_limit_ms && [[ $kq_order == run && ! $kq_terminated ]]; do
    kq_run_task && { times && echo "confirmed=0$kq_newline$kq_result"; } >>"$kq_run.start" || exit 1
    echo "$kq_newline$kq_reply done $kq_code" >&2
    [[ ! $kq_terminated ]] || exit 1
  done
  [[ $kq_order != end || $kq_terminated ]] || return 0
  # The client may have died before it wrote the last verdict down. That we are still here shows that no kill was under way.
  kq_sleep 0.3
  [[ $kq_terminated || ! $kq_run ]] || kq_note confirmed=1
  exit 1
}

case ${1-} in
  --job) ;; # the batch script reads its permit, and calls kq_run_job
  --serve) kq_serve "$2" ;;
  --signal-steps) kq_signal_steps "${@:2}" ;;
  *) kq_enter_again "${1:-${SLURM_KALDIQ_RUN-}}" ;;
esac
