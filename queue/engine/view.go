package engine

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"kaldiq/queue"
)

// This file is what others may read of the state.

// Progress counts the tasks.
func (e *Engine) Progress() queue.Progress {
	p := e.progress
	for u := range e.Units() {
		if _, running := u.Running(); running {
			p.Running++
		} else if u.status.Phase == queue.Waiting {
			p.Why = cmp.Or(p.Why, u.status.Detail)
		}
	}
	return p
}

// Unfinished counts the tasks that have no verdict.
func (e *Engine) Unfinished() int { return e.progress.Unfinished() }

// Unended returns those that batch jobs are running, or have yet to, by the last that was heard.
func (e *Engine) Unended() queue.TaskSet {
	var tasks []queue.Task
	for _, l := range e.launches {
		lives := false
		for _, u := range l.Units {
			if l.InSlot() || u.Done() || u.status.Phase >= queue.Over || u.status.Phase == queue.Ending && !u.Requeued() {
				continue
			}
			lives = true
			tasks = append(tasks, u.unended()...)
		}
		if l.IsPool() && lives {
			tasks = append(tasks, l.tasks[min(l.taken, l.end):l.end]...)
		}
	}
	slices.Sort(tasks)
	return queue.SetOf(tasks...)
}

// unended leaves out the tasks whose results are in, unless a requeue may follow.
func (u *Unit) unended() []queue.Task {
	var ended queue.TaskSet
	for _, r := range u.runs {
		if r.Passed || r.Ended && !r.Terminated && r.Continued == queue.NoCause && r.Restart == u.restart && !u.Requeued() {
			ended.Add(r.Task)
		}
	}
	return slices.DeleteFunc(slices.Clone(u.tasks), ended.Has)
}

// Done reports whether the call is over.
func (e *Engine) Done() bool { return e.Unfinished() == 0 && !e.growing }

// Growing reports whether more tasks may be added.
func (e *Engine) Growing() bool { return e.growing }

// Stopping reports whether the call is ending early.
func (e *Engine) Stopping() bool { return e.stopping }

// Due is when the next Tick may have a verdict to give, or zero.
func (e *Engine) Due() time.Time { return e.due }

// Launches returns those that have work left. The caller must not change it.
func (e *Engine) Launches() []*Launch { return e.launches }

// Launch finds one of those by its number.
func (e *Engine) Launch(number int) *Launch {
	if i := slices.IndexFunc(e.launches, func(l *Launch) bool { return l.Number == number }); i >= 0 {
		return e.launches[i]
	}
	return nil
}

// Units yields the units that have work left.
func (e *Engine) Units() iter.Seq[*Unit] {
	return func(yield func(*Unit) bool) {
		for _, l := range e.launches {
			for _, u := range l.Units {
				if !u.Done() && !yield(u) {
					return
				}
			}
		}
	}
}

// Staged describes the tasks that wait for a backend.
type Staged struct {
	// All counts them. The rest is about those that go first, which ask for the same.
	All, Alike int
	Request    queue.Resources
	Retry      bool
}

// Staged returns what a backend may take.
func (e *Engine) Staged() Staged {
	if e.staged.size == 0 || e.Stopping() || e.paused {
		return Staged{}
	}
	first := e.staged.groups[0]
	return Staged{e.staged.size, first.size, first.Request, first.Retry}
}

// Next returns the number of the next launch, and up to n of the tasks that go first.
func (e *Engine) Next(n int) (launch int, tasks queue.TaskSet) {
	return e.lastUsed + 1, e.staged.groups[0].tasks.Lowest(n)
}

// TimeBefore is the shortest --time that any of a launch's tasks had in its last attempt.
func (e *Engine) TimeBefore(l *Launch) time.Duration {
	before := l.Request.Time
	for task := range l.open.All() {
		if past, ran := e.history[task]; ran {
			before = min(before, past.lastTime)
		}
	}
	return before
}

// MayFail reports whether the next Tick could give a verdict other than success.
func (e *Engine) MayFail() bool {
	for u := range e.Units() {
		if r := u.current(); u.status.Blames() || !r.Clean() && (r.Ended || u.status.Phase >= queue.Ending) {
			return true
		}
	}
	return false
}

// AwaitsResult reports whether a result ought to exist, and has not been seen.
func (e *Engine) AwaitsResult() bool {
	for u := range e.Units() {
		if !u.missedSince.IsZero() {
			return true
		}
	}
	return false
}

// Urgency says how soon a backend should ask about its units.
type Urgency int

// In rising order.
const (
	Routine Urgency = iota
	Soon            // someone waits for a verdict that needs Slurm's word
	Now             // the caller is waiting for nothing else
)

// Urgency also returns when the newest result that awaits Slurm's word was seen.
func (e *Engine) Urgency() (urgency Urgency, newest time.Time) {
	allEnded := true
	for u := range e.Units() {
		r := u.current()
		switch {
		case !r.Began && u.Launch.IsPool() && u.Launch.Untaken() == 0:
		case !r.Ended || u.Requeued() || u.GoesOn():
			allEnded = false
		default:
			newest = queue.Latest(newest, r.endSeen)
			if !r.Clean() || e.job.Streaming {
				urgency = Soon
			}
		}
	}
	if allEnded && !newest.IsZero() && e.staged.size == 0 {
		urgency = Now
	}
	return urgency, newest
}
