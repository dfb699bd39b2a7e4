package call

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/ui"
)

// Run runs a job's tasks. When ctx ends, they are cancelled. With an error,
// the summary still has what became of those that ran.
func (s *Setup) Run(ctx context.Context, job *queue.Job, listener Listener) (summary ui.Summary, err error) {
	summary = ui.Summary{Total: job.Tasks.Len(), Job: job, Describe: listener.Describe}
	if err := s.prepare(ctx, job, listener.Display); err != nil {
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
		left.Tasks = pick(&left, s.Pick, listener, &summary)
	}
	if len(left.Tasks) == 0 && !left.Growing {
		return summary, nil
	}
	before := summary
	err = s.start(ctx, left, listener, &summary)
	if s.Backend == conf.Auto && slurm.KindOf(err) == slurm.NoCluster && !left.Growing {
		if err = s.fallBack(noCluster); err == nil {
			s.announce(listener.Display)
			summary = before
			err = s.start(ctx, left, listener, &summary)
		}
	}
	if err == nil && s.Settle > 0 {
		queue.Sleep(ctx, s.Settle)
	}
	return summary, err
}

// prepare settles where the job runs and keeps its journal, and says what there is to say beforehand.
func (s *Setup) prepare(ctx context.Context, job *queue.Job, display *ui.Display) error {
	job.QueueDir = folder.QueueDir(job)
	submits := func() bool { return s.Backend != conf.Local && s.Backend != conf.Step }
	if submits() && (job.Growing || !installed("scontrol")) { // a stream cannot be read again after a first try
		if err := s.Probe(ctx); err != nil {
			return err
		}
		if submits() && !installed("scontrol") {
			return errors.New("sbatch and scontrol must both be on PATH; load your site's Slurm module, or call kaldiq --backend local")
		}
	}
	if submits() && s.Plan.SignalsOnlySteps() && !strings.Contains(job.Command, "srun") {
		s.Notices = append(s.Notices, fmt.Sprintf("warning: --signal=%s reaches nothing unless the command runs srun; use --warn %s@5m, which reaches the command",
			s.Plan.Flags.Value("signal"), s.Plan.Warning()))
	}
	s.announce(display)
	return nil
}

const noCluster = "sbatch finds no cluster here"

// Probe settles --backend auto without submitting anything. Most calls have no
// need of it, and save the time: their first sbatch gives the same answer.
func (s *Setup) Probe(ctx context.Context) error {
	if s.Backend == conf.Auto && s.Slurm.Unconfigured(ctx) {
		return s.fallBack(noCluster)
	}
	return nil
}

func (s *Setup) announce(display *ui.Display) {
	for _, notice := range s.Notices {
		display.Say(notice)
	}
	s.Notices = nil
}

// start makes a new call.
func (s *Setup) start(ctx context.Context, job queue.Job, listener Listener, summary *ui.Summary) error {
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
func (s *Setup) feed(c *client, more <-chan Batch) {
	variants := map[string]queue.Resources{"[]": c.Job.Request}
	for {
		var batch Batch
		open := false
		select {
		case batch, open = <-more:
		case <-c.Life.Done():
		}
		if !open {
			c.Post(func() { c.Tell(engine.InputEnded{}) })
			return
		}
		added, key := journal.Added{Tasks: batch.Tasks}, fmt.Sprintf("%q", batch.Options)
		if _, known := variants[key]; !known {
			other, err := s.With(batch.Options)
			if err != nil {
				c.Post(func() { c.fail(err) })
				return
			}
			other.Request.Variant = len(variants)
			variants[key], added.Plan, added.Options = other.Request, other.Plan, batch.Options
		}
		added.Request = variants[key]
		c.Post(func() {
			c.add(added)
			c.recorder.summary.Total += added.Tasks.Len()
			added.Plan = added.Plan.WithoutSecrets(s.Slurm.Env)
			c.Record(journal.Record{Added: &added})
		})
	}
}
