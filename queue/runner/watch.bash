# shellcheck shell=bash disable=SC2034,SC2154
# The watcher runs beside the runner: it samples each task's memory, enforces its limits, and ends it when
# told to or if the runner dies. Its stdin is a pipe from the runner, and reading that with a time limit is a
# sleep that costs no fork. Such a read can lose a byte, so a task is described only while it has no limit.

kq_watch() {
  local got_term=''
  trap '' HUP INT QUIT USR1 USR2 ALRM XCPU ${kq_warning:+"$kq_warning"}
  trap 'got_term=1' TERM
  while read -r kq_pid kq_task kq_launch kq_limit_ms; do
    [[ ! $kq_pid ]] || read -r -t 0.1 || kq_watch_task $? || return
  done
}

# Watches a task that has outlasted a first pause, whose read ended with status $1. It returns
# when the runner says that the task is over, and fails once it has ended the task itself.
kq_watch_task() {
  local heard=$1 pause=100 span started looked warn_at=0 limit=$kq_timeout_ms kind=timeout ticks=0 kq_tree=([kq_pid]=1) kq_peak=0 kq_steps=''
  kq_run=$kq_work/$kq_task.$kq_launch.$kq_restart
  if ((kq_limit_ms && (!limit || kq_limit_ms < limit))); then limit=$kq_limit_ms kind=time_limit; fi
  # In a job of its own, Slurm sends the warning.
  if [[ $kq_in_slot ]] && ((kq_limit_ms && kq_warn_ms)); then warn_at=$((kq_limit_ms > kq_warn_ms ? kq_limit_ms - kq_warn_ms : 1)); fi
  kq_clock
  started=$((kq_ms - pause)) looked=$kq_ms
  [[ ${EPOCHREALTIME-} ]] || started=$((started + 999)) # a clock with whole seconds may be nearly one behind
  while ((heard > 128)) && kq_task_may_go_on; do
    printf -v span '%d.%03d' $((pause / 1000)) $((pause % 1000))
    read -r -t "$span" && return
    heard=$?
  done
  kq_end_task $((heard <= 128))
  return 1
}

# Takes one look at the task for kq_watch_task, and sets the pause before the next.
kq_task_may_go_on() {
  ((pause = pause > 660 ? 1000 : pause * 3 / 2 + 50))
  # High-water marks keep most of what happens between samples, so a long task needs few.
  ((++ticks > 10 && ticks % 3)) || kq_sample
  if kq_asked_to_stop && ! read -r -t 0; then
    kq_note terminated=1
    return 1
  fi
  ((limit)) || return 0
  kq_clock
  # A look this late means that the job was suspended, and Slurm does not count that time either.
  ((started += kq_ms - looked > 3000 ? kq_ms - looked - 1000 : 0, looked = kq_ms))
  if ((warn_at && kq_ms - started >= warn_at)); then
    warn_at=0
    kill "-$kq_warning" $$
  elif ((kq_ms - started >= limit)) && ! read -r -t 0; then
    kq_note "$kind=1"
    got_term=''
    return 1
  fi
  ((pause = limit - (kq_ms - started) < pause ? limit - (kq_ms - started) : pause, pause = pause < 10 ? 10 : pause))
}

# A slot's client has spoken in the middle of a task, or died. One that cannot reach the slot leaves a file.
kq_asked_to_stop() {
  if [[ $kq_in_slot ]]; then
    read -r -t 0 -u 9 || { : <"$kq_work" && [[ -e $kq_run.stop ]]; } || ! kq_call_goes_on
  else
    [[ $kq_grace_is_set ]] && ! kq_call_goes_on # scancel would allow only KillWait
  fi
}

# If we too got a SIGTERM, Slurm has sent it to every process, and the grace is Slurm's unless kaldiq asked for that.
# If $1 is 1 it was the runner that got one, or died, and ours may be on its way.
kq_end_task() {
  local grace=$kq_grace_ms
  kq_add_orphans
  kq_update_tree
  [[ $got_term || $1 == 0 ]] || kq_sleep 0.3
  if [[ ! $got_term ]]; then
    kq_signal_tree TERM all
  elif [[ ! $kq_grace_is_set ]] && kq_call_goes_on; then
    grace=0
  fi
  kq_kill_tree_after "$grace"
}

# The peak is the larger of all processes' memory now, and any one's high-water mark.
kq_sample() {
  local sum=0 most=0 key value
  kq_update_tree kq_weigh
  ((most = sum > most ? sum : most))
  if [[ $kq_steps && $kq_job_memory_file ]]; then
    while read -r key value; do
      [[ $key != anon && $key != total_rss ]] || most=$((value / 1024))
    done <"$kq_job_memory_file"
  fi
  if ((most > kq_peak + kq_peak / 100)); then
    kq_peak=$most
    if [[ $kq_steps && $kq_job_memory_file ]]; then kq_note "job_peak=$most"; else kq_note "peak=$most"; fi
  fi
}

kq_weigh() {
  ((sum += kq_rss, most = kq_high > most ? kq_high : most))
  if [[ $kq_program == srun[!a-z]* && ! $kq_steps ]]; then
    kq_steps=1
    kq_note steps=1
  fi
}
