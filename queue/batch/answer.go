package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// answer is what came of one sbatch.
type answer struct {
	id      slurm.JobID
	refusal *slurm.Refusal
	// lookedUp says that the controller answered, and did not have the job.
	lookedUp bool
	config   *slurm.Config
	// claimLooks counts how often we have found the claim empty.
	claimLooks int
}

// try runs sbatch, and then whatever query its answer calls for.
func (b *Backend) try(ctx context.Context, order slurm.Order, script string) (a answer) {
	var err error
	if a.id, err = b.Slurm.Submit(ctx, b.Plan, order, script); err == nil {
		return a
	}
	if !errors.As(err, &a.refusal) {
		a.refusal = &slurm.Refusal{Text: err.Error()}
	}
	switch {
	case a.refusal.MayBeQueued():
		patience := time.Minute
		if ctx.Err() != nil {
			patience = 2 * time.Second
		}
		ctx, cancel := context.WithTimeout(b.ctx, patience)
		defer cancel()
		jobs, err := b.Slurm.Find(ctx, b.Plan.Clusters(), order.Token)
		if a.lookedUp = err == nil; len(jobs) > 0 {
			return answer{id: jobs[0].JobID}
		}
	case a.refusal.Kind == slurm.BadArray:
		cluster := cmp.Or(b.Plan.Clusters()...)
		if config, err := b.Slurm.Config(ctx, cluster); err == nil {
			a.config = &config
		}
	}
	return a
}

func (b *Backend) answered(c *queue.Call, a *array, answer answer) {
	// No wait proves that a job does not exist, and will not: a busy controller
	// can create it long after sbatch gave up. So we make sure that it would do nothing.
	fenced := answer.refusal != nil && b.Files.Fence(a.Launch)
	// Even an sbatch that succeeded may have a twin, if a site's wrapper tried twice.
	switch claimant, cluster := b.Files.Claim(a.Launch, answer.id.ID); {
	case claimant == "" && answer.refusal != nil && (fenced || !answer.refusal.MayBeQueued()):
		b.arrays = slices.DeleteFunc(b.arrays, func(other *array) bool { return other == a })
		b.refused(c, a, answer)
		return
	case claimant == "" && (answer.refusal != nil || answer.claimLooks < mostClaimLooks):
		b.awaitClaim(c, a, answer)
		return
	case claimant != "" && claimant != answer.id.ID:
		a.doom(answer.id.ID)
		if answer.id.ID = claimant; b.Plan.Clusters() != nil {
			answer.id.Cluster = cluster
		}
	}
	s := &b.submits
	if s.accepted++; s.accepted > 1 {
		s.wave = min(2*s.wave, largestArray)
	}
	s.backoff, s.failingSince, s.notBefore, s.liveAtRefusal = 0, time.Time{}, time.Time{}, 0
	a.Job, a.Cluster = answer.id.ID, answer.id.Cluster
	if a.cancelled {
		a.doom(a.Job)
	}
	b.polls.submitted()
	c.Queued(a.Submission)
}

const mostClaimLooks = 20

// awaitClaim looks again at a claim that a job is still writing. If it stays
// empty, the disk is full and no job can get past it.
func (b *Backend) awaitClaim(c *queue.Call, a *array, answer answer) {
	if answer.claimLooks++; answer.claimLooks > mostClaimLooks {
		b.arrays = slices.DeleteFunc(b.arrays, func(other *array) bool { return other == a })
		b.strays = append(b.strays, b.Token.Launch(a.Launch))
		c.Recall(a.units...)
		b.submits.failure = fmt.Errorf("sbatch gave no job id (%w), and the work folder cannot be written; is the disk full?", answer.refusal)
		return
	}
	c.GoIn(&b.busy, func() func() {
		queue.Sleep(b.ctx, 250*time.Millisecond)
		return func() { b.answered(c, a, answer) }
	})
}

// refused handles a submission that is known not to run.
func (b *Backend) refused(c *queue.Call, a *array, answer answer) {
	s, refusal := &b.submits, answer.refusal
	s.accepted = 0
	if refusal.MayBeQueued() || refusal.Kind == slurm.Full {
		b.strays = append(b.strays, b.Token.Launch(a.Launch))
	}
	kind := refusal.Kind
	if kind == slurm.Unrecognised && answer.lookedUp || kind == slurm.BadArray && !s.shrinkArrays(a, answer.config) {
		kind = slurm.Permanent
	}
	if kind == slurm.Permanent && a.units[0].Retry {
		c.Refuse(a.units, errors.New(refusal.Text))
		return
	}
	c.Recall(a.units...)
	switch kind {
	case slurm.Permanent, slurm.NoCluster:
		s.failure = fmt.Errorf("sbatch refused the job: %w", refusal)
	case slurm.BadArray:
	case slurm.Full:
		c.Notice("quota", "Slurm has no room for more jobs ("+refusal.Text+"); submitting in waves as room appears")
		s.liveAtRefusal = b.liveUnits()
		s.wave = min(max(len(a.units)/2, s.liveAtRefusal/4, 1), len(a.units))
		if s.liveAtRefusal > 0 || len(a.units) == 1 {
			b.backOff(refusal)
		}
	default:
		if !c.Stopping() && b.backOff(refusal) {
			c.Notice("submit", fmt.Sprintf("cannot submit just now (%v); trying again for up to %s", refusal, queue.Clock(b.Patience)))
		}
	}
}

// shrinkArrays lowers our idea of the cluster's limits after it refused an
// array, and reports whether there is anything smaller to try.
func (s *submitter) shrinkArrays(refused *array, config *slurm.Config) bool {
	if refused.FirstIndex == nil {
		return false
	}
	size, end := len(refused.units), *refused.FirstIndex+len(refused.units)
	if config != nil && (end > config.MaxArraySize || size > config.MaxArrayTasks) {
		s.indexLimit, s.sizeLimit = config.MaxArraySize, min(config.MaxArrayTasks, largestArray)
	} else { // the site hides its config, or has a limit of its own
		s.indexLimit = min(end/2, s.indexLimit)
	}
	// Leaving index 0 unused keeps the first array's indices equal to its tasks.
	if s.sizeLimit = min(s.sizeLimit, s.indexLimit-1); s.sizeLimit < 1 {
		s.indexLimit, s.sizeLimit = 0, 1
	}
	return true
}

// backOff schedules another try, and reports false if patience has run out. It
// does not run out while tasks of ours are live, since those make room as they end.
func (b *Backend) backOff(refusal *slurm.Refusal) bool {
	s, now := &b.submits, time.Now()
	if s.failingSince.IsZero() || b.liveUnits() > 0 {
		s.failingSince = now
	}
	deadline := s.failingSince.Add(b.Patience)
	if !now.Before(deadline) && b.liveUnits() == 0 {
		s.failure = fmt.Errorf("could not submit in %s: %w; --submit-patience sets how long to try", queue.Clock(b.Patience), refusal)
		return false
	}
	s.backoff = min(max(2*s.backoff, time.Second), longestBackoff)
	s.notBefore = now.Add(b.jitter(s.backoff))
	if b.liveUnits() == 0 {
		s.notBefore = queue.Earliest(s.notBefore, deadline)
	}
	return true
}

// jitter changes a wait by up to a tenth.
func (b *Backend) jitter(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.9 + 0.2*b.Random.Float64()))
}
