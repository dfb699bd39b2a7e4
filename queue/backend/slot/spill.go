package slot

import (
	"cmp"
	"time"

	"kaldiq/queue/backend"
)

// This file decides when held tasks go to sbatch instead, so that holding never costs a long stage much.

const (
	// leastQueueTime is about how long sbatch takes to start a task on an empty cluster.
	leastQueueTime = 3 * time.Second
	// A task that is shorter than worthAJob is done sooner by waiting for a slot.
	worthAJob = time.Second
)

type spill struct {
	// direct says that all further tasks go to sbatch.
	direct bool
	// waitingSince is when tasks began to wait with no more slots in sight.
	waitingSince time.Time
	lastEnd      time.Time
	// usual is a running mean of how long a task takes.
	usual time.Duration
	// reason is Slurm's for refusing a holder.
	reason string
	// soon has a long task show as running, without waiting for a poll.
	soon *time.Timer
}

func (s *spill) noteLaunch(c *backend.Call) {
	if s.soon == nil {
		s.soon = time.AfterFunc(time.Hour, c.Wake)
	}
	s.soon.Reset(100 * time.Millisecond)
}

func (s *spill) noteEnd(took time.Duration) {
	s.lastEnd, s.usual = time.Now(), (15*cmp.Or(s.usual, took)+took)/16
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
	stalled := time.Since(b.lastEnd) >= b.queueTime()
	slow := b.usual >= worthAJob && b.usual*time.Duration(staged.Alike)/time.Duration(max(len(b.running), 1)) > b.queueTime()
	return time.Since(b.waitingSince) >= b.queueTime() && (stalled || slow)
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
