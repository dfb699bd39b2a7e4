package call

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/journal"
)

var (
	seeds     = flag.Uint64("seeds", 2000, "how many calls to simulate")
	firstSeed = flag.Uint64("first-seed", 0, "where to start")
)

// rareSeeds reach what the first 2,000 do not.
var rareSeeds = []uint64{9023, 10427, 11354, 14960, 56757, 96877, 135337, 170680}

// rareCancelSeeds do so with a task that is cancelled by itself, which none of those has.
var rareCancelSeeds = []uint64{14404, 19136}

const immortal = 1 << 60

func newCluster(ctx context.Context, seed uint64, job *queue.Job, files *disk) *cluster {
	c := &cluster{
		ctx: ctx, seed: seed, disk: files, maxArraySize: 1001, purgeAfter: 5 * time.Minute,
		truth: map[queue.Task]*truth{},
	}
	for task := range job.Tasks.All() {
		c.truth[task] = &truth{}
	}
	return c
}

// TestSimulation checks, under random faults and with clients that die at any step, that there
// is never a false success, a false failure, a hang, a task run twice or a job left behind.
func TestSimulation(t *testing.T) {
	causes, deaths := map[queue.Cause]bool{}, 0
	rare := slices.Concat(rareSeeds, rareCancelSeeds)
	for i := range *seeds + uint64(len(rare)) {
		seed := *firstSeed + i
		if i >= *seeds {
			seed = rare[i-*seeds]
		}
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(t, seed)
			for _, outcomes := range s.run() {
				causes[outcomes[0].Cause] = true
			}
			deaths += s.deaths
		})
	}
	t.Logf("%d calls, %d deaths of a client, and the causes %v", *seeds, deaths, slices.Sorted(maps.Keys(causes)))
	// Or the faults have stopped happening, and the checks prove nothing.
	if *seeds >= 2000 && (len(causes) < 11 || deaths < 1000) {
		t.Error("too little went wrong")
	}
}

// simulation is one call.
type simulation struct {
	*testing.T
	dice
	*cluster
	job    *queue.Job
	where  placement
	deaths int
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	job := &queue.Job{Var: "JOB", Log: "x.JOB.log", Tasks: queue.Range(1, queue.Task(1+d.IntN(9))), Streaming: d.IntN(4) == 0, Policy: queue.Policy{
		Poll: oneOf(d, time.Second, 5*time.Second), Pack: oneOf(d, 1, 1, 3, queue.PackAuto), Retries: oneOf(d, 0, 0, 2), Continue: oneOf(d, 0, 0, 0, 1),
		MaxRunning: oneOf(d, 0, 0, 2), FailFast: d.IntN(8) == 0,
	}}
	c := newCluster(t.Context(), seed, job, newDisk(oneOf(d, 0, 3*time.Second, time.Minute), d.IntN(2) == 0))
	c.trouble, c.maxArraySize, c.purgeAfter = oneOf(d, 0.02, 0.1, 0.3), oneOf(d, 4, 1001), oneOf(d, 2*time.Second, 5*time.Minute)
	for range oneOf(d, 0, 0, 1, 3) {
		from := time.Now().Add(d.upTo(2 * time.Minute))
		c.outages = append(c.outages, [2]time.Time{from, from.Add(d.upTo(5 * time.Minute))})
	}
	return &simulation{T: t, dice: d, cluster: c, job: job, where: oneOf(d, inArrays, inArrays, inSlots, inSlotsOrArrays)}
}

// drive runs one client after another, until one lives to the end. Some only verify the call.
func (s *simulation) drive(ctx context.Context) error {
	for deaths := oneOf(s.dice, 0, 1, 2, 6); ; deaths-- {
		steps := immortal
		if deaths > 0 {
			steps = s.IntN(oneOf(s.dice, 8, 60))
		}
		m := newMortal(s.ctx, s.cluster, s.job, s.where, steps)
		life, interrupt := context.WithCancelCause(m.life)
		stop := context.AfterFunc(ctx, func() { interrupt(errors.New("interrupted")) })
		var err error
		verifies := s.deaths > 0 && deaths > 0 && s.chance(0.3)
		if verifies {
			m.loop.Mode = backend.Settling
		}
		if !verifies {
			err = m.loop.run(life)
		} else if m.loop.inquire(life) == nil {
			m.loop.judge(engine.Prompt)
		}
		err = errors.Join(err, m.loop.close())
		stop()
		interrupt(nil)
		dead := m.isDead()
		if m.die(); !dead && !verifies {
			return err
		}
		s.deaths++
		time.Sleep(s.upTo(oneOf(s.dice, time.Second, 10*time.Minute)))
	}
}

