package engine

import (
	"slices"
	"strings"

	"kaldiq/queue"
)

// Spent counts the further attempts that a task has had, by whose account they were on.
type Spent struct {
	Retries, Continuations, Reruns int
	// FailedOn has the nodes that may be to blame for those retries.
	FailedOn []string
}

// MostReruns is how often a task runs again for free. A fault that looks like a mishap may come every time.
const MostReruns = 20

// Decide says whether a task runs again after an attempt, and what it then asks for.
func Decide(o queue.Outcome, spent Spent, policy queue.Policy) (next queue.Resources, again queue.Again) {
	next = o.Request
	switch {
	case o.OK, o.Cause == queue.Cancelled, o.Cause == queue.Stopped, o.Cause == queue.Stuck:
		return queue.Resources{}, queue.NotAgain
	case o.Cause == queue.Requeued && spent.Reruns < MostReruns:
		return next, queue.Rerun
	case isContinued(o.Cause) && spent.Continuations < policy.Continue:
		return next, queue.Continuation
	case spent.Retries >= policy.Retries:
		return queue.Resources{}, queue.NotAgain
	}
	switch o.Cause {
	case queue.OutOfMemory, queue.MaybeMemory:
		// Where nothing was granted, as on this machine, there is no limit to raise.
		if !next.MemRule.Ignored && (o.Granted.Memory > 0 || o.Cause == queue.OutOfMemory) {
			next.Memory = raise(next.Memory, doubledMemory(next, o.Granted), policy.MaxMemory)
		}
	case queue.TimeLimit:
		next.Alone = next.Alone || policy.Pack > 1 && (next.Time == 0 || o.Granted.MostTime > 0)
		next.Time = raise(next.Time, next.DoubledTime(o.Granted), queue.Least(policy.MaxTime, o.Granted.MostTime))
	default:
	}
	suspect := o.Cause == queue.NodeFailure || mayBeItsNode(o) && slices.Contains(spent.FailedOn, o.Node)
	if suspect && o.Node != "" && !slices.Contains(strings.Split(next.Avoid, ","), o.Node) {
		next.Avoid = strings.TrimPrefix(next.Avoid+","+o.Node, ",")
	}
	return next, queue.Retry
}

// mayBeItsNode reports whether a broken device or mount could explain a failure in a Slurm job.
func mayBeItsNode(o queue.Outcome) bool {
	return o.Job != "" && slices.Contains([]queue.Cause{queue.Exited, queue.Signalled, queue.Stalled, queue.TaskTimeout, queue.Setup, queue.Lost}, o.Cause)
}

// isContinued reports whether --continue follows a cause.
func isContinued(cause queue.Cause) bool {
	return cause == queue.TimeLimit || cause == queue.Preempted || cause == queue.NodeFailure
}

// raise never goes past the ceiling, nor below what was asked for before.
func raise[T ~int64](asked, doubled, ceiling T) T {
	if ceiling > 0 && doubled > ceiling {
		if asked == 0 && doubled/2 >= ceiling {
			return 0 // the site's default is already as much as the ceiling
		}
		return max(asked, ceiling)
	}
	return max(asked, doubled)
}

// doubledMemory is twice what the attempt had, for each CPU if that is how it asked.
func doubledMemory(request queue.Resources, granted queue.Grant) queue.Size {
	if request.MemoryPerCPU {
		granted.Memory /= queue.Size(cpusOf(request, granted))
	}
	return 2 * max(request.Memory, granted.Memory)
}

// cpusOf allows for Slurm granting more than were asked for, such as both threads of a core.
func cpusOf(request queue.Resources, granted queue.Grant) int {
	return max(granted.CPUs, request.Threads, 1)
}
