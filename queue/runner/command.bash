# shellcheck shell=bash disable=SC2034,SC2154
# Starts a task's command, in a bash of its own.

# Sets kq_task_log, _command, _stdin and _stdout.
kq_describe_task() {
  kq_task_log=$kq_log kq_task_command=$kq_command kq_task_stdin=${kq_stdin:-/dev/null} kq_task_stdout=$kq_stdout
  [[ ! $kq_var ]] || kq_task_command=${kq_command//$kq_var/$kq_task}
  [[ ! $kq_log_var ]] || kq_task_log=${kq_log//$kq_log_var/$kq_task}
  [[ $kq_task_log != */ ]] || kq_task_log+=$kq_task
  [[ $kq_task_stdin != */ ]] || kq_task_stdin+=$kq_task
  [[ $kq_task_stdout != */ ]] || kq_task_stdout+=$kq_task
  [[ ! $kq_table ]] || kq_look_up_command
}

kq_look_up_command() {
  local n
  for ((n = (kq_task - 1) % kq_table_block; n >= 0; n--)); do
    IFS= read -r -d '' kq_task_command || return
  done <"$kq_table/$(((kq_task - 1) / kq_table_block))"
}

# Gives a task the variables of an element of one plain array, however it was submitted.
kq_describe_array() {
  [[ $kq_var ]] || return
  # With another index, this would name another task's job.
  [[ ${SLURM_ARRAY_TASK_ID-} == "$kq_task" ]] || unset SLURM_ARRAY_JOB_ID
  export SLURM_ARRAY_TASK_ID=$kq_task SLURM_ARRAY_TASK_MIN=$kq_first SLURM_ARRAY_TASK_MAX=$kq_last \
    SLURM_ARRAY_TASK_COUNT=$((kq_last - kq_first + 1)) SLURM_ARRAY_TASK_STEP=1
}

# Becomes the command's bash, inside the wrapper that the arguments name.
kq_exec() {
  local kq_line=$kq_task_command kq_argv0=bash
  # A table holds argument lists, whose first word must not be taken for a builtin such as eval.
  [[ ! $kq_table ]] || kq_line="exec -- $kq_line"
  if ((${#kq_line} > 100000)); then # too long for an argument
    printf '%s\n' "$kq_line" >"$kq_run.command" || exit
    printf -v kq_line '. %q' "$kq_run.command"
  fi
  [[ ! -f path.sh ]] || kq_argv0=$kq_work/runner.sh
  export SLURM_KALDIQ_RUN=$kq_run # srun passes on a name like this, whatever --export says
  ((${#kq_put_aside[@]} == 0)) || export "${kq_put_aside[@]}"
  exec "$@" /bin/bash --norc -c "$kq_prelude" "$kq_argv0" "$kq_run" "$kq_line"
}

# Runs in the background, and so with SIGINT ignored until we say otherwise.
kq_start_command() {
  trap - INT QUIT
  kq_describe_array
  exec <"$kq_task_stdin" || exit
  [[ ! ${kq_wrapper[*]} ]] || exec 3>>"$kq_run.start" # see the prelude
  [[ $kq_task_stdout$kq_warning ]] || kq_exec "${kq_wrapper[@]}"
  kq_stay_with_command
}

# Runs the command as a child, to collect its output or note its status.
kq_stay_with_command() {
  local kq_ignored=(TERM USR1 USR2 ${kq_warning:+"$kq_warning"})
  exec 7>&2 2>/dev/null # or a command that was killed would be reported as a line of this script
  trap '' "${kq_ignored[@]}"
  if [[ $kq_task_stdout ]]; then kq_capture_command; else kq_fork_command; fi
  kq_code=$?
  [[ ! $kq_warning ]] || kq_note "exited=$kq_code" # see kq_await_command
  return "$kq_code"
}

# Bash 4.2 resets only a signal that has had a trap in this very shell.
kq_fork_command() { (trap : "${kq_ignored[@]}" && trap - "${kq_ignored[@]}" && kq_exec "${kq_wrapper[@]}") 2>&7 7>&-; }

# Through a pipe, or a program that opens /dev/stdout would empty the file.
kq_capture_command() {
  {
    kq_fork_command
    kq_code=$?
    kq_sweep $kq_code >/dev/null # or a child that has the pipe would keep cat waiting
    exit $kq_code
  } | command -p cat 2>&7 >"$kq_task_stdout"
  kq_statuses=("${PIPESTATUS[@]}")
  ((kq_statuses[1] == 0)) || return 1
  # cat read to the end, so a broken pipe was the command's own doing, as in "sort | head".
  [[ ! $kq_table && ${kq_statuses[0]} == 141 ]] || return "${kq_statuses[0]}"
}

# Some path.sh start the job's script again, inside a container. That takes up the task where it was.
kq_enter_again() {
  kq_run=$1 kq_task=${1##*/} kq_task=${kq_task%%.*}
  if [[ $kq_run == "$kq_work"/* ]] && kq_describe_task; then
    # path.sh had the log for its stdout. Some containers pass on no further descriptor.
    if [[ $kq_task_stdout && -p /dev/fd/8 ]]; then exec >&8 8>&-; elif [[ $kq_task_stdout ]]; then exec >>"$kq_task_stdout" || exit; fi
    kq_exec
  fi
  echo "kaldiq: this script runs only as part of its call" >&2
  exit 1
}
