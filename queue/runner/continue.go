package runner

import (
	"strings"
	"syscall"

	"kaldiq/queue"
)

// This file is --continue, for which a job has itself requeued. If Slurm will not do that, a live client submits another.

func (j *job) mayContinue() bool {
	return j.place.Continued < j.Continuations && !j.requeued && !j.work.Stopped()
}

func (j *job) noteContinuation(t *task, cause queue.Cause) {
	j.requeued, t.result.Continued = true, cause
	j.place.Continued++
	j.files.Mark(j.place)
	t.note()
}

// continueAfterKill is for a job that Slurm has begun to end.
func (j *job) continueAfterKill(t *task) {
	if !j.mayContinue() {
		return
	}
	var cause queue.Cause
	switch notice := j.killNotice(); {
	case strings.Contains(notice, "DUE TO TIME LIMIT"):
		cause = queue.TimeLimit
	case strings.Contains(notice, "DUE TO PREEMPTION"):
		cause = queue.Preempted
	case j.warning() == syscall.SIGTERM:
		cause, _ = j.threat()
	}
	if cause != queue.NoCause {
		j.noteContinuation(t, cause)
		j.askSlurm("scontrol", "requeue", j.slurmJob)
	}
}

// interruption is why a task is to be continued that has ended before its job was killed: it had its warning,
// or Slurm has signalled its srun's steps, which comes first. A cancel too can look like either, and a requeue would undo it.
func (j *job) interruption(t *task) queue.Cause {
	if t.result.Terminated || !t.result.Warned && !t.result.Steps || !j.mayContinue() {
		return queue.NoCause
	}
	cause, known := j.threat()
	if known && cause == queue.NoCause && t.result.Warned {
		return queue.TimeLimit
	}
	return cause
}

// threat is what is about to end the job, if anything. That is not known if Slurm is silent, or has begun to end it for another cause.
func (j *job) threat() (cause queue.Cause, known bool) {
	said := j.askSlurm("squeue", "-h", "-t", "all", "-j", j.slurmJob, "-O", "State:20,Reason:20,PreemptTime:30")
	running := strings.HasPrefix(said, "RUNNING")
	switch {
	case strings.Contains(said, "TimeLimit"):
		return queue.TimeLimit, true
	case running && strings.Contains(said, ":"):
		return queue.Preempted, true
	}
	return queue.NoCause, running
}
