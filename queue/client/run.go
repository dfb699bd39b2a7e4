// Package client makes one call from start to end. It ties a Job to its
// backend, its journal and its logs, and tells the user how it goes.
package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/batch"
	"kaldiq/queue/journal"
	"kaldiq/queue/local"
	"kaldiq/queue/script"
	"kaldiq/queue/slurm"
	"kaldiq/queue/step"
)

// Listener is whoever a call reports to.
type Listener struct {
	Display *Display
	// Describe names a task in a message. If nil, its number does.
	Describe func(queue.Task) string
	// Finished, if set, is told of each task that has succeeded, or failed by itself for good.
	Finished func(queue.Outcome)
}

// Run runs a job's tasks. When ctx ends, they are cancelled. With an error,
// the summary still has what became of those that ran.
func (s *Setup) Run(ctx context.Context, job *queue.Job, listener Listener) (Summary, error) {
	s.announce(listener.Display)
	summary := Summary{Total: job.Tasks.Len(), job: job, listener: listener}
	if s.Backend != conf.Local && s.Backend != conf.Step && !installed("scontrol") {
		if err := s.Probe(ctx); err != nil {
			return summary, err
		}
		if s.announce(listener.Display); s.Backend != conf.Local {
			return summary, errors.New("sbatch and scontrol must both be on PATH; load your site's Slurm module, or call kaldiq --backend local")
		}
	}
	avoidForeignQueueDir(job)
	picked := *job
	if s.Pick != queue.PickAll {
		// A dead call's tasks may still be writing the logs that we are about to trust.
		if err := s.ClearRivals(ctx, job, listener.Display); err != nil {
			return summary, err
		}
		picked.Tasks = summary.pick(s.Pick)
	}
	if len(picked.Tasks) == 0 {
		return summary, nil
	}
	before := summary
	before.First = slices.Clone(summary.First)
	err := s.call(ctx, picked, &summary)
	if s.Backend == conf.Auto && slurm.IsNoCluster(err) {
		if err = s.fallBack(noCluster); err == nil {
			s.announce(listener.Display)
			summary = before
			err = s.call(ctx, picked, &summary)
		}
	}
	if err == nil && s.Settle > 0 {
		queue.Sleep(ctx, s.Settle)
	}
	return summary, err
}

const noCluster = "sbatch finds no cluster here"

// Probe settles --backend auto without submitting anything. Run has no need of
// it, and saves the time: its first sbatch gives the same answer.
func (s *Setup) Probe(ctx context.Context) error {
	if s.Backend == conf.Auto && slurm.Unconfigured(ctx) {
		return s.fallBack(noCluster)
	}
	return nil
}

func (s *Setup) announce(display *Display) {
	for _, notice := range s.Notices {
		display.Say(notice)
	}
	s.Notices = nil
}

// Kind names the backend as the journal does.
func (s *Setup) Kind() journal.Backend {
	switch {
	case s.Backend == conf.Local:
		return journal.OnLocal
	case s.Backend == conf.Step:
		return journal.OnStep
	case s.Hold > 0:
		return journal.OnHold
	}
	return journal.OnSlurm
}

func (s *Setup) call(ctx context.Context, job queue.Job, summary *Summary) error {
	if s.Backend == conf.Local {
		job.Pack = 1 // there is no job to save, and a pack would leave CPUs idle
	}
	display := summary.listener.Display
	place, err := register(&job, s.Kind())
	if err != nil {
		return err
	}
	if err := s.clearRivals(ctx, &job, &place.call, display); err != nil {
		return errors.Join(err, place.discard())
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go place.pulse.beat(ctx, func() { cancel(ErrCancelled) })

	recorder := &recorder{job: &job, journal: place.journal, summary: summary, logs: script.Listing{}}
	display.begin(s.Progress)
	err = queue.Run(ctx, &job, s.newBackend(place, recorder), place.work, recorder)
	display.end()
	switch {
	case errors.Is(err, queue.ErrLeftRunning):
		// The next call that writes these logs will find the folder, and cancel what is left.
		return errors.Join(err, place.journal.Close(), place.pulse.close())
	case !recorder.used && (err != nil || ctx.Err() != nil):
		// No log was touched, so the reports should go on showing the call that wrote them.
		return errors.Join(err, place.discard())
	}
	place.journal.End(time.Now())
	if failed := place.close(); failed != nil {
		display.Say(failed.Error() + "; the verdict stands, but kaldiq's reports may lack this call")
	}
	return err
}

func (s *Setup) newBackend(place *place, recorder *recorder) queue.Backend {
	if s.Backend == conf.Local {
		return local.New(place.work)
	}
	token := slurm.NewToken(place.call.ID)
	steps := step.Options{Work: place.work, Plan: s.Plan, Token: token}
	if s.Backend == conf.Step {
		return step.NewInside(steps, s.SubmitPatience)
	}
	arrays := batch.New(batch.Options{
		Slurm: slurm.Client{}, Files: place.work, Plan: s.Plan, Token: token,
		StuckAfter: s.StuckAfter, Patience: s.SubmitPatience, Random: rand.New(rand.NewPCG(rand.Uint64(), 0)),
	})
	if s.Hold == 0 {
		return arrays
	}
	return step.NewHeld(steps, s.holdPolicy(), arrays, recorder.held)
}

func (s *Setup) holdPolicy() step.HoldPolicy {
	return step.HoldPolicy{Idle: s.Hold, CPUs: s.HoldCPUs, Open: s.HoldTime}
}

// pick returns the tasks that are to run, and counts the others as their logs say.
func (s *Summary) pick(pick queue.Pick) (picked queue.TaskSet) {
	logs := script.Listing{}
	for task := range s.job.Tasks.All() {
		status, complete := 0, false
		if log := s.job.Path(s.job.LogOf(task)); logs.Has(log) {
			status, complete = script.EarlierStatus(log)
		}
		if !complete || pick.Reruns(status) {
			picked.Add(task)
			continue
		}
		outcome := queue.Outcome{Task: task}
		if status != 0 {
			outcome.Verdict = queue.Verdict{Cause: queue.Exited, Code: status, Message: "failed in an earlier call; --pick failed runs it again"}
		}
		s.add(outcome)
	}
	return picked
}
