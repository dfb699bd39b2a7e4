# shellcheck shell=bash disable=SC2034,SC2154
# Runs one task: claims it, starts its log, waits for its command, and writes its result.
# Forks are most of a short task's cost, so this sticks to builtins. Bash copies the whole of
# a function each time that it is called, so what few tasks need is in functions of its own.

kq_prepare_runner() {
  local signal
  kq_find_cgroup
  kq_count_oom_kills
  kq_prepare_for_orphans
  trap kq_on_term TERM
  trap : PIPE # the watcher may have been killed
  for signal in HUP INT QUIT USR1 USR2 ALRM XCPU URG $kq_warning; do
    # shellcheck disable=SC2064
    [[ $signal == TERM ]] || trap "kq_warn $signal" "$signal"
  done
}

# Slurm writes this to a batch job's stderr before it signals anything. Our own
# SIGTERM may come after a command has caught its one and exited 0. It writes
# the same for a SIGTERM that is only a warning. Sets kq_slurm_says.
kq_slurm_is_killing() {
  [[ $kq_notes && -s $kq_notes && $kq_warning != TERM ]] || return
  IFS= read -r -d '' kq_slurm_says <"$kq_notes"
  [[ $kq_slurm_says == *'*** JOB '* ]]
}

kq_warn() {
  local kq_tree=()
  kq_interrupted=1 kq_warned=1
  [[ $kq_pid ]] || return
  kq_tree[kq_pid]=1
  kq_signal_tree "$1" ''
  # --warn is only for those that handle it. Any other signal goes to all, if none does.
  if [[ ! ${kq_signalled[*]}$kq_reached_steps ]]; then
    ((kq_warn_ms)) && [[ $1 == "$kq_warning" ]] && return
    kq_signal_tree "$1" all
  fi
  kq_warned_pids=("${kq_signalled[@]}")
  [[ $1 != "$kq_warning" ]] || kq_note warned=1
}

kq_on_term() {
  if [[ $kq_warning == TERM ]]; then # only Slurm's state can tell this from a cancel
    kq_warn TERM
    return
  fi
  kq_interrupted=1 kq_terminated=1
  [[ $kq_pid ]] || return
  exec 8>&- # the watcher takes it from here
  # The command may use all of its grace, so this cannot wait for it.
  kq_continue_after_kill
}

