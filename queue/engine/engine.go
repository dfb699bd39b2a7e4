// Package engine is a call as a state machine. It is the only code that changes
// a task's state or judges it, and it touches no file, clock or process: events
// go in through Apply, and what is to be stored or done comes out of Drain.
package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"kaldiq/queue"
)

// Engine is one call's state.
type Engine struct {
	job      *queue.Job
	staged   backlog
	launches []*Launch // those with work left, in order
	lastUsed int       // the highest launch number
	history  map[queue.Task]history
	progress queue.Progress

	growing, orphaned bool
	// stopping is why the call is ending early, or empty.
	stopping string
	dropped  []Dropped

	now, due time.Time
	out      Output
}

// history is kept only for tasks that run again.
type history struct {
	Spent
	attempts int
	last     queue.Verdict
	lastTime time.Duration
}

// New returns the state of a call that began at this time, with all of its tasks staged.
func New(job *queue.Job, began time.Time) *Engine {
	e := &Engine{job: job, history: map[queue.Task]history{}, growing: job.Growing, now: began}
	e.add(job.Tasks, job.Request)
	return e
}

// Apply changes the state. It passes over what does not fit it, as a damaged journal may hold.
func (e *Engine) Apply(now time.Time, event Event) {
	e.now = now
	if recalled, ok := event.(Recalled); ok && len(recalled.Tasks) == 0 {
		return
	}
	if stored, ok := event.(Fact); ok {
		e.commit(stored)
		return
	}
	switch event := event.(type) {
	case Seen:
		e.see(event.Run, event.Result)
	case Reported:
		event.Unit.report(event.Status, event.Asked)
	case Sealed:
		// If that has turned up a run, the unit is not ready after all: the run may need time to end.
		if u := event.Unit; u.seal == sealing || u == u.Launch.sweeper {
			u.seal = sealed
		}
	case Measured:
		event.Unit.measuring, event.Unit.measured = false, &event
	case PoolCut:
		e.cut(event.Launch, event.Position)
	case Refused:
		e.refuse(event.Launch, event.Reason)
	case Shrunk:
		e.shrink(event.Launch)
	case Hopeless:
		if e.Staged().Alike > 0 {
			e.abandon(e.staged.groups[0].tasks, queue.Verdict{Cause: queue.Stuck, Fact: "Slurm says " + event.Reason + "; given up"})
		}
	case Stopped:
		e.stop(event.Why)
	case Dropped:
		e.dropped = append(e.dropped, event)
	case Revoked:
		e.revoked(event.Run)
	case Paused:
		e.orphaned = true
	case Orphaned:
		e.orphaned, e.growing = true, false
		e.dropped = append(e.dropped, dropAll(clientDied, false))
	case InputEnded:
		e.growing = false
	case CatchUp:
		e.catchUp()
	case Tick:
		e.settle(event.Patience)
	}
}

// Drain returns what has gathered since the last time.
func (e *Engine) Drain() Output {
	out := e.out
	e.out = Output{}
	return out
}

// commit is the one way in which a task changes its state, live or in a replay.
func (e *Engine) commit(stored Fact) {
	e.out.Facts = append(e.out.Facts, stored)
	switch stored := stored.(type) {
	case Added:
		e.add(stored.Tasks, stored.Request)
	case Launched:
		e.launch(stored)
	case Recalled:
		for task := range stored.Tasks.All() {
			if l := e.release(task); l != nil {
				e.staged.add(task, l.wish, e.now)
				l.recalled(task)
			}
		}
	case Judged:
		e.record(stored.Outcome)
	}
}

func (e *Engine) add(tasks queue.TaskSet, request queue.Resources) {
	for task := range tasks.All() {
		e.staged.add(task, wish{Request: request}, e.now)
		e.progress.Total++
	}
}

func (e *Engine) launch(launched Launched) {
	l := &Launch{Number: launched.Number, Layout: launched.Layout, Continuations: e.job.Continue}
	for task := range launched.Tasks.All() {
		if from, found := e.staged.remove(task); found {
			l.wish, l.queued = from.wish, from.since
			l.open.Add(task)
		}
		l.tasks = append(l.tasks, task)
		l.Continuations = min(l.Continuations, e.job.Continue-e.history[task].Continuations)
	}
	l.shareOut()
	if len(e.launches) == cap(e.launches) { // a replay has no Tick to do this
		e.launches = slices.DeleteFunc(e.launches, (*Launch).Done)
	}
	i, _ := e.place(l.Number)
	e.launches, e.lastUsed = slices.Insert(e.launches, i, l), max(e.lastUsed, l.Number)
}

// release takes a task out of the launch that has it, and returns that.
func (e *Engine) release(task queue.Task) *Launch {
	for _, l := range slices.Backward(e.launches) {
		if l.release(task) {
			return l
		}
	}
	return nil
}

