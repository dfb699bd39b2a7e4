package journal

import (
	"time"

	"kaldiq/queue"
)

// AttemptOf is the record of an outcome, in a call that asks for request.
func AttemptOf(o queue.Outcome, request queue.Resources) *Attempt {
	a := &Attempt{
		Task: o.Task, Attempt: o.Attempt, State: o.State(), Cause: o.Cause, Message: o.Message(),
		Again: !o.Final(), Continued: o.Again == queue.Continuation, InPlace: o.InPlace, Launch: o.Launch, Restart: o.Restart,
		NeverStarted: !o.Began, Job: o.Job, Node: o.Node, Queued: At(o.Queued), Started: At(o.Started), Ended: At(o.Ended),
		PeakMemory: o.Peak, RequestedMemory: o.Request.TotalMemory(), GrantedMemory: o.Granted.Memory, GrantedSeconds: o.Granted.Time.Seconds(),
		GrantedCPUs: o.Granted.CPUs, MostSeconds: o.Granted.MostTime.Seconds(), GPUEfficiency: o.GPU.Busy, PeakGPUMemory: o.GPU.Memory,
	}
	if o.OK || o.Code != 0 {
		a.ExitCode = new(o.Code)
	}
	if o.CPU != nil {
		a.CPUSeconds = new(o.CPU.Seconds())
	}
	if a.Again {
		a.Next = &o.Next
	}
	if o.Request != request {
		a.Request = &o.Request
	}
	return a
}

// Granted is what Slurm gave the attempt.
func (a *Attempt) Granted() queue.Grant {
	return queue.Grant{
		CPUs: a.GrantedCPUs, Memory: a.GrantedMemory,
		Time: time.Duration(a.GrantedSeconds) * time.Second, MostTime: time.Duration(a.MostSeconds) * time.Second,
	}
}

// Outcome reads the record back.
func (a *Attempt) Outcome(request queue.Resources) queue.Outcome {
	o := queue.Outcome{
		Verdict: queue.Verdict{OK: a.State == queue.Completed, Cause: a.Cause, Fact: a.Message},
		RunID:   queue.RunID{Task: a.Task, Launch: a.Launch, Restart: a.Restart},
		Attempt: a.Attempt, Next: request, InPlace: a.InPlace, Began: !a.NeverStarted, Job: a.Job, Node: a.Node,
		Queued: a.Queued.Time(), Started: a.Started.Time(), Ended: a.Ended.Time(), Peak: a.PeakMemory, Request: request,
		Granted: a.Granted(),
	}
	switch {
	case a.Continued:
		o.Again = queue.Continuation
	case a.Cause == queue.Requeued && a.Again:
		o.Again = queue.Rerun
	case a.Again:
		o.Again = queue.Retry
	}
	if a.ExitCode != nil {
		o.Code = *a.ExitCode
	}
	if a.Next != nil {
		o.Next = *a.Next
	}
	if a.Request != nil {
		o.Request = *a.Request
	}
	return o
}
