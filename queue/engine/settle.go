package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
)

// This file decides when there is nothing more to wait for.

// How long a verdict waits for more evidence.
const (
	// ConfirmFor is how long a result waits for Slurm to contradict it.
	ConfirmFor = 2 * time.Second
	// A result that ought to exist may be hidden by NFS's caches.
	completedGrace = 20 * time.Second
	goneGrace      = 5 * time.Second
	failedGrace    = time.Second
	// lookAgain is how often to look for a result that ought to exist.
	lookAgain = 250 * time.Millisecond
	// A job that is being killed has KillWait to save, which a site may set to minutes. After
	// this long it is stuck in COMPLETING instead, which can last for ever.
	endingGrace = 15 * time.Minute
)

// ClientDied is why the tasks of a call that nobody carries on are stopped.
const ClientDied = "its client died"

// Patience is what a verdict waits for.
type Patience int

// In falling order.
const (
	Patient Patience = iota
	Prompt           // only for its job to end, and not for a result that may be late
	Forced           // for nothing
)

// Seal asks that each of these runs be revoked or, if it has begun, read. A listing may lag, and that cannot.
type Seal struct {
	Unit *Unit
	Runs []queue.RunID
}

// Tick gives a verdict to every task that can have one.
func (e *Engine) Tick(patience Patience) {
	e.due = time.Time{}
	e.CatchUp()
	urgency, _ := e.Urgency()
	for _, l := range e.launches {
		for _, u := range l.Units {
			e.settleUnit(u, urgency, patience == Forced || patience == Prompt && u.knownStatus().Phase >= queue.Over)
		}
		if l.IsPool() {
			e.settlePool(l, patience == Forced)
		}
	}
	e.launches = slices.DeleteFunc(e.launches, (*Launch).Done)
	for _, d := range e.dropped {
		e.abandon(d.Tasks, d.Verdict)
	}
}

// CatchUp judges the runs that units have left behind: how their jobs end no longer concerns them.
func (e *Engine) CatchUp() {
	for _, l := range e.launches {
		for _, u := range l.Units {
			e.catchUpWith(u)
		}
	}
}

func (e *Engine) catchUpWith(u *Unit) {
	for r := u.current(); r.Began; r = u.current() {
		var later run
		if len(u.runs) > 1 {
			later = u.runs[1]
		}
		switch {
		case later.Task == r.Task && later.Began:
			e.supersede(u, r, true)
		case r.Ended && later.Began && later.Restart == r.Restart, r.Passed && (later.Began || u.Requeued()):
			e.passOn(u, r)
		case e.isCancelled(r.Task) && r.Passed && r.Terminated && !u.Launch.InSlot(): // the order ended it, and its job goes on
			e.passOn(u, r)
		default:
			return
		}
	}
}

func (e *Engine) passOn(u *Unit, r run) {
	status := u.status
	status.Phase = queue.Active
	e.finish(u.Launch, e.outcome(u, r, status))
}

// supersede records a run that a requeue has cut short. If the next has begun, the log is now that one's.
func (e *Engine) supersede(u *Unit, r run, nextBegun bool) {
	status := queue.JobStatus{Phase: queue.Over, Cause: cmp.Or(r.Continued, queue.Requeued), Granted: u.status.Granted}
	o := e.evidence(u, r, status).outcome()
	o.Again = queue.Continuation
	if r.Continued == queue.NoCause {
		o.Again, o.Verdict = queue.Rerun, queue.Verdict{Cause: queue.Requeued, Fact: "requeued by Slurm"}
	}
	o.RunID, o.Queued, o.Advice = r.RunID, u.queued, ""
	o.Next, o.InPlace, o.Superseded = u.Launch.Request, true, nextBegun
	e.judged(o)
}

