package queue

import (
	"context"
	"time"
)

// Backend runs a Call's tasks. Its methods are called on the call's own
// goroutine and must not block: slow work goes through Call.Go.
//
// A submission that failed may have been accepted all the same. So a backend
// may give a Unit back (Call.Recall) only once it has made sure that the Unit
// cannot start.
type Backend interface {
	// Advance does what is due: it takes staged tasks while it has room, and
	// tells the call what it has seen. It returns when it next has something
	// to do, or the zero time. An error ends the call.
	Advance(c *Call) (next time.Time, err error)
	// Stop starts to end everything that the backend has taken. Advance is still called.
	Stop(c *Call)
	// Close releases what is left, and may block. An error means that a task may still be running.
	Close() error
}

// Submission is a batch of units that a scheduler has accepted as one job.
type Submission struct {
	Tasks        TaskSet
	Launch       int
	Job, Cluster string
	// FirstIndex is the array index of the first unit, or nil if the job is no array.
	FirstIndex *int
}

// Progress counts tasks.
type Progress struct {
	Total, Done, Failed, Running int
	// Why is the scheduler's reason for a task that waits.
	Why string
}

// Pending counts the tasks that are neither running nor finished.
func (p Progress) Pending() int { return p.Total - p.Done - p.Failed - p.Running }

// Observer is told what happens, on the call's goroutine.
type Observer interface {
	Queued(Submission)
	Running(Task)
	// Recalled says that tasks which had been taken are staged again.
	Recalled(TaskSet)
	// Ended is called once for each attempt, before any retry is taken.
	Ended(outcome Outcome, retry Resources)
	// Notice is something that the user should know; the same topic is raised only once.
	Notice(message string)
	// Idle is called before the call waits, when all that is known has been told.
	Idle(Progress)
}

// Earliest returns the earlier of two times, of which zero means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}
