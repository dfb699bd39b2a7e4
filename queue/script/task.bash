# shellcheck shell=bash disable=SC2154 # script.go sets the kq_ settings above this text.
#
# Runs tasks one after another. Each gets a log, a .start file before it runs
# and an .end file after. This must work in bash 3.2, and forks are most of a
# short task's cost, so it sticks to builtins. The command runs in a subshell
# of this shell, hence the kq_ prefix on every name.

set +euCf +o pipefail # in case SHELLOPTS is exported
kq_pid='' kq_terminated='' kq_signalled='' kq_warned='' kq_code=0

# Sets kq_now (seconds since 1970) and kq_date.
kq_clock() {
  local LC_ALL=C
  if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 402)); then
    kq_now=${EPOCHREALTIME-}
    [[ $kq_now ]] || printf -v kq_now '%(%s)T' -1
    printf -v kq_date '%(%a %b %e %T %Z %Y)T' "${kq_now%.*}"
  else
    kq_date=$(LC_ALL=C date '+%s %a %b %e %T %Z %Y')
    kq_now=${kq_date%% *} kq_date=${kq_date#* }
  fi
}

# Sets kq_tree, indexed by process id, to the command and all that it started.
# Processes found to be strangers are not read again: a node has thousands.
kq_find_tree() {
  local pid parent group line found=1 ours=() strangers=() parents=()
  if [[ -r /proc/self/stat ]]; then
    for pid in /proc/[0-9]*; do
      pid=${pid#/proc/}
      if [[ ${kq_tree[pid]-} || $pid == "$kq_pid" ]]; then
        ours[pid]=1
      elif [[ ${kq_strangers[pid]-} ]]; then
        strangers[pid]=1
      elif read -r line <"/proc/$pid/stat"; then
        line=${line##*) ? } && parent=${line%% *} && line=${line#* } && group=${line%% *}
        if [[ $group == "$kq_pid" ]]; then ours[pid]=1; else parents[pid]=${parent//[!0-9]/}; fi
      fi
    done
  else
    while read -r pid parent group; do
      if [[ ${kq_tree[pid]-} || $group == "$kq_pid" ]]; then ours[pid]=1; else parents[pid]=$parent; fi
    done <<<"$(ps -A -o pid= -o ppid= -o pgid=)"
  fi
  while [[ $found ]]; do
    found=
    for pid in "${!parents[@]}"; do
      if [[ ! ${ours[pid]-} && ${ours[${parents[pid]:-0}]-} ]]; then ours[pid]=1 found=1; fi
    done
  done
  kq_tree=() kq_strangers=()
  for pid in "${!ours[@]}"; do kq_tree[pid]=1; done
  for pid in "${!strangers[@]}" "${!parents[@]}"; do [[ ${ours[pid]-} ]] || kq_strangers[pid]=1; done
} 2>/dev/null

# Reads a process's memory in kB, the signals that it catches or waits for, and whether it is a zombie.
kq_inspect() {
  local key value _
  kq_rss=0 kq_high=0 kq_handlers=0 kq_zombie=
  while read -r key value _; do
    case $key in
      State:) [[ $value != Z ]] || kq_zombie=1 ;;
      VmHWM:) kq_high=$value ;;
      VmRSS:) kq_rss=$value ;;
      SigBlk:) kq_handlers=0x$value ;;
      SigCgt:) ((kq_handlers |= 0x$value)); break ;;
    esac
  done <"/proc/$1/status"
} 2>/dev/null

# The peak is the larger of all processes' memory now, and any one's high-water mark.
kq_sample() {
  local pid sum=0 most=0
  kq_find_tree
  for pid in "${!kq_tree[@]}"; do
    kq_inspect "$pid"
    ((sum += kq_rss, most = kq_high > most ? kq_high : most))
  done
  ((most = sum > most ? sum : most))
  if ((most > kq_peak + kq_peak / 100)); then
    kq_peak=$most
    echo "peak=$most" >&7
  fi
}

# Sends SIGTERM, unless $1 says that Slurm has, and after the grace SIGKILL.
kq_end_tree() {
  local pid tries alive
  # A daemon has left both the tree and the group, but not its environment.
  if ((kq_timeout_ms)); then
    for pid in $(grep -lszxF "KALDIQ_RUN=$kq_file" /proc/[0-9]*/environ | tr -cd '0-9\n'); do kq_tree[pid]=1; done
  fi
  kq_find_tree
  [[ $1 ]] || kill -TERM "${!kq_tree[@]}"
  for ((tries = 0; tries < kq_grace * 10; tries++)); do
    kq_find_tree
    alive=
    for pid in "${!kq_tree[@]}"; do
      kq_inspect "$pid"
      [[ $kq_zombie ]] || alive=1
    done
    [[ $alive ]] || return
    sleep 0.1
  done
  kq_find_tree
  kill -KILL -- "-$kq_pid" "${!kq_tree[@]}"
}

