package queue

import (
	"cmp"
	"slices"
	"time"
)

// How long a verdict waits for more evidence.
const (
	// ConfirmFor is how long a result waits for the scheduler to contradict it.
	ConfirmFor = 2 * time.Second
	// A result that ought to exist may be hidden by NFS's caches.
	completedGrace = 20 * time.Second
	goneGrace      = 5 * time.Second
	failedGrace    = time.Second
	// A job that is being killed has KillWait, 30 s by default, to write its result.
	endingGrace = 40 * time.Second
	// lookAgain is how often to look for a result that ought to exist.
	lookAgain = 250 * time.Millisecond
)

// marks is one Scan: for each launch of a task, its runs from the earliest.
type marks map[RunID][]Mark

func (m marks) of(task Task, launch int) []Mark { return m[RunID{Task: task, Launch: launch}] }

// settleAll gives a verdict to every task that can have one, or with force to
// all. It returns when one more may be due.
func (c *Call) settleAll(force bool) (next time.Time) {
	if len(c.units) == 0 {
		return next
	}
	if slices.ContainsFunc(c.units, func(u *Unit) bool { return !u.missedSince.IsZero() }) {
		c.store.Refresh()
	}
	scanned, err := c.store.Scan()
	if err != nil {
		c.Notice("scan", "cannot look for results; still trying: "+err.Error())
	}
	slices.SortFunc(scanned, func(a, b Mark) int { return cmp.Compare(a.Restart, b.Restart) })
	found := marks{}
	for _, mark := range scanned {
		key := RunID{Task: mark.Task, Launch: mark.Launch}
		found[key] = append(found[key], mark)
	}
	for _, u := range c.units {
		c.catchUp(u, found)
	}
	urgency, _ := c.Urgency()
	c.progress.Running, c.progress.Why = 0, ""
	for _, u := range c.units {
		for !u.Done() {
			if due, ripe := c.ripe(u, urgency); !ripe && !force {
				next = Earliest(next, due)
				break
			}
			c.conclude(u)
		}
		if u.running && !u.requeued() {
			c.progress.Running++
		} else if !u.Done() && u.sighting.Phase == Waiting {
			c.progress.Why = cmp.Or(c.progress.Why, u.sighting.Detail)
		}
	}
	c.units = slices.DeleteFunc(c.units, (*Unit).Done)
	return next
}

// catchUp brings a unit level with its files: past the runs that a requeue
// replaced, and past the tasks of a pack that has moved on.
func (c *Call) catchUp(u *Unit, found marks) {
	for !u.Done() {
		for _, mark := range found.of(u.Tasks[u.next], u.Launch) {
			if mark.Restart > u.restart {
				c.skipTo(u, mark.Restart, true)
			}
			if mark.Restart == u.restart {
				c.note(u, mark.Ended)
			}
		}
		movedOn := u.next+1 < len(u.Tasks) && len(found.of(u.Tasks[u.next+1], u.Launch)) > 0
		if !movedOn || !u.result.Ended {
			return
		}
		c.passOn(u)
	}
}

// note records that the followed run has begun, and reads its result if it has ended.
func (c *Call) note(u *Unit, ended bool) {
	if ended && !u.result.Ended {
		if result := c.store.Read(u.run()); result.Ended {
			u.result, u.resultAt, u.missedSince = result, time.Now(), time.Time{}
		}
	}
	if !u.running && !u.result.Ended {
		c.observer.Running(u.Tasks[u.next])
	}
	u.running = true
}

// skipTo follows a later run of the same task, and records the one that it replaces.
// If the later one has begun, the log is now its own.
func (c *Call) skipTo(u *Unit, restart int, begun bool) {
	if u.running {
		outcome := c.outcome(u, c.store.Read(u.run()), Sighting{Phase: Over, Cause: Requeued, Granted: u.sighting.Granted})
		outcome.Verdict = Verdict{Cause: Requeued, Message: "requeued by Slurm"}
		outcome.Superseded = begun
		c.record(outcome, u.Request)
		c.store.Remove(u.run())
	}
	if u.sighting.Phase == Ending { // that may have been the end of the run before
		u.sighting.Phase = Active
	}
	u.follow(u.next, restart)
}

// passOn judges a task that its pack has left behind: how the job ends no longer concerns it.
func (c *Call) passOn(u *Unit) {
	seen := u.sighting
	seen.Phase = Active
	c.finish(u, c.outcome(u, u.result, seen))
}

// ripe reports whether the unit's current task can be judged, and otherwise when that may change.
func (c *Call) ripe(u *Unit, urgency Urgency) (due time.Time, ripe bool) {
	seen, result, now := u.sighting, u.result, time.Now()
	switch {
	case u.sightingIsStale():
		seen = Sighting{}
	case u.requeued() && seen.Phase < Over && !c.Stopping():
		return due, false
	case u.requeued():
		result = Result{}
	}
	midPack := u.next+1 < len(u.Tasks) && !result.Terminated
	confirmed := u.resultAt.Add(ConfirmFor)
	switch {
	case result.Ended && seen.Phase >= Over && (!midPack || seen.contradicts()):
		return due, true
	case result.Ended && !midPack && seen.Phase == Ending:
		// For a failure the final state is worth a moment: it has the cause, or turns into a requeue.
		return confirmed, result.Clean() && !seen.contradicts() || !now.Before(confirmed)
	case result.Terminated && !c.Stopping() && seen.Phase < Ending:
		return due, false // only the scheduler can tell a cancel from a requeue
	case result.Ended && !midPack:
		if urgency == Now || !result.Clean() || c.Job.Streaming || c.Stopping() {
			return confirmed, !now.Before(confirmed)
		}
		return due, !u.asked.Before(confirmed)
	case seen.Phase < Ending:
		return due, false
	}
	if u.missedSince.IsZero() {
		u.missedSince = now
	}
	due = u.missedSince.Add(c.grace(u, seen))
	return Earliest(due, now.Add(lookAgain)), !now.Before(due)
}

