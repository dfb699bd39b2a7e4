package engine

import (
	"slices"
	"time"

	"kaldiq/queue"
)

// Launch is one hand-over of tasks to a backend: an array, or one task in a slot.
type Launch struct {
	Number int
	Layout
	wish
	Units []*Unit
	// Continuations is how many more --continue allows each of its tasks.
	Continuations int

	tasks  []queue.Task  // all that it was given, in order
	open   queue.TaskSet // those that it still has
	queued time.Time
	// floor has, for a task that Slurm has requeued, the first of its runs that has no verdict.
	floor map[queue.Task]int
	pool
}

// Layout is how a launch's tasks are shared out.
type Layout struct {
	// Jobs is how many batch jobs run them, or 0 if a slot runs the one task.
	Jobs int
	// Pack is how many each job is given, or 0 if they are a pool from which jobs take the next.
	Pack int
}

// InSlot reports whether a slot runs the one task.
func (l Layout) InSlot() bool { return l.Jobs == 0 }

// IsPool reports whether jobs take the tasks as they become free.
func (l Layout) IsPool() bool { return l.Jobs > 0 && l.Pack == 0 }

func (l *Launch) shareOut() {
	l.end = len(l.tasks)
	for i := range max(l.Jobs, 1) {
		u := &Unit{Launch: l, Index: i, queued: l.queued}
		if !l.IsPool() {
			pack := max(l.Pack, 1)
			mine := l.tasks[min(i*pack, len(l.tasks)):min((i+1)*pack, len(l.tasks))]
			u.tasks = slices.DeleteFunc(slices.Clone(mine), func(t queue.Task) bool { return !l.open.Has(t) })
		}
		l.Units = append(l.Units, u)
	}
}

// Tasks returns all that it was given.
func (l *Launch) Tasks() queue.TaskSet { return queue.SetOf(l.tasks...) }

// Open returns those that it still has.
func (l *Launch) Open() queue.TaskSet { return slices.Clone(l.open) }

// Done reports whether all of its tasks have a verdict or were recalled.
func (l *Launch) Done() bool { return len(l.open) == 0 }

// NextRun is the one that a task is at, or would begin with.
func (l *Launch) NextRun(task queue.Task) queue.RunID {
	id := queue.RunID{Task: task, Launch: l.Number}
	if u := l.unitOf(task); u != nil {
		id.Restart = max(u.restart, u.status.Restarts)
	}
	return id
}

// unitOf returns the unit that has a task. Of a pool, that is known only once the task has begun.
func (l *Launch) unitOf(task queue.Task) *Unit {
	if l.IsPool() {
		return l.takenBy[task]
	}
	position, found := slices.BinarySearch(l.tasks, task)
	if i := position / max(l.Pack, 1); found && i < len(l.Units) {
		return l.Units[i]
	}
	return nil
}

func (l *Launch) release(task queue.Task) bool {
	if !l.open.Remove(task) {
		return false
	}
	if u := l.unitOf(task); u != nil {
		u.release(task)
	}
	return true
}

// judged follows a release, if that was for a verdict.
func (l *Launch) judged(o queue.Outcome) {
	if u := l.unitOf(o.Task); u != nil {
		u.judgedAny = true
		u.restart = max(u.restart, o.Restart)
		// The next task of a pack has not been in the queue: it waited for this one.
		u.queued = queue.Latest(u.queued, o.Ended)
	} else if o.Began {
		l.replayed = true
	}
	if l.IsPool() {
		l.noteTaken(o.Task)
	}
}

// supersede forgets a run whose task Slurm runs again.
func (l *Launch) supersede(id queue.RunID, ended time.Time) {
	if l.floor == nil {
		l.floor = map[queue.Task]int{}
	}
	l.floor[id.Task] = id.Restart + 1
	if u := l.unitOf(id.Task); u != nil {
		u.runs = slices.DeleteFunc(u.runs, func(r run) bool { return r.Task == id.Task && r.Restart <= id.Restart })
		u.restarted(id.Restart + 1)
		u.queued = ended
	}
}

// runsOf lists every run that a task could have made, up to a restart.
func (l *Launch) runsOf(task queue.Task, lastRestart int) (runs []queue.RunID) {
	for restart := l.floor[task]; restart <= lastRestart; restart++ {
		runs = append(runs, queue.RunID{Task: task, Launch: l.Number, Restart: restart})
	}
	return runs
}

// See takes what a run's files say. They may be seen late, and more than once.
func (e *Engine) See(id queue.RunID, result queue.Result) {
	l := e.Launch(id.Launch)
	if l == nil || !l.open.Has(id.Task) || id.Restart < l.floor[id.Task] {
		return
	}
	if l.IsPool() {
		l.assign(id.Task, result.Element)
	}
	if u := l.unitOf(id.Task); u != nil && u.see(run{id, result, e.now()}) && !result.Ended {
		e.out.Began.Add(id.Task)
	}
}
