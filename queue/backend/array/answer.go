package array

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
)

// answer is what came of one sbatch.
type answer struct {
	id      slurm.JobID
	refusal *slurm.Error
	// lookedUp says that the controller answered, and did not have the job.
	lookedUp bool
	site     *slurm.Site
	// claimLooks counts how often we have found the claim empty.
	claimLooks int
}

// followUp makes whatever query sbatch's answer calls for. ctx is that sbatch's, and life the call's.
func (b *Backend) followUp(ctx, life context.Context, plan slurm.Plan, token slurm.Token, id slurm.JobID, err error) (a answer) {
	if err == nil {
		return answer{id: id}
	}
	if !errors.As(err, &a.refusal) {
		a.refusal = &slurm.Error{Text: err.Error()}
	}
	switch {
	case a.refusal.MayBeQueued():
		patience := time.Minute
		if ctx.Err() != nil {
			patience = 2 * time.Second
		}
		ctx, cancel := context.WithTimeout(life, patience)
		defer cancel()
		jobs, err := b.Slurm.Find(ctx, plan.Clusters(), token)
		a.lookedUp = err == nil
		if len(jobs) > 0 {
			return answer{id: jobs[0].JobID}
		}
	case a.refusal.Kind == slurm.BadArray || a.refusal.Topic == slurm.AboutTime:
		if site, err := b.Slurm.Site(ctx, cmp.Or(plan.Clusters()...)); err == nil {
			a.site = &site
		}
	}
	return a
}

// errClientDied stands for the answer that an earlier client did not live to hear.
var errClientDied = &slurm.Error{Kind: slurm.Unanswered}

func (b *Backend) resolveDoubts(c *backend.Call) {
	for _, a := range b.arrays {
		if !a.inDoubt {
			continue
		}
		a.inDoubt = false
		plan := c.Plan(a.Request)
		c.Go(func() func() {
			answer := b.followUp(c.Life, c.Life, plan, b.Token.Launch(a.Number), slurm.JobID{}, errClientDied)
			return func() { b.answered(c, a, answer) }
		})
	}
}

// drop stages an array's tasks again. It is known not to run.
func (b *Backend) drop(c *backend.Call, a *array) {
	b.arrays = slices.DeleteFunc(b.arrays, func(other *array) bool { return other == a })
	c.Recall(a.Open())
}

func (b *Backend) answered(c *backend.Call, a *array, answer answer) {
	// No wait proves that a job does not exist, and will not: a busy controller
	// can create it long after sbatch gave up. So we make sure that it would do nothing.
	fenced := answer.refusal != nil && b.Files.Fence(a.Number)
	// Even an sbatch that succeeded may have a twin, if a site's wrapper tried twice.
	switch claimant, cluster := b.Files.Claim(a.Number, answer.id.ID); {
	case claimant == "" && answer.refusal != nil && (fenced || !answer.refusal.MayBeQueued()):
		b.refused(c, a, answer)
		return
	case claimant == "" && answer.refusal == nil && b.Files.Fence(a.Number): // an earlier client gave up on it
		answer.refusal = errClientDied
		b.refused(c, a, answer)
		return
	case claimant == "" && (answer.refusal != nil || answer.claimLooks < mostClaimLooks):
		b.awaitClaim(c, a, answer)
		return
	case claimant != "" && claimant != answer.id.ID:
		a.doom(answer.id.ID)
		answer.id.ID = claimant
		if c.Plan(a.Request).Clusters() != nil {
			answer.id.Cluster = cluster
		}
	}
	s := &b.submits
	s.accepted++
	if s.accepted > 1 {
		s.wave = min(2*s.wave, largestArray)
	}
	s.backoff, s.failingSince, s.notBefore, s.liveAtRefusal = 0, time.Time{}, time.Time{}, 0
	a.id, b.Accepted = answer.id, true
	if a.cancelled {
		a.doom(a.id.ID)
	}
	b.polls.submitted()
	c.Record(journal.Record{Queued: &journal.Queued{
		Time: journal.At(time.Now()), Tasks: a.Tasks(), Launch: a.Number, Job: a.id.ID, Cluster: a.id.Cluster, FirstIndex: a.firstIndex,
	}})
}

const mostClaimLooks = 20

// awaitClaim looks again at a claim that a job is still writing. If it stays
// empty, the disk is full and no job can get past it.
func (b *Backend) awaitClaim(c *backend.Call, a *array, answer answer) {
	answer.claimLooks++
	if answer.claimLooks > mostClaimLooks {
		b.strays = append(b.strays, b.Token.Launch(a.Number))
		b.drop(c, a)
		b.submits.failure = fmt.Errorf("sbatch gave no job id (%w), and the work folder cannot be written; is the disk full?", answer.refusal)
		return
	}
	c.Go(func() func() {
		queue.Sleep(c.Life, 250*time.Millisecond)
		return func() { b.answered(c, a, answer) }
	})
}