# Opens the log as descriptor 6, which follows it if a recipe renames it. Sets kq_fault if it cannot.
kq_start_log() {
  local path date
  cd -- "$kq_dir" || { kq_fault=folder && return; }
  # NFS remembers that a name was missing, until its folder is opened.
  for path in "${kq_named[@]}"; do
    path=${path//${kq_var:-$kq_newline}/$kq_task}
    [[ ! -d $path ]] || : <"$path"
  done 2>/dev/null
  kq_describe_task || { kq_fault='command' && return; }
  [[ $kq_task_log != */* || -d ${kq_task_log%/*}/ ]] || command -p mkdir -p -- "${kq_task_log%/*}"
  [[ $kq_task != "$kq_resumed" ]] || kq_keep_old_log
  printf -v date '%(%a %b %e %T %Z %Y)T' "${kq_now%.*}"
  # shellcheck disable=SC2059
  [[ ! -p $kq_task_log ]] && printf "$kq_header" "$kq_node as Slurm job $kq_job" "$date" "${kq_task_command//$kq_newline/$kq_newline# }" >"$kq_task_log" &&
    exec 6>>"$kq_task_log" || kq_fault=log
}

kq_keep_old_log() {
  local n
  [[ -f $kq_task_log ]] || return
  for ((n = 1; ; n++)); do [[ -e $kq_task_log.$n ]] || break; done
  command -p mv -- "$kq_task_log" "$kq_task_log.$n"
}

# The client rewrites these lines when it knows a better cause.
kq_end_log() {
  local text='' status=$kq_code lines='' date seconds=$((${kq_now%.*} - ${kq_started%.*}))
  if [[ -f /dev/fd/6 ]]; then
    if IFS= read -r -d '' -n 8192 text </dev/fd/6; then text=$(command -p tail -c 1 /dev/fd/6 | command -p tr -c '\n' .); fi
    [[ ! $text || $text == *"$kq_newline" ]] || lines=$kq_newline
  fi
  [[ $status$kq_terminated$kq_limited$kq_unfinished == 0 ]] || kq_explain_failure
  printf -v date '%(%a %b %e %T %Z %Y)T' "${kq_now%.*}"
  # shellcheck disable=SC2059
  printf "%s$kq_ending" "$lines" "$seconds" "$kq_threads" "$status" "$date" "$seconds" "$date" "$status" >&6 || kq_fault=log
  exec 6>&-
}

# Sets kq_end_log's status, and adds to its lines.
kq_explain_failure() {
  if [[ $kq_terminated$kq_limited ]] && ((status == 0)); then status=143; fi
  local cause="exit status $status"
  ((status)) || status=124 cause='it exited 0 after its warning, and so is not done'
  # shellcheck disable=SC2059
  printf -v lines "%s$kq_error" "$lines" "$cause"
}

# Sets kq_code.
kq_await_command() {
  while
    kq_interrupted=''
    wait "$kq_pid"
    kq_code=$?
    [[ $kq_interrupted ]] && kq_may_wait_again
  do :; done
}

# If a signal comes just as the command ends, bash may reap it and lose its status, and would then wait
# for ever. A task that expects a warning has noted its status; any other counts as killed by that signal.
kq_may_wait_again() {
  kill -0 "$kq_pid" || [[ $kq_newline$(jobs -pr)$kq_newline != *"$kq_newline$kq_pid$kq_newline"* ]] && return
  read -r -d '' kq_noted <"$kq_run.start"
  [[ ! $kq_noted =~ exited=([0-9]+) ]] || kq_code=${BASH_REMATCH[1]}
  return 1
}

# Bash runs a trap only in "wait", so the command goes in the background. It stays
# in our process group, because proctrack/pgid would lose track of another.
kq_run_command() {
  local kq_started_pid kq_described
  [[ $kq_watcher ]] || kq_start_watcher
  kq_start_command </dev/null >&6 2>&1 6>&- 8>&- 9<&- &
  kq_started_pid=$! kq_described="$! $kq_task $kq_launch $kq_limit_ms"
  {
    echo "$kq_described" >&8 || { kq_start_watcher && echo "$kq_described" >&8; } # the last one was killed
    kq_pid=$kq_started_pid
    [[ ! $kq_terminated ]] || kq_on_term
    kq_await_command
    kq_pid='' kq_noted=''
    [[ $kq_terminated ]] || echo "$kq_newline" >&8
  } 2>/dev/null
  read -r -d '' kq_noted <"$kq_run.start"
  [[ $kq_noted != *terminated=1* ]] || kq_terminated=1
  [[ $kq_noted != *timeout=1* && $kq_noted != *time_limit=1* ]] || kq_limited=1
  [[ ! $kq_terminated$kq_limited && $kq_noted != *warned=1* ]] || kq_await_signalled_task
  kq_sweep "$kq_code"
}

kq_start_watcher() {
  exec 8> >(kq_watch >/dev/null 2>&1 6>&-)
  kq_watcher=$!
}

kq_await_signalled_task() {
  local kq_tree=() pid
  if [[ $kq_terminated$kq_limited ]]; then
    exec 8>&-
    while kq_inspect "$kq_watcher"; do kq_sleep 0.02; done
    kq_watcher=''
  elif ((kq_code > 128)); then
    # The warning has killed a shell around the program, which is still saving.
    for pid in "${kq_warned_pids[@]}"; do kq_tree[pid]=1; done
    kq_await_tree 0
  fi
}

# Runs task $kq_task up to its result, and sets kq_result to the rest of that.
kq_run_task() {
  local kq_kills_before=$kq_oom_kills
  kq_run=$kq_work/$kq_task.$kq_launch.$kq_restart kq_fault='' kq_code=1 kq_noted='' kq_limited='' kq_unfinished='' kq_interruption=''
  # Creating this file is the task's claim. It fails if the client has revoked
  # the run or the call is over, and then nothing may run.
  kq_call_goes_on || return
  set -C
  : >"$kq_run.start" || { set +C && return 1; }
  set +C
  kq_clock
  kq_started=$kq_now
  kq_start_log
  { printf 'node=%s\njob=%s\nelement=%s\nstarted=%s\n' "$kq_node" "$kq_job" "$kq_element" "$kq_now" && times; } >>"$kq_run.start" || return
  [[ $kq_fault ]] || kq_run_command
  if kq_slurm_is_killing; then kq_terminated=1; fi
  [[ ! ${kq_wrapper[*]} || $kq_noted == *entered=1* || $kq_code$kq_terminated$kq_limited != 0 ]] || kq_fault=wrapper
  [[ $kq_noted != *warned=1* ]] || ((kq_continue == 0)) || kq_unfinished=1
  [[ $kq_in_slot$kq_terminated ]] || kq_find_interruption
  kq_count_oom_kills
  kq_clock
  # Without the start file, the client has given up on us and ended the log itself.
  [[ -f $kq_run.start ]] || return
  [[ $kq_fault ]] || kq_end_log
  printf -v kq_result 'code=%s\nterminated=%s\noom=%s\nearlier_oom=%s\nfault=%s\nfinished=%s\nend' "$kq_code" "$kq_terminated" \
    $((kq_oom_kills > kq_kills_before)) $((kq_kills_before > 0)) "$kq_fault" "$kq_now"
}