func (e *Engine) settleUnit(u *Unit, urgency Urgency, force bool) {
	if u.Done() || u.seal == sealing {
		return
	}
	if u.seal == unsealed && !force {
		if due, ready := e.ready(u, urgency); !ready {
			e.due = queue.Earliest(e.due, due)
			return
		}
	}
	// A slot runs nothing more by itself, and nor does a job whose last task is passed.
	// But Slurm's blame for a pool's job may be about a task that we have yet to see.
	r := u.current()
	passed := r.Passed && (!u.Launch.IsPool() || !u.knownStatus().Blames())
	if u.seal == sealed || len(u.tasks) == 0 || len(u.tasks) == 1 && r.Ended && (passed || u.Launch.InSlot()) {
		if !e.awaitsFigures(u) {
			e.conclude(u)
		}
		return
	}
	u.seal = sealing
	seal := Seal{Unit: u}
	last := u.lastRestart()
	if u.Launch.InSlot() {
		last = 0
	}
	for _, task := range u.tasks[:min(len(u.tasks), 2)] {
		seal.Runs = append(seal.Runs, u.Launch.runsOf(task, last)...)
	}
	e.out.Seals = append(e.out.Seals, seal)
}

// awaitsFigures asks what the steps of a unit's run used, before its verdict is written for good.
func (e *Engine) awaitsFigures(u *Unit) bool {
	if r := u.current(); !r.Steps || r.Job == "" || u.measured != nil || e.Stopping() {
		return false
	}
	if !u.measuring {
		u.measuring = true
		e.out.Measures = append(e.out.Measures, u)
	}
	return true
}

// ready reports whether the unit's current task can be judged, and otherwise when that may change.
func (e *Engine) ready(u *Unit, urgency Urgency) (due time.Time, ready bool) {
	status, r, goesOn := u.knownStatus(), u.current(), u.GoesOn()
	switch {
	case len(u.tasks) == 0: // a pool's job, between tasks
		return due, status.Phase >= queue.Over || status.Phase == queue.Ending && e.Stopping()
	case u.Launch.InSlot(): // a slot says when it is over, and has by then read its result
		return due, status.Phase >= queue.Over
	case u.Requeued() && status.Phase < queue.Over && !e.Stopping():
		return due, false
	case u.Requeued():
		r = run{}
	}
	confirmed := r.endSeen.Add(ConfirmFor)
	switch {
	case r.Ended && status.Phase >= queue.Over && (!goesOn || status.Blames()):
		return due, true
	case r.Continued != queue.NoCause && !e.Stopping() && status.Phase < queue.Over:
		return due, false // its requeue is on the way
	case r.Ended && !goesOn && status.Phase == queue.Ending:
		// For a failure the final state is worth a moment: it has the cause, or turns into a requeue.
		return confirmed, r.Clean() && !status.Blames() || !e.now().Before(confirmed)
	case r.Terminated && !e.Stopping() && status.Phase < queue.Ending:
		return due, false // only Slurm can tell a cancel from a requeue
	case r.Ended && !goesOn:
		if urgency == Now || !r.Clean() || e.job.Streaming || e.Stopping() {
			return confirmed, !e.now().Before(confirmed)
		}
		return due, !u.asked.Before(confirmed)
	case status.Phase < queue.Ending:
		return due, false
	}
	if u.missedSince.IsZero() {
		u.missedSince = e.now()
	}
	due = u.missedSince.Add(e.grace(u, status))
	pause := min(max(e.now().Sub(u.missedSince)/10, lookAgain), e.job.Poll)
	return queue.Earliest(due, e.now().Add(pause)), !e.now().Before(due)
}

// grace is how long to look for a result once Slurm says that a unit has ended.
func (e *Engine) grace(u *Unit, status queue.JobStatus) time.Duration {
	r := u.current()
	switch {
	case status.Phase == queue.Ending && (status.Code != 0 || status.Signal != 0):
		return failedGrace
	case status.Phase == queue.Ending && r.Began && !r.Ended:
		return endingGrace
	case e.Stopping(), status.Phase >= queue.Over && (status.Signal != 0 || status.Cause != queue.NoCause && status.Cause != queue.Exited):
		return 0
	case status.Phase == queue.Gone:
		return goneGrace
	case status.Phase == queue.Over && (status.Blames() || r.Ended):
		return failedGrace
	}
	return completedGrace
}

