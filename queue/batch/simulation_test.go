package batch

import (
	"context"
	"errors"
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

var seeds = flag.Int("seeds", 3000, "how many calls to simulate")

// witness is a queue.Observer that keeps each task's outcomes.
type witness map[queue.Task][]queue.Outcome

func (w witness) Ended(o queue.Outcome, _ queue.Resources) { w[o.Task] = append(w[o.Task], o) }
func (witness) Queued(queue.Submission)                    {}
func (witness) Running(queue.Task)                         {}
func (witness) Recalled(queue.TaskSet)                     {}
func (witness) Notice(string)                              {}
func (witness) Idle(queue.Progress)                        {}

func newCluster(ctx context.Context, seed uint64, job *queue.Job, files *disk) *cluster {
	c := &cluster{
		ctx: ctx, seed: seed, disk: files, pack: max(job.Pack, 1), maxArraySize: 1001, purgeAfter: 5 * time.Minute,
		truth: map[queue.Task]*truth{},
	}
	for task := range job.Tasks.All() {
		c.truth[task] = &truth{}
	}
	return c
}

// call runs the real loop and backend against the cluster.
func (c *cluster) call(ctx context.Context, job *queue.Job) (witness, error) {
	seen := witness{}
	err := queue.Run(ctx, job, New(Options{
		Slurm: c, Files: c.disk, Token: slurm.NewToken("t"), StuckAfter: 2 * time.Minute, Patience: time.Hour,
		Random: rand.New(rand.NewPCG(1, 1)),
	}), c.disk, seen)
	return seen, err
}

// TestSimulation checks, under random faults, that there is never a false
// success, a false failure, a hang, a task run twice or a job left behind.
func TestSimulation(t *testing.T) {
	causes := map[queue.Cause]bool{}
	for seed := range uint64(*seeds) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, outcomes := range simulate(t, seed) {
					causes[outcomes[0].Cause] = true
				}
			})
		})
	}
	// Or the faults have stopped happening, and the checks prove nothing.
	if len(causes) < 11 && flag.Lookup("test.run").Value.String() == "" {
		t.Errorf("the only causes seen were %v", causes)
	}
}

func simulate(t *testing.T, seed uint64) witness {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	job := &queue.Job{Var: "JOB", Log: "x.JOB.log", Tasks: queue.Range(1, queue.Task(1+d.IntN(9))), Streaming: d.IntN(4) == 0, Policy: queue.Policy{
		Poll: time.Second, Pack: oneOf(d, 1, 1, 3), Retries: oneOf(d, 0, 0, 2), MaxRunning: oneOf(d, 0, 0, 2), FailFast: d.IntN(8) == 0,
	}}
	world, end := context.WithCancel(t.Context())
	c := newCluster(world, seed, job, newDisk(oneOf(d, 0, 3*time.Second, time.Minute), d.IntN(2) == 0))
	defer c.threads.Wait()
	defer end()
	c.trouble, c.maxArraySize, c.purgeAfter = oneOf(d, 0.02, 0.1, 0.3), oneOf(d, 4, 1001), oneOf(d, 2*time.Second, 5*time.Minute)
	for range oneOf(d, 0, 0, 1, 3) {
		from := time.Now().Add(d.upTo(2 * time.Minute))
		c.outages = append(c.outages, [2]time.Time{from, from.Add(d.upTo(5 * time.Minute))})
	}
	const forever = 6 * time.Hour
	interruptAt := oneOf(d, forever, forever, forever, d.upTo(time.Minute))
	ctx, cancel := context.WithTimeout(world, interruptAt)
	defer cancel()

	seen, err := c.call(ctx, job)
	if errors.Is(err, queue.ErrLeftRunning) && len(c.outages) > 0 {
		return seen // the user has been told, and the next call cancels them
	} else if err != nil {
		t.Fatal(err)
	}
	if ctx.Err() != nil && interruptAt == forever {
		t.Fatal("a hang")
	}
	c.disk.removeAll()
	time.Sleep(time.Second)
	defer c.lock()()
	if job.MaxRunning > 0 && c.widest > job.MaxRunning {
		t.Errorf("%d tasks ran at once, and the limit is %d", c.widest, job.MaxRunning)
	}
	for task, truth := range c.truth {
		if complaint := judge(*truth, seen[task], job, ctx.Err() != nil); complaint != "" {
			t.Errorf("task %d: %s\n%+v\n%+v\n%+v", task, complaint, *truth, seen[task], job.Policy)
		}
	}
	for _, j := range c.jobs {
		// A duplicate that we never heard of may stay in the queue, but it cannot run anything.
		owns := slices.Contains(slices.Collect(maps.Values(c.disk.claims)), j.id)
		if owns && slices.ContainsFunc(j.elements, func(e *element) bool { return e.isLive() && e.State == "PENDING" }) {
			t.Errorf("job %s was left in the queue", j.id)
		}
	}
	return seen
}

