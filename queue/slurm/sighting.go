package slurm

import (
	"slices"
	"strconv"
	"strings"
	"time"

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
// that is neither here nor in Sighting is taken as alive.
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

// Sighting translates a record.
func (r Record) Sighting() queue.Sighting {
	s := queue.Sighting{Phase: queue.Active, Code: r.Code, Signal: r.Signal, Restarts: r.Restarts, Node: r.Node, Granted: r.Granted}
	cause, final := finalStates[r.State]
	switch {
	case final:
		s.Phase, s.Cause = queue.Over, cause
	case r.State == "COMPLETING":
		s.Phase, s.Cause = queue.Ending, reasonCauses[r.Reason]
	case r.Outlook() != NotWaiting:
		s.Phase, s.Node = queue.Waiting, ""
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
		s.Signal, s.Code, s.Cause = 0, 1, queue.Setup
		s.Detail = "the node could not create the job's output file; is this folder on storage that the nodes share?"
	case s.Cause == queue.Exited && r.Signal == bareFailureSignal:
		s.Signal, s.Code, s.Detail = 0, 1, "Slurm says "+r.Reason
	}
	return s
}

// Outlook says whether waiting will help a job.
type Outlook int

// In rising order of concern.
const (
	NotWaiting Outlook = iota
	Ordinary           // its turn will come
	MayClear           // a limit or an outage that we cannot judge
	HeldByPerson
	Never // only changing the job or the cluster would start it
)

var (
	waitingStates   = []string{"PENDING", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"}
	ordinaryReasons = []string{
		"", "None", "Priority", "Resources", "Dependency", "BeginTime", "JobArrayTaskLimit", "Licenses", "Prolog",
		"Cleaning", "FedJobLock", "QOSMaxJobsPerUserLimit", "AssocMaxJobsLimit",
	}
	neverReasons = []string{
		"DependencyNeverSatisfied", "PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig", "MaxMemPerLimit",
		"InvalidAccount", "InvalidQOS", "AccountNotAllowed", "QOSNotAllowed", "BadConstraints", "JobHoldMaxRequeue",
	}
)

// Outlook judges a record's reason for waiting.
func (r Record) Outlook() Outlook {
	reason := r.Reason
	isLimit := strings.HasPrefix(reason, "QOSMax") || strings.HasPrefix(reason, "AssocMax")
	switch {
	case !slices.Contains(waitingStates, r.State):
		return NotWaiting
	case text.ContainsAny(strings.ToLower(reason), "jobhelduser", "jobheldadmin", "requeued in held state", "special exit state"):
		return HeldByPerson
	case slices.Contains(neverReasons, reason), strings.HasPrefix(reason, "QOSMin"),
		isLimit && text.ContainsAny(reason, "PerJob", "PerNode"),
		text.ContainsAny(reason, "not permitted to use this partition", "not in group permitted", "requeued held"):
		return Never
	case slices.Contains(ordinaryReasons, reason) && r.Held:
		return HeldByPerson // the reason is stale, so we cannot tell who holds it, and must not give up
	case slices.Contains(ordinaryReasons, reason):
		return Ordinary
	case r.Held:
		return Never // held by Slurm itself, in words that we do not know
	}
	return MayClear
}

// LacksRoom reports whether a job waits for resources, or for a quota, that other jobs are using.
func LacksRoom(s queue.Sighting) bool {
	return s.Phase == queue.Waiting && text.ContainsAny(s.Detail, "Resources", "Priority", "higher priority", "QOS", "Assoc")
}

// Annotate adds what Slurm wrote to a job's or a step's own stderr. That alone
// tells a polling memory kill from any other, and it names the cause while the
// state is still COMPLETING or after the record has been purged.
func Annotate(s queue.Sighting, notes string) queue.Sighting {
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
	}
	return s
}

// StepSighting translates the end of an srun, which has its task's exit status,
// or 128 and the signal.
func StepSighting(code, signal int, stderr string, granted queue.Grant) queue.Sighting {
	s := Annotate(queue.Sighting{Phase: queue.Over, Code: code, Signal: signal, Granted: granted}, stderr)
	if signal == 0 && code > 128 && code <= 128+64 && !strings.Contains(stderr, "Exited with exit code") {
		s.Code, s.Signal = 0, code-128
	}
	return s
}

// RoundUp rounds a time limit as Slurm does, to whole minutes.
func RoundUp(limit time.Duration) time.Duration {
	return (limit + time.Minute - 1).Truncate(time.Minute)
}
