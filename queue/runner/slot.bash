# shellcheck shell=bash disable=SC2154 # slot.go sets reply, holder and idle above this text.
# A slot: a step that stays open, and starts a runner for each call that the last one will not serve.
# A call sends the length of a script, and then the script, which sets its environment and becomes that runner.

trap 'exit 143' TERM # once the runner has ended
unset OLDPWD SLURM_EXPORT_ENV SLURM_UMASK
[[ $TMPDIR != /tmp ]] || unset TMPDIR # Slurm's stand-in for one of the caller's
export -n PWD SHLVL
# shellcheck disable=SC2034 # the call's script ends with it, so that what Slurm set wins
kq_step_environment=$(set -o posix && export -p)
LC_ALL=C

# The holder must not end under us. It closes and then looks for marks; we mark
# and then look whether it has closed, so one of us sees the other.
if [[ $holder ]] && ! { echo "$idle" >"$holder/busy.$$" && [[ ! -e $holder/closed ]]; } 2>/dev/null; then
  echo "$reply closed" >&2
  exit 1
fi
echo "$reply ready $SLURM_JOB_ID.$SLURM_STEP_ID" >&2

# If its srun is killed, a step never hears of it.
while read -r -t $((idle + 60)) length; do
  [[ $length == +([0-9]) ]] || continue # that line was for a runner
  read -r -N "$length" script && (eval "$script") || exit
done
