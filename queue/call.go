package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// stopPatience bounds the wait for cancelled tasks to end, so that Ctrl-C
// returns even if a node or the controller hangs.
const stopPatience = 12 * time.Second

// Call is one run of a Job: the state that the loop and its Backend share.
// Only Go and Wake may be used from another goroutine.
type Call struct {
	Job *Job

	store    Store
	observer Observer
	staged   backlog
	units    []*Unit
	history  map[Task]history // only for tasks that run again
	launches int
	progress Progress
	noticed  map[string]bool

	// stopping is why the call is ending early; its Cause is then Stopped.
	stopping Verdict
	finished chan func()
	wake     chan struct{}
	closed   chan struct{}
}

type history struct {
	attempts, retries int
	last              Verdict
}

// Run runs every task of a job to a verdict. When ctx ends, tasks are stopped
// and still get theirs. An error means that the backend could not go on, or
// could not clean up (ErrLeftRunning).
func Run(ctx context.Context, job *Job, backend Backend, store Store, observer Observer) error {
	c := &Call{
		Job: job, store: store, observer: observer,
		staged:   backlog{[]group{{request: job.Request, tasks: slices.Clone(job.Tasks), since: time.Now()}}, job.Tasks.Len()},
		history:  map[Task]history{},
		noticed:  map[string]bool{},
		progress: Progress{Total: job.Tasks.Len()},
		finished: make(chan func(), 64),
		wake:     make(chan struct{}, 1),
		closed:   make(chan struct{}),
	}
	err := c.loop(ctx, backend)
	close(c.closed)
	observer.Idle(c.progress)
	if left := backend.Close(); left != nil {
		err = errors.Join(err, fmt.Errorf("%w: %w", ErrLeftRunning, left))
	}
	return err
}

// ErrLeftRunning marks a call whose jobs could not be cancelled.
var ErrLeftRunning = errors.New("tasks may still be running")

func (c *Call) loop(ctx context.Context, backend Backend) (failure error) {
	var giveUp time.Time // zero until the backend has been told to stop
	for {
		if ctx.Err() != nil {
			c.stop(context.Cause(ctx).Error())
		}
		began := time.Now()
		next := c.settleAll(!giveUp.IsZero() && !began.Before(giveUp))
		// A burst of results must not keep us scanning a large folder back to back.
		rest := time.Now().Add(min(4*time.Since(began), c.Job.Poll))

		if c.Stopping() && giveUp.IsZero() {
			giveUp = time.Now().Add(stopPatience)
			backend.Stop(c)
		}
		if c.Stopping() {
			c.Abandon(c.stopping)
		}
		if c.Unfinished() == 0 {
			return failure
		}
		due, err := backend.Advance(c)
		if err != nil && !c.Stopping() {
			failure = err
			c.stop("the call could not go on")
			continue
		}
		if c.Unfinished() == 0 {
			return failure
		}
		c.observer.Idle(c.progress)
		interrupted := ctx.Done()
		if c.Stopping() {
			interrupted = nil
		}
		c.wait(interrupted, rest, Earliest(Earliest(next, due), Earliest(giveUp, began.Add(c.Job.Poll))))
	}
}

// Unfinished counts the tasks that have no verdict.
func (c *Call) Unfinished() int { return c.progress.Total - c.progress.Done - c.progress.Failed }

// wait returns at the deadline, or when something has happened.
func (c *Call) wait(interrupted <-chan struct{}, rest, deadline time.Time) {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-interrupted:
	case <-timer.C:
	case <-c.wake:
		time.Sleep(time.Until(Earliest(rest, deadline)))
	case finish := <-c.finished:
		finish()
	}
	for range len(c.finished) {
		(<-c.finished)()
	}
}

func (c *Call) stop(why string) {
	if !c.Stopping() {
		c.stopping = Verdict{Cause: Stopped, Message: why}
	}
}

// Stopping reports whether the call is ending early.
func (c *Call) Stopping() bool { return !c.stopping.OK() }

// Go runs slow work on another goroutine, and then what it returns on the call's own.
func (c *Call) Go(work func() (finish func())) {
	go func() {
		select {
		case c.finished <- work():
		case <-c.closed:
		}
	}()
}

// GoIn is Go for work that a backend's Close must wait for.
func (c *Call) GoIn(pending *sync.WaitGroup, work func() (finish func())) {
	pending.Add(1)
	c.Go(func() func() {
		defer pending.Done()
		return work()
	})
}

