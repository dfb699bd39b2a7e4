package batch

import (
	"context"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

const (
	// largestArray fits Slurm's default limit. It holds where more is allowed too,
	// because every poll lists all of an array's elements, finished or not.
	largestArray = 1000
	// window is how many units may wait in Slurm's queue; the rest wait here.
	// Slurm's job table is shared by all users, and has 10,000 places by default.
	window         = 2 * largestArray
	longestBackoff = 30 * time.Second
)

// submitter is the state of submitting. There is one sbatch at a time.
type submitter struct {
	// abort ends the sbatch that is under way, if any.
	abort   context.CancelFunc
	failure error

	// The cluster's limits are learnt only when an array is refused, so that small calls do not pay.
	indexLimit, sizeLimit int
	// wave is the most units to submit at once, after a quota has refused more.
	wave int

	notBefore time.Time
	backoff   time.Duration
	// liveAtRefusal is how many units of ours were live when a quota last refused.
	liveAtRefusal int
	failingSince  time.Time
	accepted      int // in a row

	madeWay  time.Time
	wayPause time.Duration
}

func newSubmitter() submitter {
	return submitter{indexLimit: largestArray + 1, sizeLimit: largestArray, wave: largestArray}
}

func (b *Backend) liveUnits() int {
	total := 0
	for _, a := range b.arrays {
		total += a.count(live)
	}
	return total
}

// room is how many more units --max-jobs-run lets run.
func (b *Backend) room(c *queue.Call) int {
	if c.Job.MaxRunning == 0 {
		return queue.MaxTasks
	}
	return c.Job.MaxRunning - b.Elsewhere - b.Occupied()
}

// makeWayForRetries puts the waiting tasks behind a retry that --max-jobs-run
// leaves no place for. They have to be submitted again, so it is done ever more rarely.
func (b *Backend) makeWayForRetries(c *queue.Call) {
	s := &b.submits
	if b.Closed || !c.RetryWaits() || b.room(c) > 0 || b.Waiting() == 0 || time.Since(s.madeWay) < s.wayPause {
		return
	}
	s.madeWay, s.wayPause = time.Now(), max(2*s.wayPause, 10*time.Second)
	b.Withdraw(c, queue.MaxTasks)
}

// submit starts the next submission if one is due.
func (b *Backend) submit(c *queue.Call) time.Time {
	s := &b.submits
	b.makeWayForRetries(c)
	staged, _ := c.Staged()
	if s.abort != nil || c.Stopping() || b.widen(c) || staged == 0 || b.Closed {
		return time.Time{}
	}
	madeRoom := s.liveAtRefusal > 0 && b.liveUnits() <= max(s.liveAtRefusal-s.wave, 0)
	if time.Now().Before(s.notBefore) && !madeRoom {
		return s.notBefore
	}
	size, room := min(s.sizeLimit, s.wave), b.room(c)
	if room <= 0 || b.Waiting()+min(size, staged) > window {
		return time.Time{}
	}
	a := b.newArray(c.Job, c.Take(size), room)
	script, err := b.Files.BatchScript(a.Submission)
	if err != nil {
		c.Recall(a.units...)
		s.failure = err
		return time.Now()
	}
	b.arrays = append(b.arrays, a)
	order := NewOrder(c.Job, a.Submission, a.units[0].Request, a.throttle, b.Token, b.Files)
	ctx, abort := context.WithCancel(b.ctx)
	s.abort = abort
	c.GoIn(&b.busy, func() func() {
		defer abort()
		answer := b.try(ctx, order, script)
		return func() {
			s.abort = nil
			b.answered(c, a, answer)
		}
	})
	return time.Time{}
}

func (b *Backend) newArray(job *queue.Job, units []*queue.Unit, room int) *array {
	a := &array{units: units, throttle: min(room, len(units)), retired: map[int]bool{}}
	a.Launch = units[0].Launch
	for _, u := range units {
		for _, task := range u.Tasks {
			a.Tasks.Add(task)
		}
	}
	a.FirstIndex = firstIndex(job, a.Tasks, b.submits.indexLimit)
	return a
}

// firstIndex makes an element's index its task's number where that fits, so
// that squeue's 4127_3 is task 3.
func firstIndex(job *queue.Job, tasks queue.TaskSet, limit int) *int {
	switch units := job.Units(tasks.Len()); {
	case job.Var == "" || limit == 0:
		return nil
	case len(tasks) == 1 && job.Pack <= 1 && int(tasks[0].Last) < limit:
		return new(int(tasks[0].First))
	case units < limit:
		return new(1)
	}
	return new(0)
}

// FirstSubmission returns what a call starts by submitting.
func FirstSubmission(job *queue.Job) queue.Submission {
	tasks, _ := slices.Clone(job.Tasks).Cut(largestArray * job.PackSize())
	return queue.Submission{Tasks: tasks, Launch: 1, FirstIndex: firstIndex(job, tasks, largestArray+1)}
}

// NewOrder describes a submission to sbatch.
func NewOrder(job *queue.Job, s queue.Submission, request queue.Resources, throttle int, token slurm.Token, files Files) slurm.Order {
	order := slurm.Order{
		Name: job.Name(), Token: token.Launch(s.Launch), Request: request, Throttle: throttle,
		Pack: min(job.Pack, s.Tasks.Len()),
	}
	if s.FirstIndex != nil {
		order.First, order.Count = *s.FirstIndex, job.Units(s.Tasks.Len())
	}
	order.OutputBefore, order.OutputAfter = files.NotesFile(s.Launch)
	return order
}

// widen gives an array the places that an earlier one no longer needs, and reports whether it did.
func (b *Backend) widen(c *queue.Call) bool {
	room := b.room(c)
	for _, a := range b.arrays {
		limit := min(a.throttle+room, a.count((*queue.Unit).Occupies))
		if a.Job == "" || limit <= a.throttle {
			continue
		}
		if time.Now().Before(b.polls.nextWiden) {
			return true
		}
		// If this fails the array only runs narrower than it might.
		a.throttle, b.polls.nextWiden = limit, time.Now().Add(c.Job.Poll)
		id := a.id()
		c.GoIn(&b.busy, func() func() {
			_ = b.Slurm.Throttle(b.ctx, id, limit)
			return func() {}
		})
		return true
	}
	return false
}
