package call

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/slurm"
)

// This file gives verdicts for a client that has died: to the tasks that have ended, or by ending them all.

// VerifyAll settles, as far as Slurm's answers allow, the user's calls among these journals whose clients have died.
func VerifyAll(ctx context.Context, cluster *slurm.Client, paths []string) error {
	return eachAtOnce(len(paths), func(i int) error {
		s, _ := openUnended(paths[i]) // the report warns of a journal that cannot be read
		if s == nil || !s.ours {
			return nil
		}
		if err := s.verify(ctx, cluster); err != nil {
			return fmt.Errorf("cannot verify %s: %w", paths[i], err)
		}
		return nil
	})
}

// eachAtOnce lets calls wait together, for a dead client on another host or for the same answer from Slurm.
func eachAtOnce(n int, do func(i int) error) error {
	failures, places := make([]error, n), make(chan struct{}, 64)
	var all sync.WaitGroup
	for i := range n {
		places <- struct{}{}
		all.Go(func() {
			failures[i] = do(i)
			<-places
		})
	}
	all.Wait()
	return errors.Join(failures...)
}

// borrow takes a dead client's call over for a moment, and asks about what it left. It returns nil if another has the call, or it has ended.
func (s *stored) borrow(ctx context.Context, cluster *slurm.Client) (*restored, error) {
	dead, lives := s.driver(ctx)
	if lives {
		return nil, nil
	}
	r, err := s.takeOver(dead, true, cluster, nil)
	switch {
	case errors.Is(err, folder.ErrOwned):
		return s.borrow(ctx, cluster)
	case errors.Is(err, errEnded):
		return nil, nil
	case err != nil:
		return nil, err
	}
	r.recorder.quiet, r.backend = true, r.slots(noSlots{}, s.work)
	if err := r.inquire(ctx); err != nil {
		return nil, errors.Join(err, r.giveBack())
	}
	return r, nil
}

// giveBack ends a borrowed call if it is done, and otherwise leaves it for the next.
func (r *restored) giveBack() error {
	if err := r.close(); err != nil || !r.Done() {
		return errors.Join(err, r.leave())
	}
	return r.end()
}

func (s *stored) verify(ctx context.Context, cluster *slurm.Client) error {
	r, err := s.borrow(ctx, cluster)
	if r == nil {
		return err
	}
	unrecorded, err := r.unrecordedJobs(ctx)
	if err == nil && len(unrecorded) == 0 { // or else any task may be in one
		r.judgeEnded()
	}
	return errors.Join(err, r.giveBack())
}

// judgeEnded gives the verdicts that need no waiting. Once nothing runs, only a call that was meant to outlive its client is left for another.
func (r *restored) judgeEnded() {
	if len(r.live()) == 0 && (!r.outlivesClient() || r.work.Stopped()) {
		r.Tell(engine.Orphaned{})
	}
	r.judge(engine.Prompt)
}

func (r *restored) outlivesClient() bool { return r.detached || r.Job.Detach == queue.On }

// unrecordedJobs finds those that the first release submitted, and died before it wrote down.
func (r *restored) unrecordedJobs(ctx context.Context) (jobs []Target, err error) {
	if r.from.setup != nil || !r.submitsJobs() {
		return nil, nil
	}
	found, err := r.slurm.Find(ctx, nil, slurm.NewToken(r.call.ID))
	recorded := slices.Collect(maps.Values(r.jobs))
	for _, job := range found {
		if job.Live && !slices.ContainsFunc(recorded, func(id slurm.JobID) bool { return id.ID == job.ID }) {
			jobs = append(jobs, Target{Kind: JobTarget, ID: job.ID})
		}
	}
	return jobs, err
}

// targets names what is live.
func (r *restored) targets() (targets []Target) {
	for _, u := range r.live() {
		_, result := u.Run()
		job := r.jobs[u.Launch.Number]
		target := Target{JobTarget, job.ID, job.Cluster}
		switch {
		case u.Launch.Jobs > 0 && job.ID == "":
			target.ID, _, _ = strings.Cut(u.Status().Job, "_")
		case u.Launch.Jobs > 0:
		case result.Job != "":
			target = Target{Kind: StepTarget, ID: result.Job}
		default:
			target = Target{Kind: ProcessTarget, ID: strconv.Itoa(result.PID)}
		}
		if target.ID != "" && (len(targets) == 0 || targets[len(targets)-1] != target) {
			targets = append(targets, target)
		}
	}
	return targets
}

const clientDied = "its client died"

// endPatience covers Slurm's usual KillWait, and an epilog.
const endPatience = 2 * time.Minute

// reap cancels what a borrowed call has left, waits until that has ended, and ends the call.
func (r *restored) reap(ctx context.Context, why string) ([]Target, error) {
	cancelled, err := r.unrecordedJobs(ctx)
	if err == nil {
		err = cancelJobs(ctx, r.slurm, cancelled)
	}
	if err != nil {
		return nil, errors.Join(err, r.giveBack())
	}
	r.Tell(engine.Orphaned{})
	r.judge(engine.Prompt)
	cancelled = append(cancelled, r.targets()...)

	r.Passive = false
	r.Tell(engine.Stopped{Why: why})
	limit := r.Job.OwnGrace() + endPatience
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errors.New("its tasks have not ended in "+queue.Clock(limit)))
	defer cancel()
	r.stopPatience, r.mopsUp = 2*limit, true
	err = r.run(ctx)
	return cancelled, errors.Join(err, r.giveBack())
}
