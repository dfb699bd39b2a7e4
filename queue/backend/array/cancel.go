package array

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/slurm"
)

// cancels is what of an array is to be cancelled, with as many tries as it takes.
type cancels struct {
	doomed     []string
	cancelling bool
	// warned says that the call has been stopped and the elements that wait cancelled, and cancelled that all are.
	warned, cancelled bool
}

func (a *array) doom(id string) {
	if id != "" && !slices.Contains(a.doomed, id) {
		a.doomed = append(a.doomed, id)
	}
}

func (a *array) doomUnits(units []*engine.Unit) {
	var indices queue.TaskSet
	for _, u := range units {
		indices.Add(queue.Task(a.index(u)))
	}
	switch {
	case len(units) == 0 || a.id.ID == "" || a.cancelled:
	case len(units) == len(a.Units):
		a.doom(a.id.ID)
	default:
		a.doom(a.id.ID + "_[" + indices.String() + "]")
	}
}

// stop cancels an array. With --grace, a runner ends its own task: scancel would allow only KillWait.
func (a *array) stop(graceIsOver bool) {
	switch {
	case a.cancelled:
	case graceIsOver || !slices.ContainsFunc(a.Units, func(u *engine.Unit) bool { return live(u) && u.Began() }):
		a.doom(a.id.ID)
		a.cancelled = true
	case !a.warned:
		a.warned = true
		a.doomUnits(slices.DeleteFunc(slices.Clone(a.Units), func(u *engine.Unit) bool {
			_, running := u.Running()
			return running
		}))
	}
}

func (b *Backend) sendCancels(c *backend.Call) (next time.Time) {
	if c.Stopping() && b.stoppedAt.IsZero() {
		b.stoppedAt = time.Now()
		// An sbatch that is about to answer is worth the wait: with its id we can cancel.
		if abort := b.submits.abort; abort != nil {
			time.AfterFunc(time.Second, abort)
		}
	}
	if due := b.stoppedAt.Add(c.Job.Grace + 2*time.Second); c.Stopping() && c.Job.Grace > 0 && time.Now().Before(due) {
		next = due
	}
	for _, a := range b.arrays {
		if c.Stopping() {
			a.stop(next.IsZero())
		}
		// What we cancel must have been written down first, or a later client would blame someone else.
		if len(a.doomed) == 0 || a.cancelling || c.Commit() != nil && !c.Stopping() {
			continue
		}
		a.cancelling = true
		cluster, ids := a.id.Cluster, slices.Clone(a.doomed)
		c.Go(func() func() {
			err := b.Slurm.Cancel(c.Life, cluster, ids...)
			if err != nil {
				queue.Sleep(c.Life, time.Second)
			}
			return func() {
				a.cancelling = false
				if err == nil {
					a.doomed = a.doomed[len(ids):]
					b.polls.hurried = time.Now()
				}
			}
		})
	}
	return next
}

// closePatience bounds the last Slurm commands of a call.
const closePatience = 5 * time.Second

// Close implements backend.Backend.
func (b *Backend) Close(c *backend.Call) error {
	c.Wait()
	if c.Passive() && !c.Done() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	var failures []error
	b.retire(c)
	for _, a := range b.arrays {
		if c.Stopping() && slices.ContainsFunc(a.Units, func(u *engine.Unit) bool { return u.Status().Phase < queue.Ending }) {
			a.stop(true)
		}
		if a.id.ID == "" && a.Done() { // we were stopped, and sbatch never answered
			b.strays = append(b.strays, b.Token.Launch(a.Number))
		}
		if a.IsPool() && !a.Done() && a.id.ID != "" && !c.Stopping() && b.room(c) > 0 { // nobody will be there to widen it
			_ = b.Slurm.Throttle(ctx, a.id, min(a.throttle+b.room(c), a.Jobs))
		}
		if len(a.doomed) == 0 {
			continue
		}
		if err := b.Slurm.Cancel(ctx, a.id.Cluster, a.doomed...); err != nil && a.cancelled {
			failures = append(failures, fmt.Errorf("%w; run scancel %s", err, a.id.ID))
		}
	}
	if len(b.strays) > 0 && c.Done() {
		b.cancelStrays(ctx, c)
	}
	return errors.Join(failures...)
}

// cancelStrays cancels the jobs that we gave up on. It may fail quietly: a
// stray has no permit, and will end at once without running a task.
func (b *Backend) cancelStrays(ctx context.Context, c *backend.Call) {
	jobs, _ := b.Slurm.Find(ctx, c.Plan(c.Job.Request).Clusters(), b.Token)
	for _, job := range jobs {
		if slices.ContainsFunc(b.strays, func(token slurm.Token) bool {
			return job.Carries(token) && (job.Pending || job.Live && token != b.Token)
		}) {
			_ = b.Slurm.Cancel(ctx, job.Cluster, job.ID)
		}
	}
}
