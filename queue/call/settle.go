package call

import (
	"context"
	"errors"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/slurm"
)

// This file gives verdicts for a client that has died: to the tasks that have ended, or by ending them all.

// borrow takes a dead client's call over for a moment, and asks about what it left. It returns nil if the call has ended.
func (s *Stored) borrow(ctx context.Context, cluster *slurm.Client) (*restored, error) {
	r, err := s.takeOver(ctx, true, cluster, nil)
	if errors.Is(err, errEnded) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := r.inquire(ctx); err != nil {
		return nil, r.finish(ctx, err)
	}
	return r, nil
}

// unlessDriven is for work that a live client does by itself.
func unlessDriven(err error) error {
	if errors.As(err, new(drivenBy)) {
		return nil
	}
	return err
}

// Verify gives the verdicts that need no waiting, if the call has no client.
func (s *Stored) Verify(ctx context.Context, cluster *slurm.Client) error {
	r, err := s.borrow(ctx, cluster)
	if r == nil {
		return unlessDriven(err)
	}
	// Once nothing runs, only a call that was meant to outlive its client is left for another.
	if len(r.live()) == 0 && (!r.outlivesClient() || r.work.Stopped()) {
		r.Orphan()
	}
	r.judge(engine.Prompt)
	return r.finish(ctx, nil)
}

func (r *restored) outlivesClient() bool { return r.journal.Detached || r.Job.Detach == queue.On }

// endPatience covers Slurm's usual KillWait, and an epilog.
const endPatience = 2 * time.Minute

// reap cancels what a borrowed call has left, waits until that has ended, and ends the call.
func (r *restored) reap(ctx context.Context, why string) ([]Target, error) {
	r.Orphan()
	r.judge(engine.Prompt)
	cancelled := r.targets()

	r.Mode = backend.Reaping
	r.Stop(why)
	limit := r.Job.OwnGrace() + endPatience
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errors.New("its tasks have not ended in "+queue.Clock(limit)))
	defer cancel()
	r.stopPatience = 2 * limit
	return cancelled, r.finish(ctx, r.run(ctx))
}
