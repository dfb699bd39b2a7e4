# shellcheck shell=bash disable=SC2034,SC2154
# A batch job: it finds its tasks, runs them in turn, and goes on after a requeue.
# Its submission's permit has set kq_launch, kq_spans, kq_pack and the like.

# One job gets the submission: the one that sbatch named, or one that started before
# that. A client that gave up on this sbatch has put a folder there, and submitted again.
kq_claim_submission() {
  local owner tries
  for ((tries = 0; tries < 50; tries++)); do
    set -C
    { echo "$1 ${SLURM_CLUSTER_NAME-}" >"$kq_stem.claim"; } 2>/dev/null
    set +C
    { read -r owner _ <"$kq_stem.claim"; } 2>/dev/null && break
    [[ ! -d $kq_stem.claim ]] || exit 0
    kq_sleep 0.1
  done
  [[ $owner != "$1" ]] || return 0
  [[ $owner ]] || echo "kaldiq: cannot write in $kq_work on $kq_node; is there room?" >&2
  exit 1
}

# Sets kq_task to the one at a position. Positions only rise.
kq_task_at() {
  while ((kq_span < ${#kq_spans[@]} && $1 - kq_span_start > kq_spans[kq_span + 1] - kq_spans[kq_span])); do
    ((kq_span_start += kq_spans[kq_span + 1] - kq_spans[kq_span] + 1, kq_span += 2))
  done
  kq_task=$((kq_spans[kq_span] + $1 - kq_span_start))
}

# Takes the pool's next free position, from kq_position on. Those that are taken
# come first, so it skips them in ever longer strides. A folder ends the pool.
kq_take_from_pool() {
  local stride
  while ((kq_position < kq_count)); do
    for ((stride = 1; ; stride *= 2)); do
      [[ -f $kq_stem.pool/$((kq_position + stride - 1)) ]] || break
      kq_position=$((kq_position + stride))
    done
    if ((stride > 1)); then continue; fi
    set -C
    { : >"$kq_stem.pool/$kq_position"; } 2>/dev/null && set +C && return
    set +C
    [[ -f $kq_stem.pool/$kq_position ]] || return
  done
  kq_cancel_unneeded
  return 1
}

# Sets kq_last_start, if the job has an end. A task must have all of its --time, or without one three quarters of the job's.
kq_find_last_start() {
  kq_clock
  local now=${kq_now%.*} end=${SLURM_JOB_END_TIME:-0}
  ((end || !kq_job_seconds)) || end=$((now + kq_job_seconds - 5))
  kq_last_start=$((!end ? 0 : kq_limit_ms ? end - kq_limit_ms / 1000 - 2 : now + (end - now) / 4))
}

# Cancels the jobs of a pool that have yet to start, in case there is no client to. One that was requeued has a task to go on with.
kq_cancel_unneeded() {
  local file index highest=$SLURM_ARRAY_TASK_ID last=$((kq_first_index + kq_jobs - 1))
  [[ $kq_first_index ]] && command -p mkdir "$kq_stem.drained" || return
  : <"$kq_work/slurm"
  for file in "$kq_stem".*.at; do
    index=${file%.at} index=${index##*.}
    [[ $index != [0-9]* ]] || ((index <= highest)) || highest=$index
  done
  ((highest >= last)) || kq_slurm scancel --state=PENDING --user="$UID" "${SLURM_ARRAY_JOB_ID}_[$((highest + 1))-$last]"
} 2>/dev/null

# Notes where a requeued job is to go on: at a position, which with $2 it has begun. It does not
# empty the file first, so that a kill cannot leave it so.
kq_mark_place() { printf '%10d %d %10d\n' "$1" "$2" "$kq_continued" 1<>"$kq_place"; }

kq_may_continue() { ((kq_continued < kq_continuations)) && [[ ! $kq_asked ]] && kq_call_goes_on; }

# Notes that the job is to run again, for --continue. If Slurm will not requeue it, a live client submits another.
kq_note_continuation() {
  kq_asked=1 kq_continued=$((kq_continued + 1))
  kq_mark_place "$kq_position" 1
  kq_note "continued=$1"
}

kq_continue_after_kill() {
  kq_slurm_is_killing && kq_may_continue || return
  case $kq_slurm_says in
    *'DUE TO TIME LIMIT'*) kq_note_continuation time ;;
    *'DUE TO PREEMPTION'*) kq_note_continuation preemption ;;
    *) return ;;
  esac
  kq_slurm scontrol requeue "$kq_job"
}

# Prints what is about to end the job: time, preemption or nothing. It is silent if Slurm is, or has begun to end it.
kq_threat() {
  case $(kq_slurm squeue -h -t all -j "$kq_job" -O State:20,Reason:20,PreemptTime:30) in
    *TimeLimit*) echo 'time' ;;
    RUNNING*[0-9]:[0-9]*) echo preemption ;;
    RUNNING*) echo nothing ;;
  esac
}

