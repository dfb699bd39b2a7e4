package call

import (
	"context"
	"errors"
	"fmt"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/configure"
	"kaldiq/queue/journal"
	"kaldiq/queue/pick"
	"kaldiq/queue/slurm"
	"kaldiq/queue/ui"
)

// starter makes calls as a setup says.
type starter struct{ *configure.Setup }

// Run runs a job's tasks. When ctx ends, they are cancelled. With an error,
// the summary still has what became of those that ran.
func Run(ctx context.Context, setup *configure.Setup, job *queue.Job, listener Listener) (summary ui.Summary, err error) {
	s := starter{setup}
	summary = ui.Summary{Total: job.Tasks.Len(), Job: job, Describe: listener.Describe}
	if err := s.Prepare(ctx, job, listener.Display.Say); err != nil {
		return summary, err
	}
	left := *job
	if s.Detach == queue.On || s.Pick != queue.PickAll {
		// A dead call's tasks may still be writing the logs that --pick is about to trust.
		if left.Tasks, err = s.resume(ctx, job, listener, &summary); err != nil || summary.Stopped > 0 {
			return summary, err
		}
	}
	if s.Pick != queue.PickAll {
		left.Tasks = pickTasks(&left, s.Pick, listener, &summary)
	}
	if len(left.Tasks) == 0 && !left.Growing {
		return summary, nil
	}
	before := summary
	err = s.start(ctx, left, listener, &summary)
	if !left.Growing {
		var locally bool
		if locally, err = s.FallBack(err, listener.Display.Say); locally {
			summary = before
			err = s.start(ctx, left, listener, &summary)
		}
	}
	if err == nil && s.Settle > 0 {
		queue.Sleep(ctx, s.Settle)
	}
	return summary, err
}

// pickTasks returns those that are to run, and counts the others as they ended.
func pickTasks(job *queue.Job, which queue.Pick, listener Listener, summary *ui.Summary) (picked queue.TaskSet) {
	past := pick.Of(job)
	for task := range job.Tasks.All() {
		if o, complete := past.Last(task); complete && !which.Reruns(o.Status()) {
			listener.count(summary, pick.Outcome(task, o.Status()))
		} else {
			picked.Add(task)
		}
	}
	if past.Changed && job.CommandTable == "" {
		listener.Display.Say("warning: the command has changed since some of the tasks that --pick skips were run; --pick all runs them again")
	}
	return picked
}

// start makes a new call.
func (s starter) start(ctx context.Context, job queue.Job, listener Listener, summary *ui.Summary) error {
	c, err := s.register(&job)
	if err != nil {
		return err
	}
	defer c.work.Announce(&job)()
	if err := s.clearRivals(ctx, &job, c.call, listener.Display, nil); err != nil {
		return errors.Join(err, c.discard())
	}
	c.recorder.Listener, c.recorder.summary = listener, summary
	if job.Growing {
		go s.feed(c, listener.More)
	}
	return c.drive(ctx)
}

// Batch is more tasks for a growing call.
type Batch struct {
	Tasks queue.TaskSet
	// Options are for these tasks alone, as if typed after the call's.
	Options []conf.Value
}

// feed gives the call each batch, with a variant of its request for each different set of options.
func (s starter) feed(c *client, more <-chan Batch) {
	variants := map[string]queue.Resources{"[]": c.Job.Request}
	for {
		var batch Batch
		open := false
		select {
		case batch, open = <-more:
		case <-c.Life.Done():
		}
		if !open {
			c.Post(c.EndInput)
			return
		}
		key := fmt.Sprintf("%q", batch.Options)
		added, plan := journal.Added{Tasks: batch.Tasks}, slurm.Plan{}
		if _, known := variants[key]; !known {
			other, err := s.With(batch.Options)
			if err != nil {
				c.Post(func() { c.fail(err) })
				return
			}
			other.Request.Variant = len(variants)
			variants[key], plan = other.Request, other.Plan
			added.Plan, added.Options = journal.StorePlan(plan.WithoutSecrets(s.Slurm.Env)), journal.StoreOptions(batch.Options)
		}
		added.Request = variants[key]
		c.Post(func() {
			if plan.Program != nil {
				c.plans[added.Request.Variant] = plan
			}
			c.recorder.summary.Total += added.Tasks.Len()
			c.Record(journal.Record{Added: &added})
		})
	}
}
