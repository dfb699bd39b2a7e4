package batch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"kaldiq/queue"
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

// poller is the state of asking. There is one query at a time, for the whole call.
type poller struct {
	asking   bool
	began    time.Time // of the last query
	ended    time.Time
	spread   float64 // jitter for the next interval
	youngest time.Time
	hurried  time.Time

	nextWiden time.Time
}

func (p *poller) submitted() {
	if p.youngest = time.Now(); p.began.IsZero() {
		p.began, p.ended, p.spread = p.youngest, p.youngest, 1
	}
}

// hurry is for after a cancel, whose effect someone is waiting to see.
func (p *poller) hurry() { p.hurried = time.Now() }

// due returns when to ask next.
func (p *poller) due(c *queue.Call) time.Time {
	interval := c.Job.Poll
	if p.ended.Sub(p.youngest) > youth {
		interval *= easing
	}
	// A controller that answers slowly is busy, and our queries hold its locks.
	took := p.ended.Sub(p.began)
	breather := p.ended.Add(min(3*took, longestBackoff))
	due := latest(p.began.Add(time.Duration(float64(interval)*p.spread)), breather)

	urgency, since := c.Urgency()
	if c.Stopping() && !p.hurried.IsZero() {
		urgency, since = queue.Now, latest(since, p.hurried)
	}
	switch {
	case urgency == queue.Now && p.began.Sub(since) < queue.ConfirmFor:
		// Each wait is as long as all before it, which makes at most eight queries.
		return queue.Earliest(due, latest(since, p.ended).Add(max(firstConfirm, p.began.Sub(since))))
	case urgency != queue.Routine:
		return queue.Earliest(due, latest(latest(p.began.Add(min(c.Job.Poll, time.Second)), breather), since.Add(4*firstConfirm)))
	}
	return due
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// question is what a query needs to know of an array, copied so that it can run on another goroutine.
type question struct {
	array *array
	id    slurm.JobID
	// expected has the indices that have no verdict; -1 stands for a job that is no array.
	expected []int

	records []slurm.Record
	err     error
}

func (b *Backend) poll(c *queue.Call) time.Time {
	p := &b.polls
	if p.asking {
		if time.Since(p.began) >= slowAnswer {
			c.Notice("controller", "Slurm's controller is slow to answer; still waiting, and tasks may finish meanwhile")
			return time.Time{}
		}
		return p.began.Add(slowAnswer)
	}
	if !slices.ContainsFunc(b.arrays, (*array).watched) {
		return time.Time{}
	}
	if due := p.due(c); time.Now().Before(due) {
		return due
	}
	var questions []question
	for _, a := range b.arrays {
		if a.watched() {
			questions = append(questions, a.question())
		}
	}
	who := slurm.Identity{
		Token: b.Token, Name: c.Job.Title(),
		Texts: append(b.Plan.Flags.Words(), c.Job.Dir, c.Job.QueueDir()),
	}
	p.asking, p.began = true, time.Now()
	c.GoIn(&b.busy, func() func() {
		b.ask(questions, who)
		return func() {
			p.asking, p.ended, p.spread = false, time.Now(), float64(b.jitter(time.Second))/float64(time.Second)
			for _, q := range questions {
				b.apply(c, q)
			}
		}
	})
	return time.Time{}
}

func (a *array) watched() bool { return a.Job != "" && slices.ContainsFunc(a.units, live) }

func (a *array) key(unit int) int {
	if index := a.index(unit); index != nil {
		return *index
	}
	return -1
}

func (a *array) question() question {
	q := question{array: a, id: a.id()}
	for i, u := range a.units {
		if live(u) && u.Sighting().Phase != queue.Gone {
			q.expected = append(q.expected, a.key(i))
		}
	}
	return q
}

// ask answers the questions: with scontrol for one job, and with squeue for several.
func (b *Backend) ask(questions []question, who slurm.Identity) {
	byCluster := map[string][]string{}
	for _, q := range questions {
		byCluster[q.id.Cluster] = append(byCluster[q.id.Cluster], q.id.ID)
	}
	listed := map[slurm.JobID][]slurm.Record{}
	var err error
	for _, cluster := range slices.Sorted(maps.Keys(byCluster)) {
		if len(questions) > 1 {
			records, listErr := b.Slurm.List(b.ctx, cluster, byCluster[cluster])
			err = errors.Join(err, listErr)
			for _, record := range records {
				id := slurm.JobID{ID: record.Job, Cluster: cluster}
				listed[id] = append(listed[id], record)
			}
		}
	}
	for i := range questions {
		q := &questions[i]
		q.records, q.err = listed[q.id], err
		found, _ := slurm.ByIndex(q.records)
		missing := slices.ContainsFunc(q.expected, func(index int) bool { return found[index] == nil })
		if err == nil && (missing || len(questions) == 1) {
			who.Awaited = func(index int) bool {
				_, found := slices.BinarySearch(q.expected, index)
				return found
			}
			q.records, q.err = b.Slurm.Show(b.ctx, q.id, who)
			err = q.err
		}
	}
}

// apply tells an array's units what Slurm said of them.
func (b *Backend) apply(c *queue.Call, q question) {
	a := q.array
	for _, u := range a.units {
		u.Asked(b.polls.began)
	}
	if q.err != nil {
		if b.ctx.Err() == nil {
			c.Notice("controller", fmt.Sprintf("cannot reach Slurm's controller (%v); still waiting, and tasks may finish meanwhile", q.err))
		}
		return
	}
	found, partial := slurm.ByIndex(q.records)
	waiting := map[int]*slurm.Record{}
	for i, u := range a.units {
		record, seen := found[a.key(i)], queue.Sighting{Phase: queue.Gone}
		if record != nil {
			seen = record.Sighting()
		}
		switch {
		case u.Done():
			if seen.Phase == queue.Waiting { // requeued after its verdict
				a.doom(a.name(i))
			}
			continue
		case record == nil && partial, u.Sighting().Cause == queue.Stuck:
			continue
		case seen.Phase >= queue.Ending && (record == nil || record.State != "COMPLETED"):
			seen = slurm.Annotate(seen, b.Files.Notes(a.Launch, a.index(i)))
		case seen.Phase == queue.Waiting:
			waiting[i] = record
		}
		seen.Job = a.name(i)
		u.See(seen)
	}
	b.checkOutlook(c, a, waiting)
}

// checkOutlook speaks up about units that wait for more than their turn, and gives up on those that can never start.
func (b *Backend) checkOutlook(c *queue.Call, a *array, waiting map[int]*slurm.Record) {
	var stuck []int
	for _, i := range slices.Sorted(maps.Keys(waiting)) {
		switch reason := waiting[i].Reason; waiting[i].Outlook() {
		case slurm.HeldByPerson:
			c.Notice("held", fmt.Sprintf("job %s is on hold (%s); still waiting, until someone runs scontrol release %[1]s", a.Job, reason))
		case slurm.MayClear:
			c.Notice("blocked", fmt.Sprintf("job %s cannot start for now (%s); still waiting", a.Job, reason))
		case slurm.Never:
			stuck = append(stuck, i)
		default:
		}
	}
	if len(stuck) == 0 {
		a.stuckSince = time.Time{}
		return
	}
	// A reason must last before we act on it: Slurm updates them lazily, and someone may mend the job.
	reason := waiting[stuck[0]].Reason
	a.stuckSince = cmp.Or(a.stuckSince, time.Now())
	if b.StuckAfter == 0 || time.Since(a.stuckSince) < b.StuckAfter {
		then := "still waiting"
		if b.StuckAfter > 0 {
			then = "giving up in " + queue.Clock(b.StuckAfter) + " unless that changes"
		}
		c.Notice("stuck", fmt.Sprintf("job %s cannot start (%s); %s", a.Job, reason, then))
		return
	}
	whole := len(stuck) == a.count(live)
	for _, i := range stuck {
		seen := a.units[i].Sighting()
		seen.Phase, seen.Cause, seen.Detail = queue.Over, queue.Stuck, "Slurm says "+waiting[i].Reason
		a.units[i].See(seen)
		if !whole {
			a.doom(a.name(i))
		}
	}
	if whole {
		a.doom(a.Job)
	}
	if len(stuck) == len(a.units) && !a.units[0].Retry && waiting[0].Restarts == 0 {
		// The tasks that we have not submitted yet ask for the same.
		c.Abandon(queue.Verdict{Cause: queue.Stuck, Message: "Slurm says " + reason + "; given up"})
	}
}
