package engine

import (
	"slices"
	"time"

	"kaldiq/queue"
)

// pool is the state of a launch whose jobs each take the next free task.
type pool struct {
	// Jobs are known to have taken the positions before taken, and may take those before end.
	taken, end int
	takenBy    map[queue.Task]*Unit
	// lastEnded is the job that ended last.
	lastEnded *Unit
	// replayed says that some of its verdicts are from a journal, which does not say whose tasks those were.
	replayed bool
	// drained is when the last task was seen to be taken.
	drained time.Time
	// sweeper has the tasks that a job took, and was not seen to begin.
	sweeper *Unit
	closing bool
}

// Untaken counts the tasks of a pool that no job is known to have taken.
func (l *Launch) Untaken() int { return max(l.end-l.taken, 0) }

// Taken counts the others.
func (l *Launch) Taken() int { return l.taken }

func (l *Launch) noteTaken(task queue.Task) {
	position, _ := slices.BinarySearch(l.tasks, task)
	l.taken = max(l.taken, position+1)
}

// recalled ends a pool before a task that no job had taken. Only a cut takes such a task back.
func (l *Launch) recalled(task queue.Task) {
	if position, _ := slices.BinarySearch(l.tasks, task); position >= l.taken {
		l.end = min(l.end, position)
	}
}

// assign gives a task to the job that has begun it. element is 0 until that has written its number.
func (l *Launch) assign(task queue.Task, element int) {
	l.noteTaken(task)
	before := l.takenBy[task]
	if element < 1 || element > l.Jobs || before != nil && before != l.sweeper {
		return
	}
	if before != nil {
		before.release(task)
	}
	l.give(task, l.Units[element-1])
}

func (l *Launch) give(task queue.Task, u *Unit) {
	if l.takenBy == nil {
		l.takenBy = map[queue.Task]*Unit{}
	}
	i, _ := slices.BinarySearch(u.tasks, task)
	l.takenBy[task], u.tasks = u, slices.Insert(u.tasks, i, task)
}

// mayTake reports whether a job of the pool could still turn out to have a task.
func (l *Launch) mayTake() bool {
	return !l.Done() && (l.Untaken() > 0 || l.open.Len() > len(l.takenBy))
}

// strayPatience is how long a task may be taken without being seen to begin.
const strayPatience = 5 * time.Second

// settlePool closes a pool whose jobs will do no more for the tasks that none of them has.
func (e *Engine) settlePool(l *Launch, force bool) {
	if l.sweeper != nil && l.sweeper.seal == sealed {
		e.sweep(l)
	}
	if l.closing || !l.mayTake() {
		return
	}
	if l.Untaken() == 0 && l.drained.IsZero() {
		l.drained = e.now()
	}
	due := l.drained.Add(strayPatience)
	if force || !slices.ContainsFunc(l.Units, func(u *Unit) bool { return !u.Done() }) || l.Untaken() == 0 && !e.now().Before(due) {
		l.closing = true
		e.out.Cuts = append(e.out.Cuts, CutPool{l, l.taken})
	} else if l.Untaken() == 0 {
		e.due = queue.Earliest(e.due, due)
	}
}

// CutPool asks that a pool be ended at this position or, if a job has taken that, at the first free one after it.
type CutPool struct {
	Launch *Launch
	From   int
}

// Cut takes back a pool's tasks from a position on, which no job can take. If it is closing, the others that no job has are sealed.
func (e *Engine) Cut(l *Launch, position int) {
	position = min(position, l.end)
	rest := queue.SetOf(l.tasks[position:l.end]...).Shared(l.open)
	l.end = position
	if l.closing && l.isDoomed() && !e.Stopping() {
		for task := range rest.All() {
			e.finish(l, e.outcome(&Unit{Launch: l, queued: l.queued}, run{RunID: queue.RunID{Task: task, Launch: l.Number}}, l.lastStatus()))
		}
	} else {
		e.Recall(rest)
	}
	if !l.closing {
		return
	}
	l.taken, l.sweeper = position, &Unit{Launch: l, Index: -1, seal: sealing, queued: l.queued}
	seal, last := Seal{Unit: l.sweeper}, 0
	for _, u := range l.Units {
		last = max(last, u.lastRestart())
	}
	for task := range l.open.All() {
		if l.takenBy[task] == nil {
			l.give(task, l.sweeper)
			seal.Runs = append(seal.Runs, l.runsOf(task, last)...)
		}
	}
	e.out.Seals = append(e.out.Seals, seal)
}

// isDoomed reports whether more jobs would fare no better than the pool's: it was cancelled, or none could begin a task.
func (l *Launch) isDoomed() bool {
	cause := l.lastStatus().Cause
	return cause == queue.Cancelled || cause == queue.Stuck || l.taken == 0
}

func (l *Launch) lastStatus() (status queue.JobStatus) {
	if l.lastEnded == nil {
		return status
	}
	status = l.lastEnded.knownStatus()
	if status.Phase == queue.Gone && !l.lastEnded.Began() && !l.replayed {
		status.Cause = queue.Cancelled // Slurm keeps no record of an element that is cancelled while pending
	}
	return status
}

// sweep ends what the seal left with the sweeper: tasks that never began, or whose job died before it could name itself.
func (e *Engine) sweep(l *Launch) {
	u := l.sweeper
	for len(u.runs) > 0 {
		e.finish(l, e.outcome(u, u.runs[0], queue.JobStatus{Phase: queue.Over}))
	}
	rest := u.Tasks()
	e.Recall(rest)
	for task := range rest.All() {
		delete(l.takenBy, task)
	}
	l.sweeper = nil
}
