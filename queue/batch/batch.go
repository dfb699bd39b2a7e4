// Package batch is the backend that runs tasks as sbatch arrays.
package batch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// Controller is Slurm, as slurm.Client speaks to it.
type Controller interface {
	Submit(ctx context.Context, plan slurm.Plan, order slurm.Order, script string) (slurm.JobID, error)
	Show(ctx context.Context, job slurm.JobID, who slurm.Identity) ([]slurm.Record, error)
	List(ctx context.Context, cluster string, ids []string) ([]slurm.Record, error)
	Find(ctx context.Context, clusters []string, token slurm.Token) ([]slurm.Found, error)
	Cancel(ctx context.Context, cluster string, ids ...string) error
	Throttle(ctx context.Context, job slurm.JobID, limit int) error
	Config(ctx context.Context, cluster string) (slurm.Config, error)
}

// Files is the call's work folder, as script.Work keeps it.
type Files interface {
	BatchScript(queue.Submission) (string, error)
	NotesFile(launch int) (before, after string)
	Notes(launch int, index *int) string
	Retire(launch int, index *int)
	Fence(launch int) bool
	Claim(launch int, job string) (claimant, cluster string)
	Watch(wake func())
}

// Options is what a Backend is made from.
type Options struct {
	Slurm Controller
	Files Files
	Plan  slurm.Plan
	Token slurm.Token
	// StuckAfter and Patience are --stuck-after and --submit-patience.
	StuckAfter, Patience time.Duration
	// Random spreads out the queries of calls that started together.
	Random *rand.Rand
}

// Backend implements queue.Backend.
type Backend struct {
	Options
	// Closed keeps the backend from taking tasks, and Elsewhere is how many
	// count against --max-jobs-run without being ours. They let another backend
	// use this one for its overflow.
	Closed    bool
	Elsewhere int

	arrays  []*array
	submits submitter
	polls   poller
	// strays has the tokens of the submissions that we gave up on, but that may have become jobs.
	strays []slurm.Token

	ctx    context.Context
	cancel context.CancelFunc
	busy   sync.WaitGroup
}

// array is one submission. Its id is empty until Slurm has accepted it.
type array struct {
	queue.Submission
	units    []*queue.Unit
	throttle int
	// retired has the indices of the units whose files have been tidied away.
	retired map[int]bool

	stuckSince time.Time
	// doomed holds the ids that are to be cancelled. cancelled says that the call has been stopped.
	doomed     []string
	cancelling bool
	cancelled  bool
}

func (a *array) id() slurm.JobID { return slurm.JobID{ID: a.Job, Cluster: a.Cluster} }

// index returns a unit's array index, or nil if the job is no array.
func (a *array) index(unit int) *int {
	if a.FirstIndex == nil {
		return nil
	}
	return new(*a.FirstIndex + unit)
}

// name is the id by which Slurm knows one unit.
func (a *array) name(unit int) string {
	if index := a.index(unit); index != nil {
		return a.id().Element(*index)
	}
	return a.Job
}

func (a *array) count(which func(*queue.Unit) bool) int {
	n := 0
	for _, u := range a.units {
		if which(u) {
			n++
		}
	}
	return n
}

func live(u *queue.Unit) bool { return !u.Done() }

