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

const (
	// largestArray fits Slurm's default limit. It holds where more is allowed too,
	// because every poll lists all of an array's elements, finished or not.
	largestArray = 1000
	// window is how many units may wait in Slurm's queue; the rest wait here.
	// Slurm's job table is shared by all users, and has 10,000 places by default.
	window         = 2 * largestArray
	longestBackoff = 30 * time.Second
)

// submitter is the state of submitting. There is one sbatch at a time.
type submitter struct {
	// abort ends the sbatch that is under way, if any.
	abort   context.CancelFunc
	failure error

	// The cluster's limits are learnt only when an array is refused, so that small calls do not pay.
	indexLimit, sizeLimit int
	// wave is the most units to submit at once, after a quota has refused more.
	wave int

	notBefore time.Time
	backoff   time.Duration
	// liveAtRefusal is how many units of ours were live when a quota last refused.
	liveAtRefusal int
	failingSince  time.Time
	accepted      int // in a row
}

func newSubmitter() submitter {
	return submitter{indexLimit: largestArray + 1, sizeLimit: largestArray, wave: largestArray}
}

func (b *Backend) liveUnits() int {
	total := 0
	for _, a := range b.arrays {
		total += a.count(live)
	}
	return total
}

// room is how many more units --max-jobs-run lets run.
func (b *Backend) room(c *queue.Call) int {
	if c.Job.MaxRunning == 0 {
		return queue.MaxTasks
	}
	return c.Job.MaxRunning - b.Elsewhere - b.Occupied()
}

// submit starts the next submission if one is due.
func (b *Backend) submit(c *queue.Call) time.Time {
	s := &b.submits
	staged, _ := c.Staged()
	if s.abort != nil || c.Stopping() || b.widen(c) || staged == 0 || b.Closed {
		return time.Time{}
	}
	madeRoom := s.liveAtRefusal > 0 && b.liveUnits() <= max(s.liveAtRefusal-s.wave, 0)
	if time.Now().Before(s.notBefore) && !madeRoom {
		return s.notBefore
	}
	size, room := min(s.sizeLimit, s.wave), b.room(c)
	if room <= 0 || b.Waiting()+min(size, staged) > window {
		return time.Time{}
	}
	a := b.newArray(c.Job, c.Take(size), room)
	script, err := b.Files.BatchScript(a.Submission)
	if err != nil {
		c.Recall(a.units...)
		s.failure = err
		return time.Now()
	}
	b.arrays = append(b.arrays, a)
	b.Files.Watch(c.Wake)
	order := NewOrder(c.Job, a.Submission, a.units[0].Request, a.throttle, b.Token, b.Files)
	ctx, abort := context.WithCancel(b.ctx)
	s.abort = abort
	b.background(c, func() func() {
		defer abort()
		answer := b.try(ctx, order, script)
		return func() {
			s.abort = nil
			b.answered(c, a, answer)
		}
	})
	return time.Time{}
}

func (b *Backend) newArray(job *queue.Job, units []*queue.Unit, room int) *array {
	a := &array{units: units, throttle: min(room, len(units)), retired: map[int]bool{}}
	a.Launch = units[0].Launch
	for _, u := range units {
		for _, task := range u.Tasks {
			a.Tasks.Add(task)
		}
	}
	a.FirstIndex = firstIndex(job, a.Tasks, b.submits.indexLimit)
	return a
}

// firstIndex makes an element's index its task's number where that fits, so
// that squeue's 4127_3 is task 3.
func firstIndex(job *queue.Job, tasks queue.TaskSet, limit int) *int {
	switch units := countUnits(job, tasks); {
	case job.Var == "" || limit == 0:
		return nil
	case len(tasks) == 1 && job.Pack <= 1 && int(tasks[0].Last) < limit:
		return new(int(tasks[0].First))
	case units < limit:
		return new(1)
	}
	return new(0)
}

func countUnits(job *queue.Job, tasks queue.TaskSet) int {
	pack := max(job.Pack, 1)
	return (tasks.Len() + pack - 1) / pack
}

// FirstSubmission returns what a call starts by submitting.
func FirstSubmission(job *queue.Job) queue.Submission {
	tasks, _ := slices.Clone(job.Tasks).Cut(largestArray * max(job.Pack, 1))
	return queue.Submission{Tasks: tasks, Launch: 1, FirstIndex: firstIndex(job, tasks, largestArray+1)}
}

// NewOrder describes a submission to sbatch.
func NewOrder(job *queue.Job, s queue.Submission, request queue.Resources, throttle int, token slurm.Token, files Files) slurm.Order {
	order := slurm.Order{
		Name: job.Name(), Token: token.Launch(s.Launch), Request: request, Throttle: throttle,
		Pack: min(job.Pack, s.Tasks.Len()),
	}
	if s.FirstIndex != nil {
		order.First, order.Count = *s.FirstIndex, countUnits(job, s.Tasks)
	}
	order.OutputBefore, order.OutputAfter = files.NotesFile(s.Launch)
	return order
}

// widen gives an array the places that an earlier one no longer needs, and reports whether it did.
func (b *Backend) widen(c *queue.Call) bool {
	room := b.room(c)
	for _, a := range b.arrays {
		limit := min(a.throttle+room, a.count((*queue.Unit).Occupies))
		if a.Job == "" || limit <= a.throttle {
			continue
		}
		if time.Now().Before(b.polls.nextWiden) {
			return true
		}
		// If this fails the array only runs narrower than it might.
		a.throttle, b.polls.nextWiden = limit, time.Now().Add(c.Job.Poll)
		id := a.id()
		b.background(c, func() func() {
			_ = b.Slurm.Throttle(b.ctx, id, limit)
			return func() {}
		})
		return true
	}
	return false
}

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
	b.background(c, func() func() {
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
