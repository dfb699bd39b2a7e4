// Package call starts, takes over, verifies and cancels calls. Each of those
// is the same loop, which joins an engine, a backend and a folder.
package call

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
)

// How a client can leave a call that has not ended.
var (
	// ErrHangUp and ErrTerminated are the causes of a context's end to which --detach may apply.
	ErrHangUp     = errors.New("the terminal has closed")
	ErrTerminated = errors.New("the client was told to go")
	// ErrDetached and ErrLeftRunning mark a call whose jobs were left on purpose, or could not be cancelled.
	ErrDetached    = errors.New("detached")
	ErrLeftRunning = errors.New("tasks may still be running")
)

// audience is whatever follows a call beside its journal: the logs, and the user.
type audience interface {
	// Ended is told of an attempt before its record is written, and may add to that.
	Ended(o queue.Outcome, record *journal.Attempt)
	Say(message string)
	// Idle is called whenever the loop is about to wait.
	Idle(state *engine.Engine)
}

// loop drives one call. It implements backend.Host, and all of it belongs to one goroutine.
type loop struct {
	*backend.Call
	backend  backend.Backend
	journal  *journal.Writer
	audience audience
	// owned returns an error once the call's files are no longer ours.
	owned func() error
	// stepUsage asks accounting about a job.
	stepUsage func(ctx context.Context, job string) (peak queue.Size, cpu time.Duration)
	// mayLeave, if set, says when the call is to be left running.
	mayLeave func() bool
	// plans has each variant's.
	plans map[int]slurm.Plan
	// stopPatience bounds the wait for stopped tasks to end, in case a node or the controller hangs.
	stopPatience time.Duration
	// paused is why this client may start nothing, if it may not.
	paused error

	results
	noticed  map[backend.Topic]bool
	giveUpAt time.Time
	failure  error
}

func newLoop(job *queue.Job, began time.Time, files resultFiles) *loop {
	l := &loop{
		journal: journal.NewWriter(job, began), plans: map[int]slurm.Plan{}, noticed: map[backend.Topic]bool{}, stopPatience: job.OwnGrace() + 9*time.Second,
		owned: func() error { return nil }, results: results{files: files, scanned: time.Now(), batch: 1024, known: map[queue.RunID]runFiles{}},
	}
	l.stepUsage = func(context.Context, string) (queue.Size, time.Duration) { return 0, 0 }
	l.Call = backend.NewCall(l.journal.Engine, l, job)
	return l
}

// run gives every task its verdict. When ctx ends, tasks are stopped and still get theirs.
func (l *loop) run(ctx context.Context) error {
	for {
		if err := l.heed(ctx); err != nil {
			return err
		}
		l.review(l.patience())
		if l.Done() {
			return l.failure
		}
		if l.paused != nil && len(l.Launches()) == 0 {
			return fmt.Errorf("left %d of the tasks for %s for later: %w", l.Unfinished(), l.Job.Log, l.paused)
		}
		if l.blind && l.isAway() {
			l.Notice("storage", folder.ErrAway.Error()+"; still waiting, and its jobs run on")
			queue.Sleep(ctx, l.Job.Poll)
			continue
		}
		if l.Stopping() && l.giveUpAt.IsZero() {
			l.giveUpAt = time.Now().Add(l.stopPatience)
			_ = l.files.Stop() // the backend cancels them in any case
			l.refresh()        // a task that has begun is owed its grace
		}
		due, err := l.backend.Advance(l.Call)
		if err != nil && !l.Stopping() {
			l.fail(err)
			continue
		}
		if err := l.Commit(); err != nil && !errors.Is(err, folder.ErrReplaced) && !errors.Is(err, folder.ErrAway) {
			l.Notice("journal", err.Error()+"; still waiting for the tasks, and will try again")
		}
		if l.mayLeave != nil && l.mayLeave() && l.owned() == nil {
			l.detach()
			return nil
		}
		l.audience.Idle(l.Engine)
		interrupted := ctx.Done()
		if l.Stopping() && l.Mode == backend.Driving {
			interrupted = nil
		}
		if !l.changed {
			l.wait(interrupted, queue.Earliest(due, l.Due(), l.giveUpAt, l.scanDue()))
		}
	}
}

