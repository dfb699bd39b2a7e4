package engine

import (
	"slices"
	"time"

	"kaldiq/queue"
)

// Unit is the tasks that one runner runs, one after another: an element of an array, or a slot's one task.
type Unit struct {
	Launch *Launch
	Index  int

	tasks []queue.Task // those without a verdict, in order
	runs  []run        // what has been seen of them, by task and then restart
	// restart is the highest that the files show.
	restart   int
	judgedAny bool
	// over says that a pool's job has ended.
	over   bool
	queued time.Time

	status queue.JobStatus
	asked  time.Time // when the backend last tried to learn it
	// missedSince is when a result should have been there, and was not.
	missedSince time.Time
	seal        sealState
	// measuring says that accounting is being asked, and measured is its answer.
	measuring bool
	measured  *figures
}

type figures struct {
	peak queue.Size
	cpu  time.Duration
}

type sealState int

const (
	unsealed sealState = iota
	sealing
	sealed // the unit's runs are all known, and no more can begin
)

type run struct {
	queue.RunID
	queue.Result
	endSeen time.Time
}

// Done reports whether the unit has no more to do with the call.
func (u *Unit) Done() bool {
	return len(u.tasks) == 0 && (!u.Launch.IsPool() || u.over || !u.Launch.mayTake())
}

// Tasks returns those that have no verdict.
func (u *Unit) Tasks() queue.TaskSet { return queue.SetOf(u.tasks...) }

// Began reports whether any of its tasks is known to have begun.
func (u *Unit) Began() bool { return len(u.runs) > 0 || u.judgedAny || u.restart > 0 }

// Occupies reports whether the unit may yet run a command, and so counts against --max-jobs-run.
func (u *Unit) Occupies() bool {
	return !u.Done() && (!u.current().Clean() || u.GoesOn() || u.Requeued())
}

// Status returns what was last reported of the unit.
func (u *Unit) Status() queue.JobStatus { return u.status }

// Run returns the run that the unit is at, or would begin with, and what is known of it.
func (u *Unit) Run() (queue.RunID, queue.Result) {
	r := u.current()
	if !r.Began {
		r.Restart = max(r.Restart, u.status.Restarts)
	}
	return r.RunID, r.Result
}

// Running returns the run that is under way, if any.
func (u *Unit) Running() (queue.RunID, bool) {
	if len(u.runs) == 0 || u.Requeued() {
		return queue.RunID{}, false
	}
	return u.runs[len(u.runs)-1].RunID, true
}

// current is the first task's earliest run without a verdict. It may not have begun.
func (u *Unit) current() run {
	switch {
	case len(u.tasks) == 0:
		return run{}
	case len(u.runs) > 0 && u.runs[0].Task == u.tasks[0]:
		return u.runs[0]
	}
	return run{RunID: queue.RunID{Task: u.tasks[0], Launch: u.Launch.Number, Restart: u.restart}}
}

// hasMore reports whether other tasks may follow the current one.
func (u *Unit) hasMore() bool { return len(u.tasks) > 1 || u.Launch.IsPool() && u.Launch.Untaken() > 0 }

// GoesOn reports whether the runner is expected to begin another task.
func (u *Unit) GoesOn() bool { return u.hasMore() && !u.current().Terminated }

// Requeued reports whether Slurm knows of a later run than the files do.
func (u *Unit) Requeued() bool { return u.status.Restarts > u.restart }

// knownStatus is nothing if the files know of a later run than Slurm did when last asked.
func (u *Unit) knownStatus() queue.JobStatus {
	if u.status.Restarts < u.restart && u.status.Phase != queue.Gone {
		return queue.JobStatus{}
	}
	return u.status
}

// lastRestart is the highest that could have begun. A purged record no longer says that there was a requeue.
func (u *Unit) lastRestart() int { return max(u.restart, u.status.Restarts) + 1 }

func (u *Unit) restarted(restart int) {
	if restart <= u.restart {
		return
	}
	u.restart, u.missedSince = restart, time.Time{}
	if u.status.Phase == queue.Ending { // that may have been the end of the run before
		u.status.Phase = queue.Active
	}
}

// see reports whether the run is new.
func (u *Unit) see(seen run) bool {
	i, known := slices.BinarySearchFunc(u.runs, seen, func(a, b run) int { return a.Compare(b.RunID) })
	switch {
	case !known:
		u.runs, u.seal, u.over = slices.Insert(u.runs, i, seen), unsealed, false
		u.restarted(seen.Restart)
	case u.runs[i].Ended && seen.Ended:
		u.runs[i].Unconfirmed = u.runs[i].Unconfirmed && seen.Unconfirmed
		u.runs[i].Terminated = u.runs[i].Terminated || seen.Terminated
		return false
	case u.runs[i].Ended:
		return false
	default:
		u.runs[i] = seen
	}
	if seen.Ended {
		u.missedSince = time.Time{}
	}
	return !known
}

// Sealed answers a Seal, once every run that it found to have begun has been seen.
func (u *Unit) Sealed() {
	// If that has turned up a run, the unit is not ready after all: the run may need time to end.
	if u.seal == sealing || u == u.Launch.sweeper {
		u.seal = sealed
	}
}

// Measured answers one of Output's Measures. What accounting does not know is zero.
func (u *Unit) Measured(peak queue.Size, cpu time.Duration) {
	u.measuring, u.measured = false, &figures{peak, cpu}
}

// Report takes a backend's word on the unit. status is nil if it asked, and got no answer.
func (u *Unit) Report(status *queue.JobStatus, asked time.Time) {
	u.asked = asked
	if status == nil {
		return
	}
	s := *status
	// A purged record takes with it what it knew, and its last state is still true.
	if s.Phase == queue.Gone {
		if u.status.Phase == queue.Over {
			return
		}
		s.Node, s.Granted, s.Restarts = u.status.Node, u.status.Granted, u.status.Restarts
	}
	if s.Phase != u.status.Phase || s.Restarts != u.status.Restarts {
		u.missedSince = time.Time{}
	}
	u.status = s
}

func (u *Unit) release(task queue.Task) {
	if len(u.tasks) > 0 && u.tasks[0] == task { // the usual case, which must not move the rest
		u.tasks = u.tasks[1:]
	} else {
		u.tasks = slices.DeleteFunc(u.tasks, func(t queue.Task) bool { return t == task })
	}
	for len(u.runs) > 0 && u.runs[0].Task == task {
		u.runs = u.runs[1:]
	}
	if len(u.runs) > 0 && u.runs[0].Task < task {
		u.runs = slices.DeleteFunc(u.runs, func(r run) bool { return r.Task == task })
	}
	if len(u.runs) <= 1 { // or the unit would keep all the runs that it has dropped
		u.runs = slices.Clone(u.runs)
	}
	u.missedSince, u.measured = time.Time{}, nil
}
