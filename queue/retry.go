package queue

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Retry decides whether a failed attempt gets another, and what that one asks
// for. used is the number of retries that the task has had.
func Retry(failed Outcome, used int, policy Policy) (next Resources, again bool) {
	next = failed.Request
	switch failed.Cause {
	case NoCause, Cancelled, Stopped, Stuck:
		return next, false
	case Requeued:
		return next, true
	case OutOfMemory, MaybeMemory:
		// Where nothing was granted, as on this machine, there is no limit to raise.
		if failed.Granted.Memory > 0 || failed.Cause == OutOfMemory {
			next.Memory = raise(next.Memory, doubledMemory(next, failed.Granted), policy.MaxMemory)
		}
	case TimeLimit:
		next.Alone = next.Alone || next.Time == 0 && policy.Pack > 1
		next.Time = raise(next.Time, doubledTime(next, failed.Granted), policy.MaxTime)
	case NodeFailure:
		if failed.Node != "" && !slices.Contains(strings.Split(next.Avoid, ","), failed.Node) {
			next.Avoid = strings.TrimPrefix(next.Avoid+","+failed.Node, ",")
		}
	default:
	}
	return next, used < policy.Retries
}

// raise never goes past the ceiling, nor below what was asked for before.
func raise[T ~int64](asked, doubled, ceiling T) T {
	if ceiling > 0 && doubled > ceiling {
		if asked == 0 && doubled/2 >= ceiling {
			return 0 // the site's default is already more than the ceiling
		}
		return max(asked, ceiling)
	}
	return max(asked, doubled)
}

// doubledMemory is twice what the attempt had, in the terms of --mem.
func doubledMemory(request Resources, granted Grant) Size {
	return 2 * max(request.Memory, granted.Memory/perTask(request, granted, 1))
}

// doubledTime is twice what the attempt had. Slurm's limits are whole minutes.
func doubledTime(request Resources, granted Grant) time.Duration {
	return 2 * max(cmp.Or(request.Time, granted.Time), min(granted.Time, time.Minute))
}

// perTask converts a value of --mem to a whole task's memory. Slurm may grant
// more CPUs than were asked for, such as both threads of a core.
func perTask(request Resources, granted Grant, memory Size) Size {
	if request.MemoryPerCPU {
		return memory * Size(max(granted.CPUs, request.Threads, 1))
	}
	return memory
}
