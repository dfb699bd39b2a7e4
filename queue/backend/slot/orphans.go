package slot

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/process"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

// Undertaker is the Orphans of real slots.
type Undertaker struct {
	Work  *folder.Work
	Slurm *slurm.Client
	Grace time.Duration

	mu    sync.Mutex
	steps map[string]stepList // by job
}

type stepList struct {
	ids   []string
	asked time.Time
}

// A runner looks each second whether it should end its task.
const noticeWithin = 2 * time.Second

// Await implements Orphans.
func (u *Undertaker) Await(ctx context.Context, id queue.RunID, known queue.JobStatus, end bool) (queue.JobStatus, error) {
	result := u.Work.Read(id, true)
	if result.Final() {
		return known, nil
	}
	if job, _, isStep := strings.Cut(result.Job, "."); isStep {
		return u.awaitStep(ctx, id, job, result.Job, known, end)
	}
	if host, _ := os.Hostname(); result.Node != host && result.Node != "" {
		return known, nil // it took longer than its grace to be sure that its client had died
	}
	// Its runner ends it, unless that has been killed together with its guard.
	marker := runner.Marker(u.Work, id)
	strays := func() []process.Member {
		return process.Marked(func(env []string) bool { return slices.Contains(env, marker) })
	}
	for began := time.Now(); process.Runs(result.PID, filepath.Base(u.Work.Dir)) || len(strays()) > 0; {
		if !end {
			return queue.JobStatus{Phase: queue.Active}, nil
		} else if time.Since(began) > u.Grace+noticeWithin {
			process.Kill(strays)
			break
		}
		if !queue.Sleep(ctx, 50*time.Millisecond) {
			return known, context.Cause(ctx)
		}
	}
	return known, nil
}

func (u *Undertaker) awaitStep(ctx context.Context, id queue.RunID, job, step string, known queue.JobStatus, end bool) (queue.JobStatus, error) {
	if end {
		u.Work.AskToStop(id)
	}
	began, cancelled := time.Now(), false
	// On a node that is down, a step is gone to Slurm while it may still compute. Slurm's own requeue waits this long.
	var outOfSightUntil time.Time
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		if u.Work.Read(id, true).Final() {
			return known, nil
		}
		alive, err := true, error(nil)
		if outOfSightUntil.IsZero() {
			alive, err = u.stepLives(ctx, job, step)
		}
		switch {
		case !outOfSightUntil.IsZero() && time.Now().After(outOfSightUntil):
			return known, nil
		case err != nil && (!end || !slurm.Unreachable(err)):
			return known, err
		case err == nil && !alive:
			allocation, _ := u.Slurm.Allocation(ctx, job) // without it, we go by what the slot said
			if allocation.Status().Cause != queue.NodeFailure && !known.NodeLost {
				return known, nil
			}
			site, _ := u.Slurm.Site(ctx, "")
			outOfSightUntil = began.Add(max(site.RequeueDelay, u.Grace+noticeWithin))
		case err == nil && end && !cancelled && outOfSightUntil.IsZero() && known.Cause != queue.Cancelled && time.Since(began) > u.Grace+noticeWithin:
			cancelled = u.Slurm.KillStep(ctx, step) == nil
		}
		if !end && time.Since(began) > noticeWithin { // a slot needs a moment to confirm its last result
			return queue.JobStatus{Phase: queue.Active}, nil
		}
		if !queue.Sleep(ctx, pause) {
			return known, context.Cause(ctx)
		}
	}
}

// stepLives asks once a second at most, for all of a job's steps together.
func (u *Undertaker) stepLives(ctx context.Context, job, step string) (bool, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.steps[job].asked) > 1200*time.Millisecond {
		ids, err := u.Slurm.Steps(ctx, job)
		if err != nil {
			return true, err
		}
		if u.steps == nil {
			u.steps = map[string]stepList{}
		}
		u.steps[job] = stepList{ids, time.Now()}
	}
	return slices.Contains(u.steps[job].ids, step), nil
}