# Runs beside the command: samples its memory, enforces the timeout, and ends it
# if the script dies. Its stdin is a pipe that the script closes when the command
# has ended; reading that with a time limit is a sleep that costs no fork.
kq_watch() {
  trap '' TERM HUP INT QUIT USR1 USR2 ALRM XCPU ${kq_warning:+"$kq_warning"}
  local LC_ALL=C pause=100 before span left started=$kq_now kq_peak=0
  while :; do
    if ((BASH_VERSINFO[0] >= 4)); then
      printf -v span '%d.%03d' $((pause / 1000)) $((pause % 1000))
      read -r -t "$span"
      (($? > 128)) || break
    else
      before=$SECONDS
      read -r -t 1
      ((SECONDS > before)) || break
    fi
    ((pause = pause > 660 ? 1000 : pause * 3 / 2 + 50))
    [[ ! -r /proc/self/stat ]] || kq_sample
    ((kq_timeout_ms)) || continue
    kq_clock
    # A clock with whole seconds only may be up to one ahead.
    left=$((kq_timeout_ms + 1000 - (${kq_now%.*} - ${started%.*}) * 1000))
    [[ $kq_now != *.* ]] || left=$((kq_timeout_ms - (${kq_now/./} - ${started/./}) / 1000))
    if ((left <= 0)); then
      echo timeout=1 >&7
      kq_end_tree ''
      return
    fi
    ((pause = left < pause ? left : pause))
  done
  if kill -0 "$kq_pid"; then kq_end_tree "$REPLY"; fi
}

# Slurm writes this to a batch job's stderr before it signals anything. Our own
# SIGTERM may come after a command has caught its one and exited 0. It writes
# the same for a SIGTERM that is only a warning.
kq_slurm_is_killing() {
  local notes
  [[ $kq_notes && -s $kq_notes && $kq_warning != TERM ]] || return
  IFS= read -r -d '' notes <"$kq_notes"
  [[ $notes == *'*** JOB '* ]]
}

