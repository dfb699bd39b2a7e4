// Package backend is what the ways of running tasks have in common.
package backend

import (
	"context"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/engine"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
)

// Backend runs a call's tasks. Its methods are called on the call's own
// goroutine and must not block: slow work goes through Call.Go.
//
// A submission that failed may have been accepted all the same. So a backend
// may recall tasks only once it has made sure that they cannot start.
type Backend interface {
	// Advance does what is due: it launches staged tasks while it has room, and reports
	// what it has seen. It returns when it next has something to do, or the zero time.
	// An error ends the call. Once the engine is stopping, it ends all that it has launched.
	Advance(c *Call) (next time.Time, err error)
	// Informed reports whether it has asked about all that an earlier client left.
	Informed() bool
	// Close releases what is left, and may block. Batch jobs that still have tasks run on.
	// An error means that one which should have been cancelled may not have been.
	Close(c *Call) error
}

// Host is what a call does for its backend.
type Host interface {
	// Record applies a record and adds it to the journal, and Commit writes all that has happened. Nothing
	// may be done that a later client must know of, until that is committed.
	Record(journal.Record)
	Commit() error
	// Notice tells the user something, unless the topic has come up before.
	Notice(topic Topic, message string)
	// Plan is how tasks with this request are submitted.
	Plan(queue.Resources) slurm.Plan
}

// Topic is what a notice is about.
type Topic string

// AboutHold is for why --hold is not used.
const AboutHold Topic = "hold"

// Mode is what a client is doing with its call.
type Mode int

// Each may do more than the one before.
const (
	Looking  Mode = iota // it writes nothing
	Settling             // it writes the verdicts of what has ended
	Reaping              // it also cancels, and leaves at once if it is interrupted
	Driving              // it also starts tasks, and speaks to the user
)

// Call is a call as its backend sees it. Only Go, Post and Wake may be used from another goroutine.
type Call struct {
	*engine.Engine
	Host
	Job  *queue.Job
	Mode Mode

	// Posted has what is to be done on the call's goroutine, and Woken says that there are new results.
	Posted chan func()
	Woken  chan struct{}
	// Life ends once nobody takes from those, which End says.
	Life context.Context
	End  context.CancelFunc

	busy sync.WaitGroup
}

// NewCall returns a call whose loop has yet to start.
func NewCall(state *engine.Engine, host Host, job *queue.Job) *Call {
	c := &Call{Engine: state, Host: host, Job: job, Posted: make(chan func(), 64), Woken: make(chan struct{}, 1)}
	c.Life, c.End = context.WithCancel(context.Background())
	return c
}

// Passive reports whether nothing is to be started or cancelled.
func (c *Call) Passive() bool { return c.Mode < Reaping }

// Report tells what has just been learnt of a unit.
func (*Call) Report(u *engine.Unit, status queue.JobStatus) { u.Report(&status, time.Now()) }

// Post has something done on the call's goroutine, unless the call is over.
func (c *Call) Post(do func()) {
	select {
	case c.Posted <- do:
	case <-c.Life.Done():
	}
}

// Go runs slow work on another goroutine, and then what it returns on the call's own.
func (c *Call) Go(work func() (finish func())) { c.busy.Go(func() { c.Post(work()) }) }

// Wait returns once all such work has.
func (c *Call) Wait() { c.busy.Wait() }

// Wake makes the call look for results soon.
func (c *Call) Wake() {
	select {
	case c.Woken <- struct{}{}:
	default:
	}
}
