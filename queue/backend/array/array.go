// Package array is the backend that runs tasks as sbatch arrays.
package array

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/journal"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

// Controller is Slurm, as slurm.Client speaks to it.
type Controller interface {
	Submit(ctx context.Context, plan slurm.Plan, order slurm.Order, script string) (slurm.JobID, error)
	Poll(ctx context.Context, poll slurm.Poll) slurm.Answer
	Find(ctx context.Context, clusters []string, token slurm.Token) ([]slurm.Found, error)
	Cancel(ctx context.Context, cluster string, ids ...string) error
	Throttle(ctx context.Context, job slurm.JobID, limit int) error
	Site(ctx context.Context, cluster string) (slurm.Site, error)
	Hopeless(ctx context.Context, job slurm.JobID, who slurm.Identity, plan slurm.Plan) (bool, error)
	MostTime(ctx context.Context, job slurm.JobID, who slurm.Identity) time.Duration
}

// Files is the call's work folder, as folder.Work keeps it.
type Files interface {
	Stem(launch int) string
	Permit(launch int, content []byte, isPool bool) error
	Fence(launch int) bool
	Claim(launch int, job string) (claimant, cluster string)
	Revoke(queue.RunID) bool
	CutPool(launch, from int) int
	Notes(launch, index int) string
	Retire(launch, index int)
	Watch(wake func())
}

// Options is what a Backend is made from.
type Options struct {
	Slurm Controller
	Files Files
	// Batch returns a launch's permit as it is stored, and what sbatch gets.
	Batch func(runner.Permit) (stored []byte, script string)
	Token slurm.Token
	// StuckAfter and Patience are --stuck-after and --submit-patience.
	StuckAfter, Patience time.Duration
	// Unattended says that nobody will stay to submit more or to widen a pool, so all is submitted at full width.
	Unattended bool
	// Random spreads out the queries of calls that started together.
	Random *rand.Rand
}

// Backend implements backend.Backend.
type Backend struct {
	Options
	// Closed keeps the backend from taking tasks, and Elsewhere is how many
	// count against --max-jobs-run without being ours. They let another backend
	// use this one for its overflow.
	Closed    bool
	Elsewhere int
	// Accepted says that Slurm has taken a job of ours.
	Accepted bool

	arrays  []*array
	submits submitter
	polls   poller
	// strays has the tokens of the submissions that we gave up on, but that may have become jobs.
	strays []slurm.Token
	// withdrawing has the tasks that an earlier client was taking back.
	withdrawing queue.TaskSet
	stoppedAt   time.Time
}

// array is one submission. Its id is empty until Slurm has accepted it.
type array struct {
	*engine.Launch
	id slurm.JobID
	// firstIndex is nil if the job is no array.
	firstIndex *int
	throttle   int
	// jobTime is each job's limit.
	jobTime time.Duration
	// inDoubt says that an earlier client ran sbatch, and did not write down what came of it.
	inDoubt bool
	// retired has the units whose files have been tidied away, and preempted those that Slurm may yet requeue.
	retired, preempted map[int]bool

	outlook
	pace
	cancels
}

// newArray follows a launch's record, once the engine has.
func (s *submitter) newArray(state *engine.Engine, record *journal.Launch) *array {
	l := state.Launch(record.Launch)
	a := &array{Launch: l, firstIndex: record.FirstIndex, throttle: record.Throttle, retired: map[int]bool{}, preempted: map[int]bool{}}
	a.widest, a.jobTime = l.Jobs, l.Request.Time*time.Duration(min(l.Pack, record.Tasks.Len()))
	if l.IsPool() {
		a.widest, a.jobTime = a.throttle, poolTime(l.Request.Time, s.poolTimeLimit)
	}
	return a
}

func (a *array) index(u *engine.Unit) int {
	if a.firstIndex == nil {
		return slurm.NoIndex
	}
	return *a.firstIndex + u.Index
}

func (a *array) count(which func(*engine.Unit) bool) int { return queue.Count(a.Units, which) }

func (b *Backend) count(which func(*engine.Unit) bool) (units int) {
	for _, a := range b.arrays {
		units += a.count(which)
	}
	return units
}

func live(u *engine.Unit) bool { return !u.Done() }

func unstarted(u *engine.Unit) bool { return !u.Done() && !u.Began() }

// revocable leaves out a job that was requeued: it may have finished tasks of which we have yet to hear.
func revocable(u *engine.Unit) bool { return unstarted(u) && !u.Requeued() }

// New returns a backend.
func New(options Options) *Backend {
	b := &Backend{Options: options, submits: newSubmitter()}
	if options.Unattended {
		b.submits.poolWidth = largestArray
	}
	return b
}

