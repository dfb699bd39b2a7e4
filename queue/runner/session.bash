# shellcheck shell=bash disable=SC2034,SC2154
# A slot's time with one call. It reads a line for each task on stdin, and answers on stderr. Slurm writes
# there too before it kills the step, so an answer that comes first is one that no kill had a part in.

kq_serve() {
  local order
  kq_in_slot=1 kq_job=$SLURM_JOB_ID.$SLURM_STEP_ID kq_resumed=''
  exec 9<&0 </dev/null
  # Without SLURM_OVERLAP, an srun in the command would wait for this step's CPUs for ever.
  export SLURM_OVERLAP=1
  # Slurm does the rest for a batch job.
  export SLURM_JOB_NAME=$kq_name SLURM_SUBMIT_DIR=$kq_dir HOSTNAME=$kq_node TMPDIR=${TMPDIR:-/tmp}
  [[ -d $TMPDIR ]] || command -p mkdir -m 700 -- "$TMPDIR" 2>/dev/null || TMPDIR=/tmp
  cd -- "$kq_dir" 2>/dev/null || : # each task tries again, and reports it
  kq_prepare_runner
  while read -r -t 120 -u 9 order kq_task kq_launch kq_threads kq_limit_ms && [[ $order == run && ! $kq_terminated ]]; do
    kq_run_task && { times && echo "confirmed=0$kq_newline$kq_result"; } >>"$kq_run.start" || exit 1
    echo "$kq_newline$kq_reply done $kq_code" >&2
    [[ ! $kq_terminated ]] || exit 1
  done
  [[ $order != end || $kq_terminated ]] || exit 0
  # The client may have died before it wrote the last verdict down. That we are still here shows that no kill was under way.
  kq_sleep 0.3
  [[ $kq_terminated || ! $kq_run ]] || kq_note confirmed=1
  exit 1
}

case ${1-} in
  --job) ;; # the batch script reads its permit, and calls kq_run_job
  --serve) kq_serve ;;
  --signal-steps) kq_signal_steps "${@:2}" ;;
  *) kq_enter_again "${1:-${SLURM_KALDIQ_RUN-}}" ;;
esac
