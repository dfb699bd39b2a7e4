package array

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

const (
	// Most jobs that fail do so early. After a job's first minute we ask a tenth as often.
	youth  = time.Minute
	easing = 10
	// firstConfirm is about how long Slurm takes to learn that a script has exited.
	firstConfirm = 12 * time.Millisecond
	// slowAnswer is how long a query may take before the user is told.
	slowAnswer = 15 * time.Second
)

// poller is the state of asking. There is one question at a time, for the whole call.
type poller struct {
	asking bool
	sent   time.Time
	// began and ended are of the last query that answered us, which may have been another client's.
	began, ended time.Time
	spread       float64 // jitter for the next interval
	youngest     time.Time
	// hurried is when something was last cancelled, whose effect someone is waiting to see.
	hurried time.Time
	// These are when the budget has a turn for a routine question, and for an urgent one.
	routineAt, urgentAt time.Time
	failure             error

	nextWiden time.Time
}

func (p *poller) submitted() {
	p.youngest = time.Now()
	if p.began.IsZero() {
		p.began, p.ended, p.spread = p.youngest, p.youngest, 1
	}
}

// due returns when to ask next, and what.
func (p *poller) due(c *backend.Call) (due time.Time, poll slurm.Poll) {
	interval := c.Job.Poll
	if p.ended.Sub(p.youngest) > youth {
		interval *= easing
	}
	due = p.began.Add(time.Duration(float64(interval) * p.spread))
	// An answer from before a submission would not have its job.
	poll.After = queue.Latest(queue.Latest(time.Now().Add(-interval), p.began.Add(time.Nanosecond)), p.youngest)
	urgency, since := c.Urgency()
	if c.Stopping() && !p.hurried.IsZero() {
		urgency, since = engine.Now, queue.Latest(since, p.hurried)
	}
	switch {
	case p.began.IsZero() || c.Passive():
		due, poll.Urgent, poll.Many = time.Now(), true, c.Passive()
	case urgency == engine.Now && p.began.Sub(since) < engine.ConfirmFor:
		// Each wait is as long as all before it, which makes at most eight queries.
		due = queue.Earliest(due, queue.Latest(since, p.ended).Add(max(firstConfirm, p.began.Sub(since))))
		poll.After, poll.Urgent = queue.Latest(poll.After, since), true
	case urgency != engine.Routine:
		due = queue.Earliest(due, queue.Latest(p.began.Add(min(c.Job.Poll, time.Second)), since.Add(4*firstConfirm)))
	}
	if poll.Urgent {
		return queue.Latest(due, p.urgentAt), poll
	}
	return queue.Latest(due, p.routineAt), poll
}

func (a *array) watched() bool { return a.id.ID != "" && slices.ContainsFunc(a.Units, live) }

// question is what is to be asked about an array.
func (a *array) question() slurm.Watched {
	job := slurm.Watched{JobID: a.id}
	for _, u := range a.Units {
		if live(u) && u.Status().Phase != queue.Gone {
			job.Indices = append(job.Indices, a.index(u))
		}
	}
	return job
}

func (b *Backend) poll(c *backend.Call) time.Time {
	p := &b.polls
	if p.asking {
		if time.Since(p.sent) >= slowAnswer {
			c.Notice("controller", "Slurm's controller is slow to answer; still waiting, and tasks may finish meanwhile")
			return time.Time{}
		}
		return p.sent.Add(slowAnswer)
	}
	if !slices.ContainsFunc(b.arrays, func(a *array) bool { return a.watched() && (!c.Passive() || !a.polled) }) {
		return time.Time{}
	}
	due, poll := p.due(c)
	if time.Now().Before(due) {
		return due
	}
	asked := slices.DeleteFunc(slices.Clone(b.arrays), func(a *array) bool { return !a.watched() })
	for _, a := range asked {
		poll.Jobs = append(poll.Jobs, a.question())
	}
	poll.Who = slurm.Identity{Token: b.Token, Name: c.Job.Title(), Texts: append(c.Plan(c.Job.Request).Flags.Words(), c.Job.Dir, c.Job.QueueDir)}
	p.asking, p.sent = true, time.Now()
	c.Go(func() func() {
		answer := b.Slurm.Poll(c.Life, poll)
		b.addMostTime(c.Life, poll, answer)
		return func() {
			p.asking, p.routineAt, p.urgentAt = false, answer.RetryAt, time.Time{}
			if poll.Urgent {
				p.urgentAt = answer.RetryAt
			}
			if !answer.RetryAt.IsZero() {
				return
			}
			p.began, p.ended, p.spread = answer.Began, time.Now(), float64(b.jitter(time.Second))/float64(time.Second)
			for i, a := range asked {
				b.apply(c, a, answer.Jobs[i], answer.Began)
				if a.polled && !c.Passive() {
					b.checkOutlook(c, a, poll.Who)
				}
			}
		}
	})
	return time.Time{}
}

