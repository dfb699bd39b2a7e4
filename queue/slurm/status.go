package slurm

import (
	"strconv"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// Signals that are not signals: Slurm stores these codes where a wait status goes.
const (
	outOfMemorySignal = 125
	noOutputSignal    = 53
	bareFailureSignal = 1
)

// finalStates maps each state that a job ends in to what it blames. Any state
// that is neither here nor in Status is taken as alive.
var finalStates = map[string]queue.Cause{
	"COMPLETED":     queue.NoCause,
	"FAILED":        queue.Exited,
	"CANCELLED":     queue.Cancelled,
	"TIMEOUT":       queue.TimeLimit,
	"DEADLINE":      queue.TimeLimit,
	"OUT_OF_MEMORY": queue.OutOfMemory,
	"NODE_FAIL":     queue.NodeFailure,
	"BOOT_FAIL":     queue.NodeFailure,
	"PREEMPTED":     queue.Preempted,
}

// reasonCauses gives away what COMPLETING hides.
var reasonCauses = map[string]queue.Cause{
	"TimeLimit":       queue.TimeLimit,
	"DeadLine":        queue.TimeLimit,
	"OutOfMemory":     queue.OutOfMemory,
	"NodeDown":        queue.NodeFailure,
	"NonZeroExitCode": queue.Exited,
}

// Status translates a record.
func (r Record) Status() queue.JobStatus {
	s := queue.JobStatus{Phase: queue.Active, Code: r.Code, Signal: r.Signal, Restarts: r.Restarts, Node: r.Node, Granted: r.Granted, RunTime: r.RunTime}
	cause, final := finalStates[r.State]
	switch {
	case final:
		s.Phase, s.Cause = queue.Over, cause
	case r.State == "COMPLETING":
		s.Phase, s.Cause = queue.Ending, reasonCauses[r.Reason]
	case r.Outlook() != NotWaiting:
		s.Phase, s.Node, s.Start = queue.Waiting, "", r.Start
		s.LacksRoom = text.ContainsAny(r.Reason, "Resources", "Priority", "higher priority", "QOS", "Assoc")
		if r.Reason != "None" {
			s.Detail = r.Reason
		}
		return s
	default:
		return s
	}
	switch {
	case r.State == "DEADLINE" && r.RunTime == 0 && r.Node == "": // more time would only make it worse
		s.Cause, s.Detail = queue.Stuck, "it could not have ended by its --deadline"
	case r.Signal == outOfMemorySignal:
		s.Cause = queue.OutOfMemory
	case s.Cause == queue.Exited && r.Signal == noOutputSignal:
		s.Signal, s.Code, s.Cause, s.Fault = 0, 1, queue.Setup, queue.NoWorkFolder
		s.Detail = "the node could not create the job's output file; is this folder on storage that the nodes share?"
	case s.Cause == queue.Exited && r.Signal == bareFailureSignal:
		s.Signal, s.Code, s.Detail = 0, 1, "Slurm says "+r.Reason
	}
	return s
}

// Annotate adds what Slurm wrote to a job's or a step's own stderr. That alone
// tells a polling memory kill from any other, and it names the cause while the
// state is still COMPLETING or after the record has been purged.
func Annotate(s queue.JobStatus, notes string) queue.JobStatus {
	if s.Cause != queue.NoCause && s.Cause != queue.Exited && s.Cause != queue.Cancelled {
		return s
	}
	lower := strings.ToLower(notes)
	switch {
	case text.ContainsAny(lower, "exceeded job memory limit", "exceeded memory limit", "exceeded virtual memory limit", "oom-kill", "oom_kill", ": out of memory"):
		s.Cause = queue.OutOfMemory
		if _, numbers, ok := strings.Cut(lower, "exceeded memory limit ("); ok {
			used, _, _ := strings.Cut(numbers, " ")
			peak, _ := strconv.ParseInt(used, 10, 64)
			s.Peak = queue.Size(peak)
		}
	case strings.Contains(notes, "DUE TO TIME LIMIT"):
		s.Cause = queue.TimeLimit
	case strings.Contains(notes, "DUE TO PREEMPTION"):
		s.Cause = queue.Preempted
	case text.ContainsAny(notes, "DUE TO NODE FAILURE", "Node failure on"):
		s.Cause = queue.NodeFailure
	case text.ContainsAny(notes, " CANCELLED AT ", "Job step aborted"):
		s.Cause = queue.Cancelled
	case s.Detail == "" && s.Cause != queue.Cancelled:
		s.Detail = Tidy(notes)
		if strings.Contains(notes, "execve") {
			s.Fault = queue.NoBash
		} else if strings.Contains(notes, "cannot start its runner") {
			s.Fault = queue.NoRunner
		}
	}
	return s
}