// refused handles a submission that is known not to run.
func (b *Backend) refused(c *backend.Call, a *array, answer answer) {
	s, refusal := &b.submits, answer.refusal
	s.accepted = 0
	if refusal.MayBeQueued() || refusal.Kind == slurm.Full {
		b.strays = append(b.strays, b.Token.Launch(a.Number))
	}
	kind := b.mend(c, a, answer)
	b.drop(c, a)
	switch {
	case kind == retryNow, refusal == errClientDied:
	case kind == slurm.Permanent, kind == slurm.NoCluster:
		s.failure = fmt.Errorf("sbatch refused the job: %w", refusal)
	case kind == slurm.Full:
		c.Notice("quota", "Slurm has no room for more jobs ("+refusal.Text+"); submitting in waves as room appears")
		s.liveAtRefusal = b.count(live)
		s.wave = min(max(a.Jobs/2, s.liveAtRefusal/4, 1), a.Jobs)
		if s.liveAtRefusal > 0 || a.Jobs == 1 {
			b.backOff(refusal)
		}
	case !c.Stopping() && b.backOff(refusal):
		c.Notice("submit", fmt.Sprintf("cannot submit just now (%v); trying again for up to %s", refusal, queue.Clock(b.Patience)))
	}
}

// retryNow is the kind of a refusal whose cause has been removed.
const retryNow = slurm.BadArray

// mend removes the cause of a refusal if it can, and returns the kind that is left.
func (b *Backend) mend(c *backend.Call, a *array, answer answer) slurm.Kind {
	refusal := answer.refusal
	switch kind := refusal.Kind; {
	case kind == slurm.BadArray && b.submits.shrinkArrays(a, answer.site):
		return retryNow
	case kind != slurm.Permanent && kind != slurm.BadArray && (kind != slurm.Unrecognised || !answer.lookedUp):
		return kind
	case refusal.Topic == slurm.AboutTime && b.askForLessTime(c, a, answer.site):
		return retryNow
	case a.Retry:
		c.Refuse(a.Open(), a.Request, refusal.Text)
		return retryNow
	}
	return slurm.Permanent
}

// hasSpareTime reports whether an array asks for time that we added, to a pool or to a retry.
func (a *array) hasSpareTime(c *backend.Call) bool {
	return a.IsPool() && a.jobTime > queue.WholeMinutes(a.Request.Time) || c.TimeBefore(a.Launch) < a.Request.Time
}

// askForLessTime gives up such time. The array must be known not to run.
func (b *Backend) askForLessTime(c *backend.Call, a *array, site *slurm.Site) bool {
	switch own := queue.WholeMinutes(a.Request.Time); {
	case !a.hasSpareTime(c):
		return false
	case a.IsPool() && a.jobTime > own:
		b.submits.poolTimeLimit = own
		if site != nil {
			b.submits.poolTimeLimit = max(site.ShorterThan(a.jobTime, c.Plan(a.Request).Flags.Value("partition")), own)
		}
	default:
		c.Notice("time", "the site does not allow --time "+queue.SlurmTime(own)+", so the retry has the time that it had before")
		c.Shrink(a.Launch)
	}
	return true
}

// shrinkArrays lowers our idea of the cluster's limits after it refused an
// array, and reports whether there is anything smaller to try.
func (s *submitter) shrinkArrays(refused *array, config *slurm.Site) bool {
	if refused.firstIndex == nil {
		return false
	}
	size, end := refused.Jobs, *refused.firstIndex+refused.Jobs
	if config != nil && (end > config.MaxArraySize || size > config.MaxArrayTasks) {
		s.indexLimit, s.sizeLimit = config.MaxArraySize, min(config.MaxArrayTasks, largestArray)
	} else { // the site hides its config, or has a limit of its own
		s.indexLimit = min(end/2, s.indexLimit)
	}
	// Leaving index 0 unused keeps the first array's indices equal to its tasks.
	s.sizeLimit = min(s.sizeLimit, s.indexLimit-1)
	if s.sizeLimit < 1 {
		s.indexLimit, s.sizeLimit = 0, 1
	}
	return true
}

// backOff schedules another try, and reports false if patience has run out. It
// does not run out while tasks of ours are live, since those make room as they end.
func (b *Backend) backOff(refusal *slurm.Error) bool {
	s, now := &b.submits, time.Now()
	if s.failingSince.IsZero() || b.count(live) > 0 {
		s.failingSince = now
	}
	deadline := s.failingSince.Add(b.Patience)
	if !now.Before(deadline) && b.count(live) == 0 {
		s.failure = fmt.Errorf("could not submit in %s: %w; --submit-patience sets how long to try", queue.Clock(b.Patience), refusal)
		return false
	}
	s.backoff = min(max(2*s.backoff, time.Second), longestBackoff)
	s.notBefore = now.Add(b.jitter(s.backoff))
	if b.count(live) == 0 {
		s.notBefore = queue.Earliest(s.notBefore, deadline)
	}
	return true
}

// jitter changes a wait by up to a tenth.
func (b *Backend) jitter(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.9 + 0.2*b.Random.Float64()))
}
