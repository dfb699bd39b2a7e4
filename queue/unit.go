package queue

import "time"

// Unit is the tasks that one process runs, one after another: an element of
// an array, a job step, or a local process.
type Unit struct {
	Tasks   []Task
	Launch  int
	Request Resources
	Retry   bool

	next    int // the first task without a verdict
	restart int // the run of that task that we are following
	queued  time.Time

	running  bool   // that run has begun
	result   Result // set once it has ended
	resultAt time.Time

	sighting Sighting
	asked    time.Time // when the backend last tried to see it
	// missedSince is when a result should have been there, and was not.
	missedSince time.Time
}

// Done reports whether all of the unit's tasks have a verdict or were recalled.
func (u *Unit) Done() bool { return u.next == len(u.Tasks) }

// Began reports whether any of its tasks is known to have begun.
func (u *Unit) Began() bool { return u.running || u.next > 0 || u.restart > 0 }

// Occupies reports whether the unit may yet run a command, and so counts against --max-jobs-run.
func (u *Unit) Occupies() bool {
	return !u.Done() && (u.next < len(u.Tasks)-1 || !u.result.Clean() || u.requeued())
}

// Sighting returns what was last seen of the unit.
func (u *Unit) Sighting() Sighting { return u.sighting }

// See records what the backend has learnt.
func (u *Unit) See(s Sighting) {
	// A purged record takes with it what it knew, and its last state is still true.
	if s.Phase == Gone {
		if u.sighting.Phase == Over {
			return
		}
		s.Node, s.Granted, s.Restarts = u.sighting.Node, u.sighting.Granted, u.sighting.Restarts
	}
	if s.Phase != u.sighting.Phase || s.Restarts != u.sighting.Restarts {
		u.missedSince = time.Time{}
	}
	u.sighting = s
}

// Asked records that the backend tried to see the unit, with or without an answer.
func (u *Unit) Asked(when time.Time) { u.asked = when }

func (u *Unit) run() RunID { return RunID{u.Tasks[u.next], u.Launch, u.restart} }

// requeued reports whether the scheduler knows of a later run than the files do.
func (u *Unit) requeued() bool { return u.sighting.Restarts > u.restart }

// sightingIsStale reports whether the files know of a later run than the scheduler did when last asked.
func (u *Unit) sightingIsStale() bool {
	return u.sighting.Restarts < u.restart && u.sighting.Phase != Gone
}

// follow forgets the run that has just been judged.
func (u *Unit) follow(next, restart int) {
	u.next, u.restart = next, restart
	u.running, u.result, u.resultAt, u.missedSince = false, Result{}, time.Time{}, time.Time{}
}

// Urgency says how soon a backend should ask about its units.
type Urgency int

// In rising order.
const (
	Routine Urgency = iota
	Soon            // someone waits for a verdict that needs the scheduler's word
	Now             // the caller is waiting for nothing else
)

// Urgency also returns when the newest result that awaits the scheduler's word was read.
func (c *Call) Urgency() (Urgency, time.Time) {
	urgency, allEnded := Routine, true
	var newest time.Time
	for _, u := range c.units {
		switch {
		case u.Done():
		case !u.result.Ended || u.requeued() || u.next < len(u.Tasks)-1 && !u.result.Terminated:
			allEnded = false
		default:
			if u.resultAt.After(newest) {
				newest = u.resultAt
			}
			if !u.result.Clean() || c.Job.Streaming {
				urgency = Soon
			}
		}
	}
	if allEnded && !newest.IsZero() && c.staged.size == 0 {
		urgency = Now
	}
	return urgency, newest
}