func (e *Engine) record(o queue.Outcome) {
	if o.InPlace {
		e.remember(o)
		if l := e.Launch(o.Launch); l != nil {
			l.supersede(o.RunID, cmp.Or(o.Ended, e.now))
		}
		return
	}
	var from wish
	if l := e.release(o.Task); l != nil {
		from = l.wish
		if o.Began || !e.isCancelled(o.Task) { // or else its job has not come to it, and may not have started
			l.judged(o)
		}
		delete(l.takenBy, o.Task)
	} else if group, found := e.staged.remove(o.Task); found {
		from = group.wish
	} else {
		return
	}
	switch {
	case !o.Final():
		e.remember(o)
		e.staged.add(o.Task, wish{o.Next, from.Retry || o.Again != queue.Rerun}, e.now)
		return
	case o.OK:
		e.progress.Done++
	default:
		e.progress.Failed++
		if e.job.FailFast && e.dropOf(o.Task) == nil {
			e.stop(fmt.Sprintf("cancelled by --fail-fast (task %d failed)", o.Task))
		}
	}
	delete(e.history, o.Task)
}

func (e *Engine) remember(o queue.Outcome) {
	past := e.history[o.Task]
	past.attempts, past.last, past.lastTime = o.Attempt, o.Verdict, o.Request.Time
	switch {
	case o.Again == queue.Retry:
		past.Retries++
		if mayBeItsNode(o) {
			past.FailedOn = append(past.FailedOn, o.Node)
		}
	case o.Again == queue.Continuation:
		past.Continuations++
	case !o.InPlace: // Slurm bounds its own requeues
		past.Reruns++
	}
	e.history[o.Task] = past
}

// judged numbers an attempt, and commits it.
func (e *Engine) judged(o queue.Outcome) {
	o.Attempt = e.history[o.Task].attempts + 1
	e.commit(Judged{Outcome: o})
}

func (e *Engine) stop(why string) {
	if e.stopping == "" {
		e.stopping, e.growing = why, false
		e.dropped = append(e.dropped, dropAll(why, true))
	}
}

func (e *Engine) refuse(l *Launch, reason string) {
	for task := range slices.Clone(l.open).All() {
		verdict := e.history[task].last
		verdict.Fact, verdict.Advice = verdict.Message()+"; the retry was refused: "+reason, ""
		e.judged(queue.Outcome{Verdict: verdict, RunID: queue.RunID{Task: task}, Submitted: true, Request: l.Request})
	}
}

// shrink is not stored: a restored call is refused again, and shrinks again.
func (e *Engine) shrink(l *Launch) {
	l.Request.Time = e.TimeBefore(l)
	e.commit(Recalled{Tasks: slices.Clone(l.open)})
}

// abandon ends some staged tasks with a verdict.
func (e *Engine) abandon(tasks queue.TaskSet, verdict queue.Verdict) {
	for _, g := range slices.Clone(e.staged.groups) {
		for task := range g.tasks.Shared(tasks).All() {
			// A task that was waiting for a retry has had its log moved aside, and needs a new one.
			_, ranBefore := e.history[task]
			o := queue.Outcome{Verdict: verdict, RunID: queue.RunID{Task: task}, Submitted: ranBefore, Request: g.Request}
			if d := e.dropOf(task); d != nil {
				o.Verdict = d.Verdict
			}
			o.Fact += " " + queue.NeverStarted
			e.judged(o)
		}
	}
}

func (e *Engine) revoked(id queue.RunID) {
	l := e.Launch(id.Launch)
	if u := l.unitOf(id.Task); u != nil && u.current().Task == id.Task && u.current().Began {
		e.supersede(u, u.current(), false)
		u.status.Phase = queue.Waiting // to run again, for which its job may no longer be needed
	}
	e.finish(l, e.outcome(&Unit{Launch: l, queued: l.queued}, run{RunID: id}, queue.JobStatus{}))
}

func dropAll(why string, ends bool) Dropped {
	return Dropped{Tasks: queue.Range(0, math.MaxInt32), Verdict: queue.Verdict{Cause: queue.Stopped, Fact: why}, Ends: ends}
}

// dropOf returns why a task is not to run again, if it is not. An order to end it comes first.
func (e *Engine) dropOf(task queue.Task) (found *Dropped) {
	for i, d := range e.dropped {
		if d.Tasks.Has(task) && (found == nil || d.Ends && !found.Ends) {
			found = &e.dropped[i]
		}
	}
	return found
}

// isCancelled reports whether a task is being ended by itself.
func (e *Engine) isCancelled(task queue.Task) bool {
	d := e.dropOf(task)
	return d != nil && d.Verdict.Cause == queue.Cancelled
}