// cancelSomeTasks has cancel --task come at any moment, for one call in four.
func (s *simulation) cancelSomeTasks() {
	d := s.cluster.dice(4)
	if !d.chance(0.25) || slices.Contains(rareSeeds, s.seed) {
		return
	}
	tasks := slices.DeleteFunc(slices.Collect(s.job.Tasks.All()), func(queue.Task) bool { return d.chance(0.6) })
	s.threads.Go(func() {
		if queue.Sleep(s.ctx, d.upTo(oneOf(d, 5*time.Second, 2*time.Minute))) {
			s.strike(tasks)
			defer s.disk.lock()()
			s.disk.orders = append(s.disk.orders, queue.SetOf(tasks...))
		}
	})
}

func (s *simulation) run() map[queue.Task][]queue.Outcome {
	world, end := context.WithCancel(s.Context())
	s.ctx = world
	defer s.threads.Wait()
	defer end()
	const forever = 6 * time.Hour
	interruptAt := oneOf(s.dice, forever, forever, forever, s.upTo(time.Minute))
	ctx, cancel := context.WithTimeout(world, interruptAt)
	defer cancel()

	s.cancelSomeTasks()
	err := s.drive(ctx)
	switch {
	case errors.Is(err, ErrLeftRunning) && len(s.outages) > 0:
		return nil // the user has been told, and the next call cancels them
	case err != nil:
		s.Fatalf("seed %d: %v", s.seed, err)
	case ctx.Err() != nil && interruptAt == forever:
		s.Fatalf("seed %d: a hang\n%s", s.seed, s.disk.journal)
	}
	seen := map[queue.Task][]queue.Outcome{}
	for _, record := range s.disk.records() {
		if a := record.Attempt; a != nil {
			seen[a.Task] = append(seen[a.Task], a.Outcome(s.job.Request))
		}
	}
	unlock := s.disk.lock()
	s.disk.stopped = true
	unlock()
	time.Sleep(time.Second)
	if complaints := s.check(seen, ctx.Err() != nil); complaints != nil {
		s.Errorf("seed %d, %d deaths, %+v:\n%s\n%s", s.seed, s.deaths, s.job.Policy, strings.Join(complaints, "\n"), s.disk.journal)
	}
	return seen
}

// launchesOf counts how often each task was handed to a backend.
func launchesOf(records []journal.Record) map[queue.Task]int {
	launches := map[queue.Task]int{}
	for _, record := range records {
		if record.Launch != nil {
			for task := range record.Launch.Tasks.All() {
				launches[task]++
			}
		}
	}
	return launches
}

func (s *simulation) check(seen map[queue.Task][]queue.Outcome, interrupted bool) (complaints []string) {
	defer s.lock()()
	defer s.disk.lock()()
	if s.job.MaxRunning > 0 && s.widest > s.job.MaxRunning {
		complaints = append(complaints, fmt.Sprintf("%d tasks ran at once", s.widest))
	}
	for task, truth := range s.truth {
		if complaint := judge(*truth, seen[task], s.job, interrupted); complaint != "" {
			complaints = append(complaints, fmt.Sprintf("task %d: %s: %+v", task, complaint, *truth))
		}
	}
	for _, j := range s.jobs {
		// A duplicate that we never heard of may stay in the queue, but it cannot run anything.
		owns := slices.Contains(slices.Collect(maps.Values(s.disk.claims)), j.id)
		if owns && slices.ContainsFunc(j.elements, func(e *element) bool { return e.isLive() && e.State == "PENDING" }) {
			complaints = append(complaints, "job "+j.id+" was left in the queue")
		}
	}
	return complaints
}

func judge(truth truth, outcomes []queue.Outcome, job *queue.Job, interrupted bool) string {
	if len(outcomes) == 0 || slices.IndexFunc(outcomes, queue.Outcome.Final) != len(outcomes)-1 {
		return "not exactly one verdict"
	}
	last := outcomes[len(outcomes)-1]
	switch {
	case last.OK && truth.successes == 0:
		return "a false success"
	case last.Cause == queue.Stopped && !interrupted && !job.FailFast:
		return "stopped for no reason"
	case !last.OK && last.Cause != queue.Stopped && (truth.successes > 0 || !truth.hit):
		return "a false failure"
	case truth.successes > 1 || truth.overlapped || truth.runs > 1+truth.requeues+job.Retries+job.Continue:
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
		c.threads.Go(func() { newMortal(ctx, c, job, inArrays, immortal).drive() })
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

func (m *mortal) drive() {
	_, _ = m.loop.run(m.life), m.loop.close()
	m.die()
}

func TestASlowControllerIsMentionedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := &queue.Job{Log: "x.log", Tasks: queue.Range(1, 1), Policy: queue.Policy{Poll: time.Second}}
		ctx, end := context.WithTimeout(t.Context(), 10*time.Minute)
		defer end()
		c := newCluster(ctx, 1, job, newDisk(0, true))
		c.held, c.slowness = true, 20*time.Second
		m := newMortal(ctx, c, job, inArrays, immortal)
		m.drive()
		c.threads.Wait()
		if len(m.notices) != 1 || !strings.Contains(m.notices[0], "slow to answer") {
			t.Errorf("the notices are %q", m.notices)
		}
	})
}