// Restore follows a journal's record, once the engine has.
func (b *Backend) Restore(state *engine.Engine, record journal.Record) {
	switch launch := record.Launch; {
	case launch != nil && launch.Jobs > 0 && state.Launch(launch.Launch) != nil:
		a := b.submits.newArray(state, launch)
		a.inDoubt = true
		b.arrays = append(slices.DeleteFunc(b.arrays, (*array).Done), a)
		b.strays = []slurm.Token{b.Token} // the client may have died before it had cancelled some
		b.polls.youngest = time.Now()
	case record.Withdrawing != nil:
		b.withdrawing = record.Withdrawing.Tasks
	case record.Staged != nil:
		b.withdrawing = nil
	}
	for _, a := range b.arrays {
		if queued := record.Queued; queued != nil && queued.Launch == a.Number {
			a.id, a.inDoubt = slurm.JobID{ID: queued.Job, Cluster: queued.Cluster}, false
		} else if wider := record.Throttle; wider != nil && wider.Launch == a.Number {
			a.throttle = wider.Throttle
		}
	}
}

// Informed implements backend.Backend.
func (b *Backend) Informed() bool {
	return !slices.ContainsFunc(b.arrays, func(a *array) bool { return !a.Done() && (a.id.ID == "" || !a.polled) })
}

// AllAccepted reports whether Slurm has taken every submission so far.
func (b *Backend) AllAccepted() bool {
	return !slices.ContainsFunc(b.arrays, func(a *array) bool { return !a.Done() && a.id.ID == "" })
}

// watchedTasks is how near the end inotify starts to pay. Before that, its ten
// events for each task would cost more than reading the results.
const watchedTasks = 2000

// Advance implements backend.Backend.
func (b *Backend) Advance(c *backend.Call) (time.Time, error) {
	if err := b.submits.failure; err != nil && !c.Stopping() {
		return time.Time{}, err
	}
	if len(b.arrays) > 0 && c.Unfinished() <= watchedTasks && !c.Passive() {
		b.Files.Watch(c.Wake)
	}
	if b.withdrawing != nil {
		b.takeBack(c, b.withdrawing)
		b.withdrawing = nil
	}
	b.resolveDoubts(c)
	b.retire(c)
	if c.Passive() {
		return b.poll(c), b.polls.failure
	}
	return queue.Earliest(b.sendCancels(c), b.submit(c), b.poll(c)), nil
}

// retire forgets what has finished, so that a poll's work does not grow with it.
func (b *Backend) retire(c *backend.Call) {
	b.arrays = slices.DeleteFunc(b.arrays, func(a *array) bool {
		var unwanted []*engine.Unit
		for _, u := range a.Units {
			if live(u) || a.retired[u.Index] || a.id.ID == "" {
				continue
			}
			a.retired[u.Index] = true
			status := u.Status()
			// It was taken back or is not needed, or its verdict stands and a requeue must not run it again.
			if status.Phase == queue.Waiting && (!u.Began() || status.Restarts > 0) || status.Cause == queue.Stuck ||
				status.Phase < queue.Over && (a.preempted[u.Index] || u.Requeued() || c.Stopping() && status.Restarts > 0) {
				unwanted = append(unwanted, u)
			}
			if u.Began() || status.Phase != queue.Waiting {
				b.Files.Retire(a.Number, a.index(u))
			}
		}
		a.doomUnits(unwanted)
		return a.id.ID != "" && a.Done() && len(a.doomed) == 0
	})
}

// Blocked reports whether a unit waits for what other jobs are using.
func (b *Backend) Blocked() bool {
	return b.count(func(u *engine.Unit) bool { return live(u) && u.Status().LacksRoom }) > 0
}

// Occupied returns how many of the call's --max-jobs-run this backend may be using.
func (b *Backend) Occupied() int {
	total := 0
	for _, a := range b.arrays {
		total += min(a.throttle, a.count((*engine.Unit).Occupies))
	}
	return total
}

// makeWayForRetries puts the waiting tasks behind a retry that --max-jobs-run
// leaves no place for. They have to be submitted again, so it is done ever more rarely.
func (b *Backend) makeWayForRetries(c *backend.Call) {
	s := &b.submits
	if b.Closed || !c.Staged().Retry || b.room(c) > 0 || b.count(unstarted) == 0 || time.Since(s.madeWay) < s.wayPause {
		return
	}
	s.madeWay, s.wayPause = time.Now(), max(2*s.wayPause, 10*time.Second)
	tasks := b.tasksOf(func(a *array, u *engine.Unit) bool {
		return a.id.ID != "" && !a.Retry && !a.IsPool() && revocable(u) && u.Status().Phase == queue.Waiting
	})
	if len(tasks) == 0 {
		return
	}
	// Or a later client would take a job that does nothing for one that failed.
	c.Record(journal.Record{Withdrawing: &journal.About{Tasks: tasks}})
	if c.Commit() == nil {
		b.takeBack(c, tasks)
	}
}

// takeBack stages those of the tasks again whose jobs have still not started.
func (b *Backend) takeBack(c *backend.Call, wanted queue.TaskSet) {
	c.Recall(b.tasksOf(func(_ *array, u *engine.Unit) bool {
		run, _ := u.Run()
		return revocable(u) && wanted.Has(run.Task) && b.Files.Revoke(run)
	}))
}

func (b *Backend) tasksOf(which func(*array, *engine.Unit) bool) (tasks queue.TaskSet) {
	for _, a := range b.arrays {
		for _, u := range a.Units {
			if which(a, u) {
				tasks.AddAll(u.Tasks())
			}
		}
	}
	return tasks
}
