// Package engine is a call as a state machine. It is the only code that changes
// a task's state or judges it, and it touches no file or process: its methods are
// told what has happened, live or from a journal, and what is to be stored or done comes
// out of Drain. They pass over what does not fit the state, as a damaged journal may hold.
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
	now      func() time.Time
	tasks    queue.TaskSet
	states   states
	staged   backlog
	launches []*Launch // those with work left, in order
	lastUsed int       // the highest launch number
	history  map[queue.Task]history
	progress queue.Progress

	growing, paused, stopping bool
	dropped                   []Drop

	due time.Time
	out Output
}

// history is kept only for tasks that run again.
type history struct {
	Spent
	attempts int
	last     queue.Verdict
	lastTime time.Duration
}

// Output is what the engine wants done.
type Output struct {
	// Facts are to be written to the journal before anything that rests on them is done.
	Facts []Fact
	// Began has the tasks that were seen to begin a run, and are still at it.
	Began queue.TaskSet
	Seals []Seal
	Cuts  []CutPool
	// Measures has the units whose run started steps, which only Slurm's accounting can weigh.
	Measures []*Unit
}

// Fact is an attempt that has ended, or else some tasks that were taken back.
type Fact struct {
	Judged   *queue.Outcome
	Recalled queue.TaskSet
}

// New returns the state of a call that began at this time, with all of its tasks staged.
func New(job *queue.Job, began time.Time, now func() time.Time) *Engine {
	e := &Engine{job: job, now: now, states: states{}, history: map[queue.Task]history{}, growing: job.Growing}
	e.Add(job.Tasks, job.Request, began)
	return e
}

// Drain returns what has gathered since the last time.
func (e *Engine) Drain() Output {
	out := e.out
	e.out = Output{}
	return out
}

// Add gives the call more tasks.
func (e *Engine) Add(tasks queue.TaskSet, request queue.Resources, at time.Time) {
	for task := range tasks.Lowest(queue.MaxTasks - e.progress.Total).All() {
		if !e.tasks.Has(task) {
			e.tasks.Add(task)
			e.staged.add(task, wish{Request: request}, at)
			e.progress.Total++
		}
	}
}

// EndInput says that no more will be added.
func (e *Engine) EndInput() { e.growing = false }

// HandOver gives staged tasks, which all ask for the same, to a backend.
func (e *Engine) HandOver(number int, tasks queue.TaskSet, layout Layout) {
	l := &Launch{Number: number, Layout: layout, Continuations: e.job.Continue}
	for task := range tasks.All() {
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
	e.launches, e.lastUsed = append(e.launches, l), max(e.lastUsed, l.Number)
}

// Recall stages tasks of a launch again. The caller has made sure that they cannot start there.
func (e *Engine) Recall(tasks queue.TaskSet) {
	if len(tasks) > 0 {
		e.out.Facts = append(e.out.Facts, Fact{Recalled: tasks})
	}
	for task := range tasks.Shared(e.tasks).All() {
		if !e.stateOf(task).Final() {
			e.setState(task, queue.Staged)
		}
		if l := e.release(task); l != nil {
			e.staged.add(task, l.wish, e.now())
			l.recalled(task)
		}
	}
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

// EndAttempt enters an attempt that has been judged, now or by an earlier client. state is the task's, if that was its last.
func (e *Engine) EndAttempt(o queue.Outcome, state queue.State) {
	if !e.tasks.Has(o.Task) || e.stateOf(o.Task).Final() || o.Final() && !state.Final() {
		return
	}
	switch {
	case o.Final():
		e.setState(o.Task, state)
	case o.InPlace || o.Cause == queue.Requeued:
		e.setState(o.Task, queue.Pending)
	default:
		e.setState(o.Task, queue.Staged)
	}
	if o.InPlace && !o.Final() {
		e.remember(o)
		if l := e.Launch(o.Launch); l != nil {
			l.supersede(o.RunID, cmp.Or(o.Ended, e.now()))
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
	}
	switch {
	case !o.Final():
		e.remember(o)
		e.staged.add(o.Task, wish{o.Next, from.Retry || o.Again != queue.Rerun}, e.now())
		return
	case o.OK:
		e.progress.Done++
	default:
		e.progress.Failed++
		if e.job.FailFast && e.dropOf(o.Task) == nil {
			e.Stop(fmt.Sprintf("cancelled by --fail-fast (task %d failed)", o.Task))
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

// judged numbers an attempt, and ends it.
func (e *Engine) judged(o queue.Outcome) {
	o.Attempt = e.history[o.Task].attempts + 1
	e.out.Facts = append(e.out.Facts, Fact{Judged: &o})
	if !o.Superseded {
		e.out.Began.Remove(o.Task)
	}
	e.EndAttempt(o, o.State())
}

// Stop ends the call early. Tasks that are running still get their verdicts.
func (e *Engine) Stop(why string) {
	if !e.stopping {
		e.stopping, e.growing = true, false
		e.Drop(dropAll(why, true))
	}
}

// Pause says that this client will start nothing, though a later one may.
func (e *Engine) Pause() { e.paused = true }

// Orphan says that nobody will start anything more for the call.
func (e *Engine) Orphan() {
	e.paused, e.growing = true, false
	e.Drop(dropAll(ClientDied, false))
}

// Refuse ends retries whose request cannot be met. Each keeps the cause of its last attempt.
func (e *Engine) Refuse(tasks queue.TaskSet, request queue.Resources, reason string) {
	for task := range tasks.All() {
		verdict := e.history[task].last
		verdict.Fact, verdict.Advice = verdict.Message()+"; the retry was refused: "+reason, ""
		e.judged(queue.Outcome{Verdict: verdict, RunID: queue.RunID{Task: task}, Submitted: true, Request: request})
	}
}

// Shrink stages a launch of retries again, with the time limit that they had before: the site allows no more.
// That is not stored: a restored call is refused again, and shrinks again.
func (e *Engine) Shrink(l *Launch) {
	l.Request.Time = e.TimeBefore(l)
	e.Recall(l.Open())
}

// GiveUp ends the staged tasks that go first, which ask for what Slurm says that it can never start.
func (e *Engine) GiveUp(reason string) {
	if e.Staged().Alike > 0 {
		e.abandon(e.staged.groups[0].tasks, queue.Verdict{Cause: queue.Stuck, Fact: "Slurm says " + reason + "; given up"})
	}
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

// Drop is an order that some tasks are not to run again. Those that have not run get the verdict.
type Drop struct {
	Tasks   queue.TaskSet
	Verdict queue.Verdict
	// Ends says that their runs are being ended too, and so get it if they are cut short.
	Ends bool
}

// Drop takes such an order.
func (e *Engine) Drop(order Drop) { e.dropped = append(e.dropped, order) }

// Revoked says that a dropped task's next run can never begin.
func (e *Engine) Revoked(id queue.RunID) {
	l := e.Launch(id.Launch)
	if u := l.unitOf(id.Task); u != nil && u.current().Task == id.Task && u.current().Began {
		e.supersede(u, u.current(), false)
		u.status.Phase = queue.Waiting // to run again, for which its job may no longer be needed
	}
	e.finish(l, e.outcome(&Unit{Launch: l, queued: l.queued}, run{RunID: id}, queue.JobStatus{}))
}

func dropAll(why string, ends bool) Drop {
	return Drop{Tasks: queue.Range(0, math.MaxInt32), Verdict: queue.Verdict{Cause: queue.Stopped, Fact: why}, Ends: ends}
}

// dropOf returns why a task is not to run again, if it is not. An order to end it comes first.
func (e *Engine) dropOf(task queue.Task) (found *Drop) {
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
