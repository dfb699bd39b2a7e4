// Package slot is the backend that gives tasks to slots: runners that take one
// task after another, on this machine or as steps of an allocation.
package slot

import (
	"context"
	"time"

	"kaldiq/queue"
)

// Pool has the slots that a call may use. Its methods are called on the call's goroutine.
type Pool interface {
	// Supply says what the call needs now, and returns what has come since the last time. It does not block.
	Supply(Need) Supply
	// Close ends the call's use of the pool, once every slot is released.
	Close()
}

// Need is what a call wants of its pool.
type Need struct {
	Request queue.Resources
	// Slots is how many it could use, counting those that it has.
	Slots int
	// Blocked says that its batch jobs wait for CPUs, which idle slots may be holding.
	Blocked bool
}

// Prospect says whether waiting will bring more slots.
type Prospect int

// The zero value is also for a pool that has yet to answer.
const (
	Coming Prospect = iota
	Busy            // only as running tasks end, or after a long wait in Slurm's queue
	Away            // when Slurm's controller is back
	Never
)

// Supply is a pool's answer.
type Supply struct {
	Slots    []Slot
	Prospect Prospect
	// Reason is why there will be none, if the user should be told.
	Reason string
	// QueueTime is how long Slurm has lately taken to start a job, if the pool knows.
	QueueTime time.Duration
	// Next is when to ask again, if the pool cannot wake the call.
	Next time.Time
}

// Slot runs one task at a time.
type Slot interface {
	// Request is what it is for.
	Request() queue.Resources
	// Run runs a task, on a goroutine of its own. If ctx ends, it ends the task.
	Run(ctx context.Context, id queue.RunID) Report
	// Release gives it back. With broken, its allocation is of no more use.
	Release(broken bool)
}

// Report is how a Run went.
type Report struct {
	Result queue.Result
	Status queue.JobStatus
	// Spent says that the slot takes no more. Unless the result has ended, the task may have never begun, or be running on.
	Spent bool
}

// Orphans looks after runs that have lost their slot, or their client.
type Orphans interface {
	// Await returns once a run is over, with what Slurm says of that. With end, it ends the run;
	// without, it looks only once, and may return a run that is Active. known is what its slot reported.
	Await(ctx context.Context, id queue.RunID, known queue.JobStatus, end bool) (queue.JobStatus, error)
}

// Files is the call's work folder, as folder.Work keeps it.
type Files interface {
	Revoke(queue.RunID) bool
	Read(id queue.RunID, mayHaveEnded bool) queue.Result
}