func judge(truth truth, outcomes []queue.Outcome, job *queue.Job, interrupted bool) string {
	if len(outcomes) == 0 || slices.IndexFunc(outcomes, func(o queue.Outcome) bool { return o.Final }) != len(outcomes)-1 {
		return "not exactly one verdict"
	}
	last := outcomes[len(outcomes)-1]
	switch {
	case last.OK() && truth.successes == 0:
		return "a false success"
	case last.Cause == queue.Stopped && !interrupted && !job.FailFast:
		return "stopped for no reason"
	case !last.OK() && last.Cause != queue.Stopped && (truth.successes > 0 || !truth.hit):
		return "a false failure"
	case truth.successes > 1 || truth.overlapped || truth.runs > 1+truth.requeues+job.Retries:
		return "run twice"
	case truth.running:
		return "left running"
	}
	return ""
}

func TestQueriesEaseAfterTheFirstMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := &queue.Job{Var: "JOB", Log: "x.JOB.log", Tasks: queue.Range(1, 20), Policy: queue.Policy{Poll: time.Second}}
		ctx, end := context.WithCancel(t.Context())
		c := newCluster(ctx, 1, job, newDisk(0, true))
		c.maxArraySize, c.held = 6, true // several arrays, and still one query
		c.threads.Go(func() { _, _ = c.call(ctx, job) })
		var counts []int
		for _, span := range []time.Duration{time.Minute, 10 * time.Minute} {
			time.Sleep(span)
			unlock := c.lock()
			counts, c.queries = append(counts, c.queries), 0
			unlock()
		}
		end()
		c.threads.Wait()
		if slices.Min(counts) < 54 || slices.Max(counts) > 66 {
			t.Errorf("queries in the first minute and in the next ten: %v; want about 60 each", counts)
		}
	})
}

// slowCluster takes its time over each query.
type slowCluster struct{ *cluster }

func (c slowCluster) Show(ctx context.Context, id slurm.JobID, who slurm.Identity) ([]slurm.Record, error) {
	queue.Sleep(ctx, 20*time.Second)
	return c.cluster.Show(ctx, id, who)
}

// listener is a witness that also keeps the notices.
type listener struct {
	witness
	notices []string
}

func (l *listener) Notice(message string) { l.notices = append(l.notices, message) }

func TestASlowControllerIsMentionedOnceAndAskedLess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := &queue.Job{Log: "x.log", Tasks: queue.Range(1, 1), Policy: queue.Policy{Poll: time.Second}}
		ctx, end := context.WithTimeout(t.Context(), 10*time.Minute)
		defer end()
		c, heard := newCluster(ctx, 1, job, newDisk(0, true)), &listener{witness: witness{}}
		c.held = true
		_ = queue.Run(ctx, job, New(Options{Slurm: slowCluster{c}, Files: c.disk, Random: rand.New(rand.NewPCG(1, 1))}), c.disk, heard)
		c.threads.Wait()
		// Back to back, there would be 30 queries.
		if len(heard.notices) != 1 || !strings.Contains(heard.notices[0], "slow to answer") || c.queries < 5 || c.queries > 15 {
			t.Errorf("%d queries, and the notices %q", c.queries, heard.notices)
		}
	})
}