// New returns a backend.
func New(options Options) *Backend {
	b := &Backend{Options: options, submits: newSubmitter()}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// watchedTasks is how near the end inotify starts to pay. Before that, its ten
// events for each task would cost more than reading the results.
const watchedTasks = 2000

// Advance implements queue.Backend.
func (b *Backend) Advance(c *queue.Call) (time.Time, error) {
	if err := b.submits.failure; err != nil && !c.Stopping() {
		return time.Time{}, err
	}
	if len(b.arrays) > 0 && c.Unfinished() <= watchedTasks {
		b.Files.Watch(c.Wake)
	}
	b.retire()
	b.sendCancels(c)
	return queue.Earliest(b.submit(c), b.poll(c)), nil
}

// retire forgets what has finished, so that a poll's work does not grow with it.
func (b *Backend) retire() {
	b.arrays = slices.DeleteFunc(b.arrays, func(a *array) bool {
		for i, u := range a.units {
			if u.Done() && !a.retired[a.key(i)] {
				a.retired[a.key(i)] = true
				b.Files.Retire(a.Launch, a.index(i))
			}
		}
		return a.Job != "" && !slices.ContainsFunc(a.units, live) && !a.unconfirmed()
	})
}

// unconfirmed reports whether part of the array should be cancelled, and may not have been.
func (a *array) unconfirmed() bool { return len(a.doomed) > 0 }

// doom has part of an array cancelled, with as many tries as it takes.
func (a *array) doom(id string) {
	if id != "" && !slices.Contains(a.doomed, id) {
		a.doomed = append(a.doomed, id)
	}
}

func (b *Backend) sendCancels(c *queue.Call) {
	for _, a := range b.arrays {
		if c.Stopping() && !a.cancelled {
			a.cancelled = true
			a.doom(a.Job)
		}
		if len(a.doomed) == 0 || a.cancelling {
			continue
		}
		a.cancelling = true
		cluster, ids := a.Cluster, slices.Clone(a.doomed)
		c.GoIn(&b.busy, func() func() {
			err := b.Slurm.Cancel(b.ctx, cluster, ids...)
			if err != nil {
				queue.Sleep(b.ctx, time.Second)
			}
			return func() {
				if a.cancelling = false; err == nil {
					a.doomed = a.doomed[len(ids):]
					b.polls.hurry()
				}
			}
		})
	}
}

// Stop implements queue.Backend.
func (b *Backend) Stop(c *queue.Call) {
	b.sendCancels(c)
	// An sbatch that is about to answer is worth the wait: with its id we can cancel.
	if abort := b.submits.abort; abort != nil {
		time.AfterFunc(time.Second, abort)
	}
}

// Waiting returns how many units have been taken and have not begun.
func (b *Backend) Waiting() (units int) {
	for _, a := range b.arrays {
		units += a.count(func(u *queue.Unit) bool { return live(u) && !u.Began() })
	}
	return units
}

// Blocked reports whether a unit waits for what other jobs are using.
func (b *Backend) Blocked() bool {
	return slices.ContainsFunc(b.arrays, func(a *array) bool {
		return slices.ContainsFunc(a.units, func(u *queue.Unit) bool { return live(u) && slurm.LacksRoom(u.Sighting()) })
	})
}

// Occupied returns how many of the call's --max-jobs-run this backend may be using.
func (b *Backend) Occupied() int {
	total := 0
	for _, a := range b.arrays {
		total += min(a.throttle, a.count((*queue.Unit).Occupies))
	}
	return total
}

// Withdraw takes back up to most units that have not started, the last first.
func (b *Backend) Withdraw(c *queue.Call, most int) {
	for _, a := range b.arrays {
		var indices queue.TaskSet
		for i, u := range slices.Backward(a.units) {
			if most > 0 && a.Job != "" && live(u) && !u.Retry && u.Sighting().Phase == queue.Waiting && c.Bar(u) {
				most--
				c.Recall(u)
				indices.Add(queue.Task(a.key(i)))
			}
		}
		if len(indices) > 0 && a.FirstIndex == nil {
			a.doom(a.Job)
		} else if len(indices) > 0 {
			a.doom(a.Job + "_[" + indices.String() + "]")
		}
	}
}

// closePatience bounds the last Slurm commands of a call.
const closePatience = 5 * time.Second

// Close implements queue.Backend.
func (b *Backend) Close() error {
	b.cancel()
	b.busy.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	var failures []error
	for _, a := range b.arrays {
		for i, u := range a.units {
			// Its verdict stands, so a requeue must not run it again.
			if u.Sighting().Phase == queue.Waiting && u.Sighting().Restarts > 0 && a.Job != "" {
				a.doom(a.name(i))
			}
		}
		if a.Job == "" && a.cancelled { // we were stopped, and sbatch never answered
			b.strays = append(b.strays, b.Token.Launch(a.Launch))
		}
		if !a.unconfirmed() {
			continue
		}
		if err := b.Slurm.Cancel(ctx, a.Cluster, a.doomed...); err != nil && a.cancelled {
			failures = append(failures, fmt.Errorf("%w; run scancel %s", err, a.Job))
		}
	}
	if len(b.strays) > 0 {
		b.cancelStrays(ctx)
	}
	return errors.Join(failures...)
}

// cancelStrays cancels the jobs that we gave up on. It may fail quietly: a
// stray is fenced, and will end at once without running a task.
func (b *Backend) cancelStrays(ctx context.Context) {
	jobs, _ := b.Slurm.Find(ctx, b.Plan.Clusters(), b.Token)
	for _, job := range jobs {
		if job.Live && slices.ContainsFunc(b.strays, job.Carries) {
			_ = b.Slurm.Cancel(ctx, job.Cluster, job.ID)
		}
	}
}
