package slot

import (
	"cmp"
	"time"

	"kaldiq/queue/backend"
)

// This file decides when held tasks go to sbatch instead, so that holding never costs a long stage much.

// leastQueueTime is about how long sbatch takes to start a task on an empty cluster.
const leastQueueTime = 3 * time.Second

type spill struct {
	// direct says that all further tasks go to sbatch.
	direct bool
	// waitingSince is since when tasks have waited with no more slots in sight, and none has come free.
	waitingSince time.Time
	// reason is Slurm's for refusing a holder.
	reason string
}

// queueTime is how long a task waits for a slot, since it would wait as long for a job.
func (b *Backend) queueTime() time.Duration { return max(b.supply.QueueTime, leastQueueTime) }

func (b *Backend) spills(c *backend.Call) bool {
	staged := c.Staged()
	switch prospect := b.supply.Prospect; {
	case b.direct:
		return true
	case staged.Alike == 0 || prospect == Coming || b.room(c) == 0:
		b.waitingSince = time.Time{}
		return false
	case prospect != Busy:
		b.reason = cmp.Or(b.reason, b.supply.Reason)
		if len(b.running) == 0 {
			return true
		}
	}
	b.waitingSince = cmp.Or(b.waitingSince, time.Now())
	return time.Since(b.waitingSince) >= b.queueTime()
}

func (b *Backend) spillDue() time.Time {
	if due := b.waitingSince.Add(b.queueTime()); time.Now().Before(due) {
		return due
	}
	return time.Time{}
}

// explainSpill waits until sbatch has worked: if that is refused too, its own message is the one to read.
func (b *Backend) explainSpill(c *backend.Call) {
	if b.reason != "" && b.Overflow.Accepted {
		c.Notice(backend.AboutHold, b.reason+"; using sbatch")
	}
}