// conclude ends a unit whose runs are all known, and of which no more will begin.
func (e *Engine) conclude(u *Unit) {
	l, status, r := u.Launch, u.knownStatus(), u.current()
	if len(u.runs) > 1 || len(u.runs) == 1 && !r.Began {
		// The job went on, and this task left no whole result. The others have yet to be sealed.
		e.passOn(u, r)
		u.seal = unsealed
		e.due = e.now()
		return
	}
	u.over, l.lastEnded = status.Phase >= queue.Ending || u.seal == sealed || len(u.tasks) == 0, u
	if len(u.tasks) == 0 {
		return
	}
	if r.Began && u.Requeued() && !r.Spent {
		e.supersede(u, r, false)
		r = u.current()
	}
	restRunsOn := u.Began() && l.Pack > 1 && status.Cause != queue.Cancelled && status.Cause != queue.Stuck && !e.Stopping()
	switch {
	case r.Ended && u.GoesOn() && status.Cause != queue.OutOfMemory, r.Passed && l.IsPool() && status.Cause == queue.Exited && status.Signal == 0:
		e.passOn(u, r) // the job died between two tasks, or could not begin the next
	case r.Began || !restRunsOn || !u.judgedAny:
		e.finish(l, e.outcome(u, r, status))
	}
	if restRunsOn {
		e.Recall(u.Tasks())
	}
	for len(u.tasks) > 0 {
		e.finish(l, e.outcome(u, u.current(), status))
	}
}

func (e *Engine) evidence(u *Unit, r run, status queue.JobStatus) Evidence {
	return Evidence{r.Result, status, u.Launch.Request, e.job.Policy}
}

func (e *Engine) outcome(u *Unit, r run, status queue.JobStatus) queue.Outcome {
	if u.measured != nil {
		status.Peak = max(status.Peak, u.measured.peak)
	}
	o := e.evidence(u, r, status).outcome()
	cutShort := (r.Terminated || !r.Ended || o.Cause == queue.Cancelled) && (o.Cause != queue.OutOfMemory || !r.Began)
	switch d := e.dropOf(r.Task); {
	case d != nil && (d.Ends && cutShort || o.Cause == queue.ClientDied):
		o.Verdict = d.Verdict
		if !r.Began {
			o.Fact += " " + queue.NeverStarted
		}
	case o.Cause == queue.ClientDied:
		o.Cause = queue.Requeued
	case o.Cause == queue.TimeLimit && u.Launch.IsPool() && u.judgedAny && r.Limit == queue.NoCause && !r.Warned:
		// Without --time, a task has a right to all of a job's.
		o.Verdict, o.Request.Alone = queue.Verdict{Cause: queue.Requeued, Fact: "its job ran out of time, part of which had gone to other tasks"}, true
	}
	if m := u.measured; m != nil && m.cpu > 0 {
		o.CPU = &m.cpu
	}
	o.RunID, o.Queued = r.RunID, u.queued
	return o
}

// finish records an attempt, with its next one if it gets that.
func (e *Engine) finish(l *Launch, o queue.Outcome) {
	past := e.history[o.Task]
	if e.dropOf(o.Task) == nil {
		o.Next, o.Again = Decide(o, past.Spent, e.job.Policy)
	}
	switch {
	case o.Cause == queue.Requeued && past.Reruns >= MostReruns:
		o.Cause, o.Advice = queue.Lost, fmt.Sprintf("it has been cut short over %d times", MostReruns)
	case o.Again == queue.Continuation:
		o.Advice = ""
	case e.job.Continue > 0 && past.Continuations >= e.job.Continue && isContinued(o.Cause):
		o.Advice = usedUp(e.job.Continue)
	}
	o.Launch = l.Number
	e.judged(o)
}
