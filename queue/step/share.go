package step

import (
	"slices"
	"time"

	"kaldiq/queue/slurm"
)

// spot is one node of one allocation.
type spot struct{ Job, Node string }

// lease is what one step is using.
type lease struct {
	spot
	slurm.Amount
}

// caller is a live call's entry in the book.
type caller struct {
	PID    int
	Leases []lease
	// Waiting counts its units that have no room, each of which needs Need at one of Spots.
	Waiting int
	Need    slurm.Amount
	Spots   []spot
	// Since is when it began to wait, and Seen when it last looked.
	Since, Seen time.Time
}

// attentionSpan is how long a call keeps its turn without looking; it may have been suspended.
const attentionSpan = 3 * time.Second

func (c *caller) waits() bool { return c.Waiting > 0 && time.Since(c.Seen) < attentionSpan }

func (c *caller) cpus() (n int) {
	for _, l := range c.Leases {
		n += l.CPUs
	}
	return n
}

func minus(a, b slurm.Amount) slurm.Amount {
	return slurm.Amount{CPUs: a.CPUs - b.CPUs, Memory: a.Memory - b.Memory, GPUs: a.GPUs - b.GPUs}
}

// slots is how many of need fit in free.
func slots(free, need slurm.Amount) int {
	n := free.CPUs / need.CPUs
	if need.Memory > 0 {
		n = min(n, int(free.Memory/need.Memory))
	}
	if need.GPUs > 0 {
		n = min(n, free.GPUs/need.GPUs)
	}
	return max(n, 0)
}

// free is what no call is using of a spot's total.
func (b *book) free(at spot, total slurm.Amount) slurm.Amount {
	for _, c := range b.Callers {
		for _, l := range c.Leases {
			if l.spot == at {
				total = minus(total, l.Amount)
			}
		}
	}
	return total
}

// mayTake reports whether a call may have need at a spot. It must leave room
// for any waiting call that is using fewer CPUs, so that calls end up with
// equal shares, and small tasks cannot starve a large one.
func (b *book) mayTake(me *caller, at spot, total, need slurm.Amount) bool {
	free := b.free(at, total)
	if slots(free, need) == 0 {
		return false
	}
	for _, other := range b.Callers {
		if other == me || !other.waits() || !other.wants(at) {
			continue
		}
		goesFirst := other.cpus() < me.cpus() || other.cpus() == me.cpus() && other.Since.Before(me.Since)
		if goesFirst && slots(minus(free, need), other.Need) == 0 {
			return false
		}
	}
	return true
}

func (c *caller) wants(at spot) bool { return slices.Contains(c.Spots, at) }
