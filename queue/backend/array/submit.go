package array

import (
	"cmp"
	"context"
	"errors"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/runner"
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
	poolTimeLimit         time.Duration
	// wave is the most units to submit at once, after a quota has refused more.
	wave int
	// poolWidth is how many of a new pool's jobs may run.
	poolWidth int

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
	return submitter{indexLimit: largestArray + 1, sizeLimit: largestArray, wave: largestArray, poolWidth: firstPoolWidth}
}

// room is how many more units --max-jobs-run lets run.
func (b *Backend) room(c *backend.Call) int {
	if c.Job.MaxRunning == 0 {
		return queue.MaxTasks
	}
	return c.Job.MaxRunning - b.Elsewhere - b.Occupied()
}

// submit starts the next submission if one is due.
func (b *Backend) submit(c *backend.Call) time.Time {
	s := &b.submits
	b.makeWayForRetries(c)
	if s.abort != nil || c.Stopping() || b.widen(c) || c.Staged().All == 0 || b.Closed {
		return time.Time{}
	}
	madeRoom := s.liveAtRefusal > 0 && b.count(live) <= max(s.liveAtRefusal-s.wave, 0)
	if time.Now().Before(s.notBefore) && !madeRoom {
		return s.notBefore
	}
	room := b.room(c)
	if room <= 0 || !b.Unattended && b.count(unstarted)+min(s.sizeLimit, s.wave, c.Job.Units(c.Staged().All)) > window {
		return time.Time{}
	}
	record := s.next(c.Engine, c.Job, room, c.Plan(c.Staged().Request).Mails())
	if record.Pack != 1 && record.Tasks.Len() > 1 {
		if warning := backend.SharedJobID(c.Job); warning != "" {
			c.Notice(backend.AboutJobID, warning)
		}
	}
	c.Record(journal.Record{Launch: record})
	a := s.newArray(c.Engine, record)
	b.arrays = append(b.arrays, a)
	permit, script := b.Batch(a.permit())
	if err := cmp.Or(c.Commit(), b.Files.Permit(a.Number, permit, a.IsPool())); err != nil {
		b.drop(c, a)
		if errors.Is(err, folder.ErrAway) {
			s.notBefore = time.Now().Add(c.Job.Poll)
			return s.notBefore
		}
		s.failure = err
		return time.Now()
	}
	plan, order := c.Plan(a.Request), a.order(c.Job, b.Token, b.Files.Stem(a.Number))
	ctx, abort := context.WithCancel(c.Life)
	s.abort = abort
	c.Go(func() func() {
		defer abort()
		id, err := b.Slurm.Submit(ctx, plan, order, script)
		answer := b.followUp(ctx, c.Life, plan, order.Token, id, err)
		return func() {
			s.abort = nil
			b.answered(c, a, answer)
		}
	})
	return time.Time{}
}

// mostMailingJobs is how many packs stand in for a pool: wide enough for long tasks, and few enough for short ones.
const mostMailingJobs = 100

// next returns the launch of the tasks that go first.
func (s *submitter) next(state *engine.Engine, job *queue.Job, room int, mails bool) *journal.Launch {
	staged, jobs, pack := state.Staged(), min(s.sizeLimit, s.wave), job.PackSize()
	switch {
	case staged.Request.Alone:
		pack = 1
	case job.Pack == queue.PackAuto && mails: // Slurm would report the jobs that a pool cancels
		pack = (staged.Alike + mostMailingJobs - 1) / mostMailingJobs
	case job.Pack == queue.PackAuto && staged.Alike > 1:
		// Each job does one task at least, so with as many jobs as tasks no client is needed to finish them.
		pack, room = 0, min(room, s.poolWidth)
	}
	number, tasks := state.Next(cmp.Or(jobs*pack, staged.Alike))
	if job.Signal != "" {
		// A trainer requeues itself by its array and its task's number, or by its job's id. With other indices, that could be the whole array's.
		if pack == 1 && int(tasks[0].Last) < s.indexLimit {
			tasks = tasks[:1]
		} else {
			jobs, tasks = 1, tasks.Lowest(cmp.Or(pack, staged.Alike))
		}
	}
	jobs = min((tasks.Len()+max(pack, 1)-1)/max(pack, 1), jobs)
	launch := &journal.Launch{Launch: number, Tasks: tasks, Jobs: jobs, Pack: pack, Throttle: min(room, jobs)}
	launch.FirstIndex = firstIndex(job, launch, s.indexLimit)
	return launch
}

// firstIndex makes an element's index its task's number where that fits, so
// that squeue's 4127_3 is task 3.
func firstIndex(job *queue.Job, launch *journal.Launch, limit int) *int {
	switch tasks := launch.Tasks; {
	case job.Var == "" || limit == 0:
		return nil
	case len(tasks) == 1 && launch.Pack == 1 && int(tasks[0].Last) < limit:
		return new(int(tasks[0].First))
	case job.Signal != "":
		return nil
	case launch.Jobs < limit:
		return new(1)
	}
	return new(0)
}

func (a *array) permit() runner.Permit {
	permit := runner.Permit{
		Launch: a.Number, Tasks: a.Tasks(), Jobs: a.Jobs, Pack: a.Pack, FirstIndex: a.index(a.Units[0]),
		Threads: a.Request.Threads, GPUs: a.Request.GPUs, Continuations: a.Continuations,
	}
	if a.IsPool() {
		permit.TaskTime, permit.JobTime = queue.WholeMinutes(a.Request.Time), a.jobTime
	}
	return permit
}

func (a *array) order(job *queue.Job, token slurm.Token, stem string) slurm.Order {
	order := slurm.Order{
		Name: job.Name(), Token: token.Launch(a.Number), Request: a.Request, Throttle: a.throttle, Output: stem, Requeue: job.Continue > 0,
	}
	order.Request.Time = a.jobTime
	if a.firstIndex != nil {
		order.First, order.Count = *a.firstIndex, a.Jobs
	}
	return order
}

// FirstOrder returns what a call starts by submitting.
func FirstOrder(job *queue.Job, plan slurm.Plan, token slurm.Token, stem string) slurm.Order {
	s, history := newSubmitter(), journal.NewHistory(job, time.Now())
	record := s.next(history.Engine, job, cmp.Or(job.MaxRunning, queue.MaxTasks), plan.Mails())
	history.Apply(journal.Record{Launch: record})
	return s.newArray(history.Engine, record).order(job, token, stem)
}

// widen gives an array the places that an earlier one no longer needs, or that its pool could use, and reports whether it did.
func (b *Backend) widen(c *backend.Call) bool {
	room := b.room(c)
	for _, a := range b.arrays {
		if a.IsPool() && a.id.ID != "" {
			b.pacePool(c, a, room)
		}
		limit := min(a.throttle+room, a.count((*engine.Unit).Occupies), a.widest)
		if a.id.ID == "" || limit <= a.throttle {
			continue
		}
		if time.Now().Before(b.polls.nextWiden) {
			return true
		}
		// If this fails the array only runs narrower than it might. A later client must not think it narrower than it is.
		a.throttle, b.polls.nextWiden = limit, time.Now().Add(c.Job.Poll)
		c.Record(journal.Record{Throttle: &journal.Throttle{Launch: a.Number, Throttle: limit}})
		if id := a.id; c.Commit() == nil {
			c.Go(func() func() {
				_ = b.Slurm.Throttle(c.Life, id, limit)
				return func() {}
			})
		}
		return true
	}
	return false
}