// addMostTime finds how much more a job that ran out of time could have.
func (b *Backend) addMostTime(ctx context.Context, poll slurm.Poll, answer slurm.Answer) {
	for i, elements := range answer.Jobs {
		most := time.Duration(-1)
		for _, index := range poll.Jobs[i].Indices {
			if record := elements.ByIndex[index]; record != nil && record.Status().Cause == queue.TimeLimit {
				if most < 0 {
					most = b.Slurm.MostTime(ctx, poll.Jobs[i].JobID, poll.Who)
				}
				record.Granted.MostTime = most
			}
		}
	}
}

// apply tells an array's units what Slurm said of them.
func (b *Backend) apply(c *backend.Call, a *array, answer slurm.Elements, asked time.Time) {
	b.polls.failure = answer.Err
	if answer.Err != nil && c.Life.Err() == nil && !c.Passive() {
		c.Notice("controller", fmt.Sprintf("cannot reach Slurm's controller (%v); still waiting, and tasks may finish meanwhile", answer.Err))
	}
	a.polled = answer.Err == nil
	if a.polled {
		a.waiting = map[*engine.Unit]*slurm.Record{}
	}
	var unwanted []*engine.Unit
	for _, u := range a.Units {
		record, status := answer.ByIndex[a.index(u)], queue.JobStatus{Phase: queue.Gone}
		if record != nil {
			status = record.Status()
		}
		switch {
		case u.Done():
			if status.Phase == queue.Waiting && status.Restarts > 0 { // requeued after its verdict
				unwanted = append(unwanted, u)
			}
			continue
		case record == nil && !answer.Complete, u.Status().Cause == queue.Stuck:
			u.Report(nil, asked)
			continue
		case status.Phase >= queue.Ending && status.Code == runner.NoPermit && !u.Began():
			status.Fault, status.Detail = queue.NoWorkFolder, "the node does not have this folder; is it on storage that the nodes share?"
		case status.Phase >= queue.Ending && (record == nil || record.State != "COMPLETED"):
			status = slurm.Annotate(status, b.Files.Notes(a.Number, a.index(u)))
		case status.Phase == queue.Waiting:
			a.waiting[u] = record
		}
		if record != nil && record.Preempted {
			a.preempted[u.Index] = true
		}
		status.Job = a.id.Element(a.index(u))
		u.Report(&status, asked)
	}
	a.doomUnits(unwanted)
}

// ReportFromFiles tells the engine which jobs have ended by their results, or by what Slurm wrote to their output.
// It is for when Slurm is not to be asked.
func (b *Backend) ReportFromFiles(c *backend.Call) {
	for _, a := range b.arrays {
		for _, u := range a.Units {
			if u.Done() || !u.Began() {
				continue
			}
			id, result := u.Run()
			notes := b.Files.Notes(a.Number, a.index(u))
			status := slurm.Annotate(queue.JobStatus{Phase: queue.Over, Restarts: id.Restart, Job: a.id.Element(a.index(u))}, notes)
			killed := status.Cause == queue.TimeLimit || status.Cause == queue.OutOfMemory || status.Cause == queue.Cancelled && !strings.Contains(notes, "REQUEUE")
			if result.Continued == queue.NoCause && (killed || result.Ended && !result.Terminated && !u.GoesOn()) {
				c.Report(u, status)
			}
		}
	}
}