// Wake makes the call look at its store soon.
func (c *Call) Wake() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Notice tells the user something, unless the topic has come up before.
func (c *Call) Notice(topic, message string) {
	if !c.noticed[topic] {
		c.noticed[topic] = true
		c.observer.Notice(message)
	}
}

// Staged returns how many units wait to be taken, and what the first asks for.
func (c *Call) Staged() (units int, first Resources) {
	if c.staged.size == 0 || c.Stopping() {
		return 0, Resources{}
	}
	return c.Job.Units(c.staged.size), c.staged.groups[0].request
}

// Alike returns how many of the staged units ask for the same as the first.
func (c *Call) Alike() int {
	if c.staged.size == 0 || c.Stopping() {
		return 0
	}
	return c.Job.Units(c.staged.groups[0].tasks.Len())
}

// RetryWaits reports whether the first staged unit is a retry.
func (c *Call) RetryWaits() bool { return c.Alike() > 0 && c.staged.groups[0].retry }

// Take hands a backend up to n units, which all ask for the same and share a new launch number.
func (c *Call) Take(n int) []*Unit {
	pack := c.Job.PackSize()
	if n *= pack; c.staged.groups[0].request.Alone {
		n = 1
	}
	taken := c.staged.take(n)
	c.launches++
	var units []*Unit
	for tasks := range slices.Chunk(slices.Collect(taken.tasks.All()), pack) {
		units = append(units, &Unit{
			Tasks: tasks, Launch: c.launches, Request: taken.request, Retry: taken.retry, queued: taken.since,
		})
	}
	c.units = append(c.units, units...)
	return units
}

// Queued records that a scheduler has accepted units.
func (c *Call) Queued(s Submission) { c.observer.Queued(s) }

// Recall stages units again. The backend must have made sure that they cannot start.
func (c *Call) Recall(units ...*Unit) {
	var tasks TaskSet
	for _, u := range units {
		for _, task := range u.Tasks[u.next:] {
			c.staged.add(task, u.Request, u.Retry)
			tasks.Add(task)
		}
		u.next = len(u.Tasks)
	}
	if len(tasks) > 0 {
		c.observer.Recalled(tasks)
	}
}

// Bar makes sure that a unit never starts, and reports false if it already has.
func (c *Call) Bar(u *Unit) bool {
	return !u.Began() && c.store.Bar(RunID{u.Tasks[0], u.Launch, u.sighting.Restarts})
}

// Refuse ends retries that the scheduler will not take. Each keeps the cause of its last attempt.
func (c *Call) Refuse(units []*Unit, reason error) {
	for _, u := range units {
		for _, task := range u.Tasks[u.next:] {
			verdict := c.history[task].last
			verdict.Message += "; the retry was refused: " + reason.Error()
			c.record(Outcome{Verdict: verdict, Task: task, Final: true, Submitted: true, Request: u.Request}, Resources{})
		}
		u.next = len(u.Tasks)
	}
}

// Abandon ends every staged task with a verdict.
func (c *Call) Abandon(verdict Verdict) {
	verdict.Message += " " + NeverStarted
	for c.staged.size > 0 {
		taken := c.staged.take(c.staged.size)
		for task := range taken.tasks.All() {
			// A task that was waiting for a retry has had its log moved aside, and needs a new one.
			_, ranBefore := c.history[task]
			c.record(Outcome{Verdict: verdict, Task: task, Final: true, Submitted: ranBefore, Request: taken.request}, Resources{})
		}
	}
}

// record numbers an attempt, counts it and passes it on.
func (c *Call) record(outcome Outcome, retry Resources) {
	past := c.history[outcome.Task]
	outcome.Attempt = past.attempts + 1
	switch {
	case !outcome.Final:
		past.attempts, past.last = outcome.Attempt, outcome.Verdict
		if outcome.Cause != Requeued {
			past.retries++
		}
		c.history[outcome.Task] = past
	case outcome.OK():
		c.progress.Done++
	default:
		c.progress.Failed++
	}
	if outcome.Final {
		delete(c.history, outcome.Task)
	}
	c.observer.Ended(outcome, retry)
	if outcome.Final && !outcome.OK() && c.Job.FailFast {
		c.stop(fmt.Sprintf("cancelled by --fail-fast (task %d failed)", outcome.Task))
	}
}
