package runner

import (
	"strings"
	"syscall"

	"kaldiq/queue"
)

// This file is --continue, for which a job has itself requeued. If Slurm will not do that, a live client submits another.

func (j *job) heedsContinue() bool { return j.Job.Continue > 0 && !j.requeued && !j.work.Stopped() }

// noteInterruption counts a run against --continue, and reports whether the job has yet to be requeued.
func (j *job) noteInterruption(t *task, cause queue.Cause) (toRequeue bool) {
	requeued, usedUp := cause == queue.Requeued, j.place.Continued >= j.Continuations
	switch {
	case cause == queue.NoCause, usedUp && !requeued:
		return false
	case usedUp:
		j.refuseRequeue(t)
		return false
	case requeued && t.result.Warned:
		cause = queue.TimeLimit
	}
	j.requeued, t.result.Continued = true, cause
	j.place.Continued++
	j.files.Mark(j.place)
	t.note()
	return !requeued
}

// refuseRequeue has a job that is to run again pass over its task.
func (j *job) refuseRequeue(t *task) {
	j.requeued, j.terminated = true, true
	t.result.Spent, t.result.Passed = true, true
	t.note()
	j.pass()
	if !j.isPool() && j.place.Position >= j.end { // this only undoes the requeue, and leaves the command its grace
		j.askSlurm("scancel", j.slurmJob)
	}
}

// continueAfterKill is for a job that Slurm has begun to end.
func (j *job) continueAfterKill(t *task) {
	if !j.heedsContinue() {
		return
	}
	var cause queue.Cause
	switch notice := j.killNotice(); {
	case strings.Contains(notice, "DUE TO TIME LIMIT"):
		cause = queue.TimeLimit
	case strings.Contains(notice, "DUE TO PREEMPTION"):
		cause = queue.Preempted
	case strings.Contains(notice, "DUE TO JOB REQUEUE"):
		cause = queue.Requeued
	case j.warning() == syscall.SIGTERM:
		cause, _ = j.threat()
	}
	if j.noteInterruption(t, cause) {
		j.askSlurm("scontrol", "requeue", j.slurmJob)
	}
}

// interruption is why a task is to be continued that has ended before its job was killed: it had its warning or requeued
// itself, or Slurm has signalled its srun's steps, which comes first. A cancel too can look like those, and a requeue would undo it.
func (j *job) interruption(t *task) queue.Cause {
	heard, isLast := t.result.Warned || t.result.Steps, j.place.Position+1 >= j.end
	if t.result.Terminated || !heard && !isLast || !j.heedsContinue() {
		return queue.NoCause
	}
	switch cause, known := j.threat(); {
	case known && cause == queue.NoCause && t.result.Warned:
		return queue.TimeLimit
	case heard || cause == queue.Requeued:
		return cause
	}
	return queue.NoCause
}

// threat is what is about to end the job, if anything. That is not known if Slurm is silent, or has begun to end it for another cause.
func (j *job) threat() (cause queue.Cause, known bool) {
	s := j.standing()
	switch {
	case s.timedOut:
		return queue.TimeLimit, true
	case s.running && s.preempted:
		return queue.Preempted, true
	case s.restarts > j.restart:
		return queue.Requeued, true
	}
	return queue.NoCause, s.running
}