// grace is how long to look for a result once the scheduler says that a unit has ended.
func (c *Call) grace(u *Unit, seen Sighting) time.Duration {
	scriptEnded := seen.Code != 0 || seen.Signal != 0
	switch {
	case seen.Phase == Ending && scriptEnded:
		return failedGrace
	case seen.Phase == Ending && (u.running || !c.Stopping()):
		return endingGrace
	case c.Stopping(), seen.Signal != 0, seen.Cause != NoCause && seen.Cause != Exited:
		return 0
	case seen.Phase == Gone:
		return goneGrace
	case seen.contradicts():
		return failedGrace
	}
	return completedGrace
}

// conclude judges the unit's current task, which is the last that its process ran.
func (c *Call) conclude(u *Unit) {
	if restart, found := c.hiddenRestart(u); found {
		c.skipTo(u, restart, true)
		c.note(u, true)
		return
	}
	// Scan may have lagged. Bar cannot, and it also stops a run that comes late.
	if u.requeued() {
		barred := c.store.Bar(RunID{u.Tasks[u.next], u.Launch, u.sighting.Restarts})
		if barred && c.movedOn(u) {
			return
		}
		c.skipTo(u, u.sighting.Restarts, !barred)
	}
	if u.running || !c.store.Bar(u.run()) {
		c.note(u, true)
		if c.movedOn(u) {
			return
		}
	}
	result := u.result
	if u.running && !result.Ended {
		result = c.store.Read(u.run())
		result.Began = true
	}
	seen, packBegan := u.sighting, u.Began()
	if u.sightingIsStale() {
		seen = Sighting{}
	}
	midPack := u.next+1 < len(u.Tasks)
	runsOn := packBegan && len(u.Tasks) > 1 && seen.Cause != Cancelled && seen.Cause != Stuck && !c.Stopping()
	switch {
	case midPack && result.Ended && !result.Terminated && seen.Cause != OutOfMemory:
		c.passOn(u) // the job died between two tasks
	case result.Began || !runsOn || u.next == 0:
		c.finish(u, c.outcome(u, result, seen))
	}
	if runsOn {
		c.Recall(u)
	}
	for !u.Done() {
		c.finish(u, c.outcome(u, Result{}, seen))
	}
}

// hiddenRestart looks by name for a later run of the current task, which Scan may not show yet.
func (c *Call) hiddenRestart(u *Unit) (restart int, found bool) {
	last := u.sighting.Restarts
	if u.sighting.Phase == Gone && !u.result.Clean() { // a purged record no longer says that there was a requeue
		last = max(last, u.restart+1)
	}
	for restart = u.restart + 1; restart <= last; restart++ {
		if c.store.Read(RunID{u.Tasks[u.next], u.Launch, restart}).Began {
			return restart, true
		}
	}
	return 0, false
}

// movedOn bars a pack's next task. If that has begun after all, it judges the current one and reports true.
func (c *Call) movedOn(u *Unit) bool {
	if u.next+1 == len(u.Tasks) {
		return false
	}
	for restart := u.restart; restart <= max(u.restart, u.sighting.Restarts); restart++ {
		if !c.store.Bar(RunID{u.Tasks[u.next+1], u.Launch, restart}) {
			c.note(u, true)
			u.result.Began = true
			c.passOn(u)
			return true
		}
	}
	return false
}

func (c *Call) outcome(u *Unit, result Result, seen Sighting) Outcome {
	verdict := Judge(Evidence{result, seen, u.Request, c.Job.TaskTimeout})
	if c.Stopping() && (verdict.Cause != OutOfMemory || !result.Began) && (result.Terminated || !result.Ended || verdict.Cause == Cancelled) {
		if verdict = c.stopping; !result.Began {
			verdict.Message += " " + NeverStarted
		}
	}
	outcome := NewOutcome(u.Tasks[u.next], verdict, result, seen)
	outcome.Queued, outcome.Request = u.queued, u.Request
	return outcome
}

// finish records the current task's attempt, stages its retry if it gets one, and moves to the next task.
func (c *Call) finish(u *Unit, outcome Outcome) {
	next, again := Retry(outcome, c.history[outcome.Task].retries, c.Job.Policy)
	outcome.Final = !again || c.Stopping()
	if outcome.Began {
		c.store.Remove(u.run())
	}
	c.record(outcome, next)
	if !outcome.Final {
		c.staged.add(outcome.Task, next, u.Retry || outcome.Cause != Requeued)
	}
	// The next task of a pack has not been in the queue: it waited for this one.
	u.queued = cmp.Or(outcome.Ended, u.queued)
	u.follow(u.next+1, u.restart)
}