# Sets kq_interruption for a task that has ended before its job was killed, but not of its own accord: it had its
# warning, or Slurm has signalled its srun's steps, which comes first. A cancel too can look like either, and a requeue would undo it.
kq_find_interruption() {
  [[ $kq_unfinished || $kq_noted == *steps=1* ]] && kq_may_continue || return
  kq_interruption=$(kq_threat)
  [[ $kq_interruption != nothing ]] || kq_interruption=${kq_unfinished:+time}
  [[ ! $kq_interruption ]] || kq_unfinished=1
}

# Reports whether a requeue is to pass over the task that has just ended. A job's last task may have failed, or its steps
# ended, because of what requeues it. But 24.11 requeues a job for no cause at its end, if it had requeued itself in its GraceTime.
kq_result_stands() {
  ((kq_position + 1 < kq_end)) || [[ $kq_code$kq_fault == 0 && $kq_noted != *steps=1* ]] ||
    [[ $kq_continued != 0 && $(kq_threat) == nothing ]]
}

kq_run_job() {
  local kq_array=$SLURM_JOB_ID kq_index=0 kq_end kq_begun=0 kq_passed
  kq_job=$SLURM_JOB_ID kq_stem=$kq_work/slurm/$kq_launch kq_notes=$kq_work/slurm/$kq_launch.out kq_restart=${SLURM_RESTART_COUNT:-0}
  kq_span=0 kq_span_start=0 kq_continued=0 kq_asked='' kq_resumed=''
  if [[ $kq_first_index ]]; then
    kq_array=$SLURM_ARRAY_JOB_ID kq_index=$((SLURM_ARRAY_TASK_ID - kq_first_index))
    kq_job=${kq_array}_$SLURM_ARRAY_TASK_ID kq_notes=$kq_stem.$SLURM_ARRAY_TASK_ID.out
  fi
  kq_place=${kq_notes%.out}.at kq_element=$((kq_index + 1)) kq_position=$((kq_index * kq_pack))
  kq_end=$((kq_pack && kq_position + kq_pack < kq_count ? kq_position + kq_pack : kq_count))
  kq_claim_submission "$kq_array"
  if ((kq_restart)); then
    : <"$kq_work/slurm"
    # Requeueing an array also runs its finished elements again, whose verdicts stand.
    command -p grep -qsx "${SLURM_ARRAY_TASK_ID-}" "$kq_stem.done" && exit 0
    [[ ! -s $kq_place ]] || read -r kq_position kq_begun kq_continued <"$kq_place"
  fi
  # From 22.05 to 23.02, an srun would not otherwise know how many CPUs its task has.
  [[ ${SLURM_TRES_PER_TASK-} || ! ${SLURM_CPUS_PER_TASK-} ]] || export SRUN_CPUS_PER_TASK=${SRUN_CPUS_PER_TASK-$SLURM_CPUS_PER_TASK}
  kq_prepare_runner
  kq_find_last_start
  while ((kq_begun || kq_pack ? kq_position < kq_end : 1)) && { ((kq_begun || kq_pack)) || kq_take_from_pool; }; do
    kq_task_at "$kq_position"
    ((!kq_begun)) || kq_resumed=$kq_task
    kq_mark_place "$kq_position" 1
    kq_run_task || exit 1
    kq_passed=0
    if [[ $kq_interruption ]]; then
      kq_note_continuation "$kq_interruption"
    elif [[ $kq_terminated$kq_unfinished ]]; then
      kq_continue_after_kill
    elif kq_result_stands; then
      kq_passed=1 kq_position=$((kq_position + 1))
      kq_mark_place "$kq_position" 0
    fi
    { times && echo "passed=$kq_passed$kq_newline$kq_result"; } >"$kq_run.end" || exit
    [[ ! $kq_interruption ]] || kq_slurm scontrol requeue "$kq_job"
    if ((!kq_passed)) || [[ $kq_terminated ]]; then break; fi
    # A warning means that time is short. The client submits the rest of a pack
    # again, and sooner if we fail; but after a SIGTERM, that would read as a cancel.
    if [[ $kq_warned && $kq_warning ]] && ((kq_position < kq_end)); then
      [[ $kq_warning == TERM ]]
      exit
    fi
    ((kq_pack || !kq_last_start || ${kq_now%.*} < kq_last_start)) || break
    kq_begun=0
  done
  if [[ $kq_terminated ]] && ((kq_code == 0)); then kq_code=143; fi
  exit "$kq_code"
}
