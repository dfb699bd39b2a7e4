# shellcheck shell=bash disable=SC2034,SC2154
# What the runner does first. Started with -p, bash has taken no functions, options or
# BASH_ENV from the caller. These variables would still change it, and so are put aside for the command.
# Any variable that is set when a command starts, even a local one, hides the caller's of that name. Those start with kq_.

export -n SHELLOPTS BASHOPTS
kq_put_aside=()
for kq_name_aside in POSIXLY_CORRECT POSIX_PEDANTIC TMOUT FUNCNEST BASH_COMPAT EXECIGNORE CDPATH LC_ALL; do
  [[ ! ${!kq_name_aside+set} ]] || kq_put_aside+=("$kq_name_aside=${!kq_name_aside}")
  unset "$kq_name_aside"
done
LC_ALL=C
kq_newline=$'\n' kq_node=${SLURMD_NODENAME:-$HOSTNAME}
kq_pid='' kq_watcher='' kq_terminated='' kq_interrupted='' kq_warned='' kq_code=0 kq_run='' kq_in_slot='' kq_notes=''
kq_restart=0 kq_element=0 kq_limit_ms=0 kq_oom_kills=0 kq_warned_pids=()

# Sets kq_now, in seconds since 1970, and kq_ms.
kq_clock() {
  kq_now=${EPOCHREALTIME-}
  [[ $kq_now ]] || printf -v kq_now '%(%s)T.000000' -1
  kq_ms=$((${kq_now/./} / 1000))
}

kq_sleep() { command -p sleep "$1"; }

# Runs one of Slurm's commands without the caller's filters and formats.
kq_slurm() (
  unset "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SCONTROL_@}" SLURM_TIME_FORMAT SLURM_CLUSTERS
  exec "$@" 2>/dev/null
)

# Adds a line to the result of the task that is running.
kq_note() { [[ ! -f $kq_run.start ]] || echo "$1" >>"$kq_run.start"; }

# A task may begin only while the call's pulse file exists and is empty.
kq_call_goes_on() {
  local said=gone
  read -r said <"$kq_work/pulse"
  [[ ! $said ]]
} 2>/dev/null