# Passes a warning to the processes that handle it, so that it does not kill a
# tee beside them. If none does, all get it. The command's own shell always
# handles it, but means to only if the command has a trap.
kq_warn() {
  local pid number=$1 handlers=()
  kq_signalled=1 kq_warned=1
  [[ $kq_pid ]] || return
  [[ $1 == [0-9]* ]] || number=$(kill -l "$1")
  kq_find_tree
  for pid in "${!kq_tree[@]}"; do
    kq_inspect "$pid"
    if ((kq_handlers >> (number - 1) & 1)) && [[ $pid != "$kq_pid" || $kq_task_command == *trap* ]]; then handlers+=("$pid"); fi
  done
  ((${#handlers[@]})) || handlers=("${!kq_tree[@]}")
  kill "-$1" "${handlers[@]}"
} 2>/dev/null

kq_on_term() {
  if [[ $kq_warning == TERM ]]; then # only Slurm's state can tell this from a cancel
    kq_warn TERM
    return
  fi
  kq_signalled=1 kq_terminated=1
  [[ $kq_pid ]] || return
  # Slurm signals every process, but may miss a process group of ours.
  if ((!kq_timeout_ms)) && { [[ $kq_mode == step ]] || kq_slurm_is_killing; }; then { echo signalled >&8; } 2>/dev/null; fi
  exec 8>&- # the watcher takes it from here
}

# Sets kq_oom_kills to how many processes the kernel has killed in this step's
# cgroup. Slurm tells only of the whole job, and a pack must know which task it was.
kq_count_oom_kills() {
  local kinds path key value file=
  kq_oom_kills=0
  while IFS=: read -r _ kinds path; do
    [[ $path == */step_* ]] || continue
    case ,$kinds, in
      ,,) file=${file:-$kq_cgroups$path/memory.events} ;;
      *,memory,*) file=$kq_cgroups/memory$path/memory.oom_control ;;
    esac
  done <"$kq_own_cgroup"
  [[ ! $file ]] || while read -r key value; do
    [[ $key != oom_kill ]] || kq_oom_kills=$value
  done <"$file"
} 2>/dev/null

# Sets kq_task_log, _command, _stdin and _stdout, and starts the log.
kq_prepare() {
  local LC_ALL=C n where=$kq_node
  kq_task_log=$kq_log kq_task_command=$kq_command kq_task_stdin=${kq_stdin:-/dev/null} kq_task_stdout=$kq_stdout
  if [[ $kq_var ]]; then
    kq_task_log=${kq_log//$kq_var/$kq_task} kq_task_command=${kq_command//$kq_var/$kq_task}
    kq_task_stdin=${kq_task_stdin//$kq_var/$kq_task} kq_task_stdout=${kq_stdout//$kq_var/$kq_task}
  fi
  if [[ $kq_table ]]; then
    for ((n = (kq_task - 1) % kq_table_block; n >= 0; n--)); do
      IFS= read -r -d '' kq_task_command || kq_fault="cannot read its command from $kq_table"
    done <"$kq_table/$(((kq_task - 1) / kq_table_block))" || kq_fault="cannot read its command from $kq_table"
  fi
  cd -- "$kq_dir" || kq_fault="cannot enter the folder $kq_dir on $kq_node; is it on shared storage?"
  [[ ! $kq_fault ]] || return
  [[ $kq_task_log != */* || -d ${kq_task_log%/*}/ ]] || mkdir -p -- "${kq_task_log%/*}"
  if ((kq_restart)) && [[ -f $kq_task_log && $kq_task == "$kq_resumed" ]]; then
    for ((n = 1; ; n++)); do [[ -e $kq_task_log.$n ]] || break; done
    mv -- "$kq_task_log" "$kq_task_log.$n"
  fi
  [[ ! $kq_job ]] || where+=" as Slurm job $kq_job"
  printf '# Running on %s\n# Started at %s\n# %s\n' "$where" "$kq_date" "${kq_task_command//$kq_newline/$kq_newline# }" \
    >"$kq_task_log" || kq_fault=$kq_log_fault
}

# Gives a task the variables of an element of one plain array, however it was submitted.
kq_describe_array() {
  [[ $kq_var && $kq_mode != local ]] || return
  # With another index, this would name another task's job.
  [[ ${SLURM_ARRAY_TASK_ID-} == "$kq_task" ]] || unset SLURM_ARRAY_JOB_ID
  export SLURM_ARRAY_TASK_ID=$kq_task SLURM_ARRAY_TASK_MIN=$kq_first SLURM_ARRAY_TASK_MAX=$kq_last \
    SLURM_ARRAY_TASK_COUNT=$((kq_last - kq_first + 1)) SLURM_ARRAY_TASK_STEP=1
}

# Runs in the command's subshell.
kq_exec() {
  set +m
  trap - INT QUIT # bash ignores these in the background
  # A trap waits for the command. Without one, a signal to the whole job would
  # end this shell, and with it a command that was handling the signal.
  trap 'exit 143' TERM
  trap : USR1 USR2 ${kq_warning:+"$kq_warning"}
  kq_describe_array
  if ((kq_timeout_ms)); then export KALDIQ_RUN=$kq_file; fi
  case $kq_mode in
    local) exec 3>&- ;;
    # Without SLURM_OVERLAP, an srun in the command would wait for this step's CPUs for ever.
    step) export SLURM_OVERLAP=1 SLURM_JOB_NAME=$kq_name SLURM_SUBMIT_DIR=$kq_dir HOSTNAME ;;
  esac
  if [[ $kq_mode != local && -f path.sh ]]; then
    # The marks tell a path.sh that calls "exit 0" from a command that succeeded.
    echo sourcing=1 >&7
    # shellcheck disable=SC1091
    . ./path.sh 7>&-
    echo sourcing=0 >&7
  fi
  exec 7>&- <"$kq_task_stdin" || exit
  if [[ ${CUDA_VISIBLE_DEVICES-} == NoDevFiles ]]; then unset CUDA_VISIBLE_DEVICES; fi
  if [[ $kq_pipefail ]]; then set -o pipefail; fi
  if [[ ! $kq_task_stdout ]]; then
    eval -- "$kq_task_command"
    return
  fi
  # Through a pipe, or a program that opens /dev/stdout would empty the file.
  # A table holds argument lists, whose first word must not be taken for a builtin such as eval.
  eval -- "${kq_table:+exec -- }$kq_task_command" | (
    trap '' TERM USR1 USR2 ${kq_warning:+"$kq_warning"}
    exec cat >"$kq_task_stdout"
  )
  kq_statuses=("${PIPESTATUS[@]}")
  ((kq_statuses[1] == 0)) || return 1
  # cat read to the end, so a broken pipe was the command's own doing, as in "sort | head".
  [[ ! $kq_table && ${kq_statuses[0]} == 141 ]] || return "${kq_statuses[0]}"
}

# With "exec 8> >(...)", bash 3.2 keeps a second descriptor, and closing 8 would tell the watcher nothing.
kq_move_to_8() { eval "exec 8>&${1##*/} ${1##*/}>&-"; }

# Bash runs a trap only in "wait", so the command goes in the background. It
# gets a process group of its own only where we may have to end it, because
# proctrack/pgid would lose track of it.
kq_run_command() {
  local kq_watcher kq_line kq_tree=() kq_strangers=()
  if [[ $kq_mode == local ]] || ((kq_timeout_ms)); then set -m; fi
  kq_exec </dev/null >>"$kq_task_log" 2>&1 &
  kq_pid=$!
  set +m
  kq_move_to_8 >(kq_watch >/dev/null 2>&1)
  kq_watcher=$!
  if [[ $kq_terminated ]]; then kq_on_term; fi
  kq_signalled=1
  while [[ $kq_signalled ]]; do
    kq_signalled=
    wait "$kq_pid" 2>/dev/null
    kq_code=$?
  done
  kq_pid=
  exec 8>&-
  if ((kq_timeout_ms)); then
    while read -r kq_line; do [[ $kq_line != timeout=1 ]] || kq_timed_out=1; done <"$kq_file.start"
  fi
  if [[ $kq_timed_out$kq_terminated ]]; then
    while kill -0 "$kq_watcher" 2>/dev/null; do sleep 0.02; done
  fi
}

# The client rewrites these lines when it knows a better cause; see log.go.
kq_end_log() {
  local LC_ALL=C text='' status=$kq_code lines='' seconds=$((${kq_now%.*} - ${kq_started%.*}))
  if [[ -f $kq_task_log ]]; then
    if IFS= read -r -d '' -n 8192 text <"$kq_task_log"; then text=$(tail -c 1 -- "$kq_task_log" | tr -c '\n' .); fi
    [[ ! $text || $text == *"$kq_newline" ]] || lines=$kq_newline
  fi
  if [[ $kq_terminated ]] && ((status == 0)); then status=143; fi
  ((status == 0)) || lines+="# kaldiq error: exit status $status$kq_newline"
  printf '%s# Accounting: time=%d threads=%d\n# Ended (code %d) at %s, elapsed time %d seconds\n# Finished at %s with status %d\n' \
    "$lines" "$seconds" "$kq_threads" "$status" "$kq_date" "$seconds" "$kq_date" "$status" \
    >>"$kq_task_log" || kq_fault=$kq_log_fault
}

kq_run_task() {
  kq_file=$kq_work/$kq_task.$kq_launch.$kq_restart kq_fault='' kq_timed_out='' kq_code=1
  kq_log_fault="cannot write its log on $kq_node; is that a file that you may write, and is the disk full?"
  # Creating this file is the task's claim. It fails if the client has barred
  # the run or the call is over, and then nothing may run.
  set -C
  exec 7>"$kq_file.start" || exit
  set +C
  kq_clock
  kq_started=$kq_now
  printf 'node=%s\njob=%s\npid=%s\nstarted=%s\n' "$kq_node" "$kq_job" $$ "$kq_now" >&7 || exit
  times >&7
  if [[ $kq_packed ]]; then kq_count_oom_kills; fi
  kq_oom_kills_before=${kq_oom_kills-}
  kq_prepare
  [[ $kq_fault ]] || kq_run_command
  times >&7
  exec 7>&-
  if kq_slurm_is_killing; then kq_terminated=1; fi
  if [[ $kq_packed ]]; then kq_count_oom_kills; fi
  kq_clock
  # Without the start file, the client has given up on us and ended the log itself.
  [[ -f $kq_file.start ]] || exit
  [[ $kq_fault ]] || kq_end_log
  printf 'code=%s\nterminated=%s\noom=%s\nfault=%s\nfinished=%s\nend\n' "$kq_code" "$kq_terminated" \
    $((kq_oom_kills > kq_oom_kills_before)) "${kq_fault//$kq_newline/ }" "$kq_now" >"$kq_file.end" || exit
}

# Sets kq_tasks to this array element's share of kq_spans, once its job has the submission's claim.
kq_take_batch_share() {
  local job=$SLURM_JOB_ID skip=0 tries owner task i claim=$kq_work/slurm/$kq_launch.claim
  kq_job=$job kq_notes=$kq_work/slurm/$kq_launch.out kq_restart=${SLURM_RESTART_COUNT:-0}
  if [[ $kq_first_index ]]; then
    job=$SLURM_ARRAY_JOB_ID skip=$(((SLURM_ARRAY_TASK_ID - kq_first_index) * kq_pack))
    kq_job=${job}_$SLURM_ARRAY_TASK_ID kq_notes=$kq_work/slurm/$kq_launch.$SLURM_ARRAY_TASK_ID.out
  fi
  # One job gets the submission: the one that sbatch named, or one that started before
  # that. A client that gave up on this sbatch has put a folder there, and submitted again.
  for ((tries = 0; tries < 50; tries++)); do
    set -C
    { echo "$job ${SLURM_CLUSTER_NAME-}" >"$claim"; } 2>/dev/null
    set +C
    { read -r owner _ <"$claim"; } 2>/dev/null && break
    [[ ! -d $claim ]] || exit 0
    sleep 0.1
  done
  if [[ $owner != "$job" ]]; then
    [[ $owner ]] || echo "kaldiq: cannot write in $kq_work on $kq_node; is it on shared storage, and is there room?" >&2
    exit 1
  fi
  for ((i = 0; i < ${#kq_spans[@]} && ${#kq_tasks[@]} < kq_pack; i += 2)); do
    for ((task = kq_spans[i] + skip; task <= kq_spans[i + 1] && ${#kq_tasks[@]} < kq_pack; task++)); do
      kq_tasks+=("$task")
    done
    ((skip -= kq_spans[i + 1] - kq_spans[i] + 1, skip = skip < 0 ? 0 : skip))
  done
  # Requeueing an array also runs its finished elements again, whose verdicts stand.
  if ((kq_restart)) && grep -qsx "${SLURM_ARRAY_TASK_ID-}" "$kq_work/slurm/$kq_launch.done"; then exit 0; fi
  # A requeued pack goes on from the task that it was running.
  kq_resumed=${kq_tasks[0]} kq_place=${kq_notes%.out}.at
  if ((kq_restart)) && [[ -s $kq_place ]]; then read -r kq_resumed <"$kq_place"; fi
}

# The holder must not end under us. It closes and then looks for marks; we mark
# and then look whether it has closed, so one of us sees the other.
kq_enter_holder() {
  local holder
  { echo "$kq_hold_seconds" >"$1/busy.$$" && [[ ! -e $1/closed ]] && read -r holder <"$1/pid" && kill -0 "$holder"; } 2>/dev/null && return
  echo "$kq_holder_closed" >&2
  exit 1
}

kq_run_tasks() {
  ((${#kq_tasks[@]} < 2)) || kq_packed=1
  for kq_task in "${kq_tasks[@]}"; do
    ((kq_task >= kq_resumed)) || continue
    [[ ! $kq_terminated ]] || break
    # A warning means that time is short. The client submits the rest of a pack
    # again, and sooner if we fail; but after a SIGTERM, that would read as a cancel.
    if [[ $kq_warned && $kq_warning ]]; then
      [[ $kq_warning == TERM ]]
      exit
    fi
    if [[ $kq_packed && $kq_place ]]; then echo "$kq_task" >"$kq_place"; fi
    kq_run_task
  done
}

# Starting bash and parsing this are half of a short task's cost, so a local
# script stays: it reads each task from stdin, and answers with its status.
kq_serve() {
  while read -r kq_launch kq_task; do
    kq_run_task
    kq_terminated=
    echo "$kq_code" >&3
  done
}

kq_main() {
  kq_newline=$'\n' kq_tasks=() kq_restart=0 kq_job='' kq_notes='' kq_place='' kq_packed='' kq_resumed=0
  kq_node=$HOSTNAME
  [[ $kq_mode == local ]] || kq_node=${SLURMD_NODENAME:-$HOSTNAME}
  trap kq_on_term TERM
  for kq_signal in HUP INT QUIT USR1 USR2 ALRM XCPU URG $kq_warning; do
    [[ $kq_signal != TERM ]] || continue
    # shellcheck disable=SC2064
    trap "kq_warn $kq_signal" "$kq_signal"
  done
  case $kq_mode in
    batch)
      kq_take_batch_share
      kq_run_tasks
      ;;
    step)
      kq_launch=$1 kq_tasks=("${@:3}") kq_job=$SLURM_JOB_ID.$SLURM_STEP_ID
      [[ ! $2 ]] || kq_enter_holder "$2"
      kq_run_tasks
      ;;
    local) kq_serve ;;
  esac
  if [[ $kq_terminated ]] && ((kq_code == 0)); then kq_code=143; fi
  exit "$kq_code"
}

kq_main "$@"