// heed stops the call once ctx has ended, or returns why we are to leave it as it is.
func (l *loop) heed(ctx context.Context) error {
	switch cause := context.Cause(ctx); {
	case cause == nil:
	case l.Mode == backend.Reaping:
		return cause
	case errors.Is(cause, folder.ErrReplaced):
		l.Mode = backend.Looking
		return cause
	case !l.Stopping() && l.detaches(cause):
		l.detach()
		return ErrDetached
	default:
		l.Stop(cause.Error())
	}
	return nil
}

func (l *loop) detach() {
	l.Record(journal.Record{Detached: &journal.Detached{Time: journal.At(time.Now())}})
}

func (l *loop) detaches(cause error) bool {
	if errors.Is(l.owned(), folder.ErrRemoved) { // nobody could come back to its jobs, nor see them as rivals
		return false
	}
	switch l.Job.Detach {
	case queue.On:
		return (errors.Is(cause, ErrHangUp) || errors.Is(cause, ErrTerminated)) && (l.journal.Used || len(l.Launches()) > 0)
	case queue.Auto: // other tasks end with us, and are better stopped in order
		return errors.Is(cause, ErrHangUp) && slices.ContainsFunc(l.Launches(), func(l *engine.Launch) bool { return !l.InSlot() })
	default:
		return false
	}
}

// isAway reports whether we are to wait for the storage, because what seems to be missing from it may not be.
func (l *loop) isAway() bool { return !l.Stopping() && errors.Is(l.owned(), folder.ErrAway) }

func (l *loop) fail(err error) {
	l.failure = err
	l.Stop("the call could not go on")
}

// wait returns at the deadline, or when something has happened.
func (l *loop) wait(interrupted <-chan struct{}, deadline time.Time) {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-interrupted:
	case <-timer.C:
	case <-l.Woken:
		l.woken = true
	case do := <-l.Posted:
		do()
	}
	for range len(l.Posted) {
		(<-l.Posted)()
	}
}

// inquire asks about all that an earlier client left, and starts or cancels nothing.
func (l *loop) inquire(ctx context.Context) error {
	for {
		due, err := l.backend.Advance(l.Call)
		if err != nil || l.backend.Informed() {
			l.refresh() // after asking, so that a task which Slurm calls finished has its result
			return err
		}
		if l.wait(ctx.Done(), queue.Earliest(due, time.Now().Add(time.Second))); ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

// live lists the units that, by the last that was heard, have not ended.
func (l *loop) live() (units []*engine.Unit) {
	for u := range l.Units() {
		if u.Status().Phase < queue.Over {
			units = append(units, u)
		}
	}
	return units
}

// close ends the backend. Verdicts that had to be forced stand only once their jobs
// are cancelled: without them, the next client of the call knows to try again.
func (l *loop) close() error {
	if l.patience() != engine.Forced {
		_ = l.Commit() // closing the journal tries again, and reports it
	}
	l.audience.Idle(l.Engine)
	l.End()
	if left := l.backend.Close(l.Call); left != nil {
		l.journal.Forget()
		return fmt.Errorf("%w: %w", ErrLeftRunning, left)
	}
	_ = l.Commit()
	return nil
}

func (l *loop) patience() engine.Patience {
	if l.giveUpAt.IsZero() || time.Now().Before(l.giveUpAt) {
		return engine.Patient
	}
	return engine.Forced
}

// Notice implements backend.Host.
func (l *loop) Notice(topic backend.Topic, message string) {
	if !l.noticed[topic] {
		l.noticed[topic] = true
		l.audience.Say(message)
	}
}

// Plan implements backend.Host.
func (l *loop) Plan(request queue.Resources) slurm.Plan {
	plan := l.plans[request.Variant]
	plan.Dir = l.Job.Dir
	return plan
}
