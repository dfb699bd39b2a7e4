# shellcheck shell=bash disable=SC2034,SC2154
# Finds, signals and ends a task's processes. No step here grows with the node's.

# Sets kq_cgroup, kq_oom_file and kq_job_memory_file where Slurm confines this step.
kq_find_cgroup() {
  local kinds path
  kq_cgroup='' kq_oom_file='' kq_job_memory_file=''
  while IFS=: read -r _ kinds path; do
    [[ $path == */step_* ]] || continue
    case ,$kinds, in
      ,,) [[ $kq_cgroup ]] || kq_cgroup=/sys/fs/cgroup$path kq_oom_file=/sys/fs/cgroup$path/memory.events ;;
      *,memory,*) kq_cgroup=/sys/fs/cgroup/memory$path kq_oom_file=$kq_cgroup/memory.oom_control ;;
    esac
  done </proc/self/cgroup
  [[ -r $kq_cgroup/cgroup.procs ]] || kq_cgroup=''
  [[ ! $kq_cgroup || $kq_in_slot ]] || kq_job_memory_file=${kq_cgroup%/step_*}/memory.stat
} 2>/dev/null

# Sets kq_oom_kills to how many processes the kernel has killed in this step.
kq_count_oom_kills() {
  local text
  [[ $kq_cgroup ]] && read -r -d '' text <"$kq_oom_file"
  [[ $text != *'oom_kill '* ]] || { text=${text##*oom_kill } && kq_oom_kills=${text%%[!0-9]*}; }
} 2>/dev/null

# Sets kq_parent.
kq_find_parent() {
  read -r kq_parent <"/proc/$1/stat" || kq_parent=') ? 0 '
  kq_parent=${kq_parent##*) ? } && kq_parent=${kq_parent%% *}
} 2>/dev/null

# A process whose parent has died is in the step's cgroup, or without one among the children of whoever adopts it.
kq_prepare_for_orphans() {
  if [[ $kq_cgroup ]]; then
    kq_orphanage=$kq_cgroup/cgroup.procs
  else
    kq_find_parent "${SLURM_TASK_PID:-$$}" && kq_find_parent "$kq_parent" # slurmstepd was adopted too
    kq_orphanage=/proc/$kq_parent/task/$kq_parent/children
  fi
  kq_list_orphanage
  kq_not_ours=$kq_listed kq_strangers='' # the latter are those that came since, and have been looked at
}

kq_list_orphanage() {
  kq_listed=''
  read -r -d '' kq_listed <"$kq_orphanage"
  kq_listed=" ${kq_listed//$kq_newline/ } "
} 2>/dev/null

# Reports whether a process has all of these in its environment. That reads as empty or cut short
# while it starts another program, as a new daemon does, so a no needs two readings that agree.
kq_has_variables() {
  local pid=$1 pair wanted found size before='' _
  shift
  for _ in {1..10}; do
    found=0 size=0
    while IFS= read -r -d '' pair; do
      size=$((size + 1))
      for wanted; do [[ $pair != "$wanted" ]] || found=$((found + 1)); done
    done <"/proc/$pid/environ" || return
    ((found < $#)) || return 0
    if ((size == 0)); then kq_inspect "$pid" && kq_sleep 0.01; else [[ $size != "$before" ]]; fi || return
    before=$size
  done
  return 1
} 2>/dev/null

# Each new step of the node shows up among the orphans, and reading its environment would cost more than a short task.
kq_may_be_ours() {
  local name
  [[ -O /proc/$1 ]] && read -r name <"/proc/$1/comm" && [[ $name != slurmstepd ]]
} 2>/dev/null

# Adds the task's orphans to kq_tree, which is indexed by process id.
kq_add_orphans() {
  local pid rest found=''
  kq_list_orphanage
  [[ $kq_listed != "$kq_not_ours" ]] || return
  rest=${kq_listed% }
  while [[ $rest == *[0-9] ]]; do
    pid=${rest##* } rest=${rest% *}
    if [[ $kq_not_ours == *" $pid "* ]]; then
      [[ $kq_cgroup ]] || break # the newest children come last
    elif [[ $kq_cgroup ]]; then
      kq_find_parent "$pid"
      [[ $kq_parent == 0 || $kq_listed == *" $kq_parent "* ]] || kq_tree[pid]=1
    elif [[ ${kq_tree[pid]-} ]] || { [[ $kq_strangers != *" $pid "* ]] && kq_may_be_ours "$pid" && kq_has_variables "$pid" "SLURM_KALDIQ_RUN=$kq_run"; }; then
      kq_tree[pid]=1 found=1
    else
      [[ $kq_strangers == *" $pid "* ]] || kq_strangers+=" $pid "
    fi
  done
  [[ $kq_cgroup$found ]] || kq_not_ours=$kq_listed kq_strangers=''
}

# Reads a process's status, name and memory in kB. It fails for one that has died.
kq_inspect() {
  kq_status=''
  read -r -d '' kq_status <"/proc/$1/status"
  # ${kq_status#*VmHWM} would take several times as long.
  [[ $kq_status =~ VmHWM:.\ *([0-9]+)\ kB.VmRSS:.\ *([0-9]+) ]] || return
  kq_program=${kq_status:6:5} kq_high=${BASH_REMATCH[1]} kq_rss=${BASH_REMATCH[2]}
} 2>/dev/null

# Drops the dead from kq_tree, adds all that the living have started, and calls $1 for each, once inspected.
kq_update_tree() {
  local pid file children child waiting=("${!kq_tree[@]}") i
  kq_tree=()
  for ((i = 0; i < ${#waiting[@]}; i++)); do
    pid=${waiting[i]}
    if [[ ${kq_tree[pid]-} ]] || ! kq_inspect "$pid"; then continue; fi
    kq_tree[pid]=1
    "${1:-:}" "$pid"
    for file in /proc/"$pid"/task/*/children; do
      children=''
      read -r children <"$file"
      for child in $children; do waiting+=("$child"); done
    done
  done
} 2>/dev/null

# Sends signal $1 to those of the task's processes that handle it, so that it does not kill a tee
# beside them, or with $2 to all. An srun would pass it to every process of its step, or for TERM
# kill them, so a step of ours goes to each node and chooses there.
kq_signal_tree() {
  local number=$1 everyone=$2 steps='' nodes=${SLURM_JOB_NUM_NODES:-1}
  [[ $1 == [0-9]* ]] || number=$(kill -l "$1")
  kq_signalled=()
  kq_update_tree kq_choose
  if [[ $steps ]] && kq_reached_steps=$(SLURM_OVERLAP=1 srun --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 \
    --cpus-per-task=1 --mem=0 --gres=none --mpi=none --input=none --immediate=20 --export=NONE --job-name=kaldiq-signal \
    /bin/bash -p "$kq_work/runner.sh" --signal-steps "$number" "$kq_run" "${SLURM_STEP_ID-}" "$everyone" 8>&-); then
    [[ $kq_reached_steps == *reached* ]] || kq_reached_steps=''
  else
    # shellcheck disable=SC2206
    kq_signalled+=($steps) kq_reached_steps=''
  fi
  ((${#kq_signalled[@]} == 0)) || kill "-$number" "${kq_signalled[@]}"
} 2>/dev/null

kq_choose() {
  local blocked handles word words=() role=command
  [[ $kq_status =~ SigBlk:.([0-9a-f]+).*SigCgt:.([0-9a-f]+) ]] || return
  blocked=$((0x${BASH_REMATCH[1]}))
  ((!(blocked >> 10 & 1))) || blocked=0 # even SIGSEGV, as glibc does for a moment while it forks
  handles=$(((blocked | 0x${BASH_REMATCH[2]}) >> (number - 1) & 1)) # it waits for the signal, or catches it
  while IFS= read -r -d '' word; do words+=("$word"); done <"/proc/$1/cmdline"
  if [[ $kq_program == srun[!a-z]* ]]; then
    role=srun
  elif [[ ${words[*]} == *"$kq_prelude"* ]]; then
    [[ ${words[3]} == "$kq_prelude" ]] && role=shell || role=wrapper
  fi
  case $role in
    srun) steps+=" $1" && return ;;
    # One that died would take the command with it, and leave it no time to save.
    wrapper) [[ $everyone ]] && ((handles)) ;;
    # The command's own shell always handles a warning, but means to only if the command has a trap.
    shell) [[ $everyone ]] || { ((handles)) && [[ ${words[-1]} == *trap* ]]; } ;;
    command) [[ $everyone ]] || ((handles)) ;;
  esac && kq_signalled+=("$1")
}

# Runs on each node of the job, for kq_signal_tree. It happens once or twice in a task's life, so it may read all of /proc.
kq_signal_steps() {
  local number=$1 everyone=$4 steps='' file kq_tree=() kq_signalled=()
  while read -r file; do
    file=${file//[!0-9]/}
    kq_has_variables "$file" "SLURMD_NODENAME=$kq_node" && command -p grep -qsz ^SLURM_STEP_ID= "/proc/$file/environ" &&
      ! kq_has_variables "$file" "SLURM_STEP_ID=$3" && kq_tree[file]=1
  done < <(command -p grep -lszxF "SLURM_KALDIQ_RUN=$2" /proc/[0-9]*/environ)
  kq_update_tree kq_choose
  ((${#kq_signalled[@]} == 0)) || { echo reached && kill "-$number" "${kq_signalled[@]}"; }
  return 0
}

# Waits until the task has no process left, or fails after $1 ms. 0 is for ever.
kq_await_tree() {
  local deadline
  kq_clock
  deadline=$((kq_ms + $1))
  while kq_add_orphans; kq_update_tree; ((${#kq_tree[@]})); do
    kq_clock
    (($1 == 0 || kq_ms < deadline)) || return
    kq_sleep 0.05
  done
}

# Gives the task $1 ms to end, and then kills what is left of it.
kq_kill_tree_after() {
  local _
  kq_await_tree "$1" && return
  for _ in {1..20}; do
    kill -KILL "${!kq_tree[@]}" 2>/dev/null
    kq_await_tree 100 && return
  done
}

# Ends what a command has left behind, as Slurm does at the end of a job.
kq_sweep() {
  kq_list_orphanage
  [[ $kq_listed == "$kq_not_ours" ]] || kq_end_orphans "$1"
}

kq_end_orphans() {
  local kq_tree=()
  kq_add_orphans
  if ((${#kq_tree[@]})); then
    # After a success it may be finishing an output, as in "> >(gzip >out)".
    (($1 == 0)) && kq_await_tree 1000 && return
    kq_signal_tree TERM all
    kq_kill_tree_after "$kq_grace_ms"
  fi
}
