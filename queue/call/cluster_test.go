package call

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// cluster is a Slurm in which things go wrong. It knows what truly became of each task.
type cluster struct {
	mu   sync.Mutex
	seed uint64
	disk *disk
	// trouble is the chance of each fault.
	trouble      float64
	maxArraySize int
	purgeAfter   time.Duration
	outages      [][2]time.Time
	// held keeps every job pending.
	held     bool
	slowness time.Duration

	ctx     context.Context
	threads sync.WaitGroup
	jobs    []*job
	truth   map[queue.Task]*truth
	running int
	widest  int
	queries int
}

// truth is what happened to a task.
type truth struct {
	// requeues also counts the runs that were cut short because their client died.
	runs, requeues, successes int
	// hit says that a fault struck it, or its job before its turn.
	hit, running, overlapped bool
}

type job struct {
	id       string
	comment  string
	throttle int
	elements []*element
}

type element struct {
	slurm.Record
	dice
	number    int
	tasks     []queue.Task
	cancelled chan struct{}
	// vanishes is when its record is purged; zero means not yet known.
	vanishes time.Time
}

func (c *cluster) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

// dice belong to one goroutine, so that a seed gives the same faults whichever runs first.
type dice struct{ *rand.Rand }

// dice returns new ones for one purpose at this moment.
func (c *cluster) dice(purpose int) dice {
	return dice{rand.New(rand.NewPCG(c.seed<<20+uint64(purpose), uint64(time.Now().UnixNano())))}
}

func (d dice) chance(p float64) bool { return d.Float64() < p }

func (d dice) upTo(most time.Duration) time.Duration { return time.Duration(d.Int64N(int64(most)) + 1) }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

var errDown = &slurm.Error{Kind: slurm.Unavailable, Text: "Unable to contact slurm controller (connect failure)"}

// reach takes as long as a request does, and fails during an outage.
func (c *cluster) reach(ctx context.Context) error {
	now := time.Now()
	down := slices.ContainsFunc(c.outages, func(o [2]time.Time) bool { return now.After(o[0]) && now.Before(o[1]) })
	delay := c.dice(1).upTo(20 * time.Millisecond)
	if down {
		delay = 10 * time.Second
	}
	if !queue.Sleep(ctx, delay) || down {
		return errDown
	}
	return nil
}

func (c *cluster) Submit(ctx context.Context, _ slurm.Plan, order slurm.Order, script string) (slurm.JobID, error) {
	d := c.dice(2)
	unanswered := &slurm.Error{Kind: slurm.Unanswered, Text: "Socket timed out"}
	switch {
	case c.reach(ctx) != nil:
		return slurm.JobID{}, errDown
	case order.First+order.Count > c.maxArraySize:
		return slurm.JobID{}, &slurm.Error{Kind: slurm.BadArray}
	case !d.chance(2 * c.trouble):
		return c.accept(order, script), nil
	}
	switch d.IntN(5) {
	case 0:
		return slurm.JobID{}, &slurm.Error{Kind: slurm.Full}
	case 1: // accepted, and the answer was lost
		c.accept(order, script)
		queue.Sleep(ctx, d.upTo(10*time.Second))
	case 2: // accepted long after sbatch gave up
		c.threads.Go(func() {
			if queue.Sleep(c.ctx, d.upTo(time.Minute)) {
				c.accept(order, script)
			}
		})
	case 3: // a wrapper that tried twice
		c.accept(order, script)
		return c.accept(order, script), nil
	}
	return slurm.JobID{}, unanswered
}

func (c *cluster) accept(order slurm.Order, script string) slurm.JobID {
	submission := c.disk.submission(script)
	defer c.lock()()
	j := &job{id: strconv.Itoa(len(c.jobs) + 1), comment: string(order.Token), throttle: order.Throttle}
	c.jobs = append(c.jobs, j)
	for i := range submission.Jobs {
		e := &element{Record: slurm.Record{Job: j.id, State: "PENDING"}, dice: c.dice(100*len(c.jobs) + i), number: i + 1, cancelled: make(chan struct{})}
		e.tasks = submission.tasks[i*submission.Pack : min((i+1)*submission.Pack, len(submission.tasks))]
		if order.Count > 0 {
			e.Indices = []int{order.First + len(j.elements)}
		}
		j.elements = append(j.elements, e)
		c.threads.Go(func() { c.live(j, e, submission) })
	}
	return slurm.JobID{ID: j.id}
}

// isNamed understands 7, 7_2 and 7_[1-3,5].
func (e *element) isNamed(id string) bool {
	job, which, some := strings.Cut(id, "_")
	var indices queue.TaskSet
	_ = indices.UnmarshalText([]byte(strings.Trim(which, "[]")))
	return job == e.Job && (!some || indices.Has(queue.Task(e.Indices[0])))
}

func (e *element) isLive() bool { return e.vanishes.IsZero() }

// wait reports false if the element is cancelled, or the simulation ends, first.
func (c *cluster) wait(e *element, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-e.cancelled:
	case <-c.ctx.Done():
	}
	return false
}

func (c *cluster) set(e *element, state string) {
	defer c.lock()()
	e.State = state
}

// finish takes an element through COMPLETING to its last state.
func (c *cluster) finish(e *element, state string, code, signal int) {
	linger := e.upTo(50 * time.Millisecond)
	if e.chance(c.trouble) {
		linger = 2 * time.Minute
	}
	unlock := c.lock()
	e.State, e.Code, e.Signal = "COMPLETING", code, signal
	unlock()
	queue.Sleep(c.ctx, linger)
	defer c.lock()()
	e.State, e.vanishes = state, time.Now().Add(c.purgeAfter)
}

func (c *cluster) strike(tasks []queue.Task) {
	defer c.lock()()
	for _, task := range tasks {
		c.truth[task].hit = true
	}
}

// start waits for an element's turn.
func (c *cluster) start(j *job, e *element) bool {
	for c.wait(e, e.upTo(3*time.Second)) {
		unlock := c.lock()
		busy := 0
		for _, other := range j.elements {
			if other.isLive() && other.State != "PENDING" && other.State != "COMPLETING" {
				busy++
			}
		}
		free := !c.held && (j.throttle == 0 || busy < j.throttle)
		if free {
			e.State = "RUNNING"
		}
		if unlock(); free {
			return true
		}
	}
	return false
}

// live is an element's life.
func (c *cluster) live(j *job, e *element, s submission) {
	for tasks := e.tasks; ; {
		if cancelledByOthers := e.chance(c.trouble / 2); cancelledByOthers || !c.start(j, e) {
			if cancelledByOthers {
				c.strike(s.cancelledWith(tasks))
			}
			defer c.lock()()
			e.State, e.vanishes = "CANCELLED", time.Now() // Slurm keeps no record of it
			return
		}
		if !c.disk.claim(s.launch, j.id) {
			c.finish(e, "FAILED", 1, 0)
			return
		}
		if e.chance(c.trouble) {
			c.set(e, "STAGE_SOMETHING")
		}
		if tasks = c.runPack(e, s, tasks); tasks == nil {
			return
		}
	}
}

// runPack returns the tasks that are left for after a requeue.
func (c *cluster) runPack(e *element, s submission, tasks []queue.Task) (left []queue.Task) {
	code := 0
	for i := 0; !c.disk.isRetired(s.launch, e.Indices); i++ {
		if i == len(tasks) && s.IsPool() {
			tasks = append(slices.Clip(tasks), c.disk.take(s)...)
		}
		if i == len(tasks) {
			break
		}
		task := tasks[i]
		id := queue.RunID{Task: task, Launch: s.launch, Restart: e.Restarts}
		if e.Restarts > 0 && c.disk.askedToStop(id) {
			continue
		}
		if !c.disk.begin(id, e.number) {
			if c.disk.askedToStop(id) {
				continue
			}
			c.finish(e, "FAILED", 1, 0)
			return nil
		}
		fate := "OK"
		switch {
		case !c.runCommand(e, task):
			fate = "CANCELLED"
		case c.disk.askedToStop(id):
			c.disk.end(id, queue.Result{Terminated: true, Passed: true})
			continue
		case e.chance(c.trouble):
			fate = oneOf(e.dice, "EXIT", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "CANCELLED", "TIMEOUT", "PREEMPTED", "REQUEUE")
		}
		switch code = 0; fate {
		case "OK":
			unlock := c.lock()
			c.truth[task].successes++
			unlock()
		case "EXIT":
			code = 3
			c.strike(tasks[i : i+1])
		case "REQUEUE":
			c.requeue(e, id, e.chance(0.5))
			return tasks[i:]
		default:
			if fate == "TIMEOUT" && s.IsPool() { // part of the job's time may have gone to other tasks
				unlock := c.lock()
				c.truth[task].requeues++
				unlock()
			}
			if fate == "CANCELLED" {
				c.strike(s.cancelledWith(tasks[i:]))
			}
			c.kill(e, id, fate)
			return nil
		}
		// After a requeue, a runner may have Slurm's word that a last task's failure is its own. Here, every other time.
		passed := code == 0 || i+1 < len(tasks) || s.IsPool() || e.Restarts%2 == 1
		if !c.disk.end(id, queue.Result{Code: code, Passed: passed}) {
			code = 1
			break
		}
	}
	queue.Sleep(c.ctx, e.upTo(20*time.Millisecond))
	c.finish(e, map[bool]string{true: "COMPLETED", false: "FAILED"}[code == 0], code, 0)
	return nil
}

func (c *cluster) runCommand(e *element, task queue.Task) bool {
	unlock := c.lock()
	t := c.truth[task]
	t.runs++
	t.overlapped, t.running = t.overlapped || t.running, true
	c.running++
	c.widest = max(c.widest, c.running)
	unlock()
	finished := c.wait(e, e.upTo(oneOf(e.dice, time.Second, 10*time.Second, 100*time.Second)))
	defer c.lock()()
	t.running = false
	c.running--
	return finished
}

// kill ends a job. After a SIGTERM, the command exits 0.
func (c *cluster) kill(e *element, id queue.RunID, state string) {
	c.strike([]queue.Task{id.Task})
	if state == "FAILED" || state == "NODE_FAIL" || state == "OUT_OF_MEMORY" {
		c.finish(e, state, 0, 9)
		return
	}
	c.set(e, "COMPLETING")
	c.disk.end(id, queue.Result{Terminated: true})
	c.finish(e, state, 143, 0)
}

func (c *cluster) requeue(e *element, id queue.RunID, gently bool) {
	unlock := c.lock()
	c.truth[id.Task].requeues++
	e.State = "COMPLETING"
	e.Restarts++
	unlock()
	if gently {
		c.disk.end(id, queue.Result{Terminated: true})
	}
	queue.Sleep(c.ctx, e.upTo(5*time.Second))
	c.set(e, "PENDING")
}

func (c *cluster) Poll(ctx context.Context, poll slurm.Poll) slurm.Answer {
	answer := slurm.Answer{Began: time.Now()}
	err := c.reach(ctx)
	queue.Sleep(ctx, c.slowness)
	defer c.lock()()
	c.queries++
	for _, watched := range poll.Jobs {
		elements := slurm.Elements{ByIndex: map[int]*slurm.Record{}, Complete: err == nil, Err: err}
		n, _ := strconv.Atoi(watched.ID)
		for _, e := range c.jobs[n-1].elements {
			if err == nil && (e.isLive() || time.Now().Before(e.vanishes)) {
				elements.ByIndex[append(slices.Clip(e.Indices), slurm.NoIndex)[0]] = new(e.Record)
			}
		}
		answer.Jobs = append(answer.Jobs, elements)
	}
	return answer
}

func (c *cluster) Find(ctx context.Context, _ []string, token slurm.Token) (found []slurm.Found, err error) {
	if err := c.reach(ctx); err != nil {
		return nil, err
	}
	defer c.lock()()
	for _, j := range c.jobs {
		if strings.Contains(j.comment, string(token)) {
			found = append(found, slurm.Found{
				JobID: slurm.JobID{ID: j.id}, Marks: j.comment, Live: slices.ContainsFunc(j.elements, (*element).isLive),
				Pending: slices.ContainsFunc(j.elements, func(e *element) bool { return e.State == "PENDING" }),
			})
		}
	}
	return found, nil
}

func (c *cluster) Cancel(ctx context.Context, _ string, ids ...string) error {
	if err := c.reach(ctx); err != nil {
		return err
	}
	defer c.lock()()
	for _, j := range c.jobs {
		for _, e := range j.elements {
			named := slices.ContainsFunc(ids, e.isNamed)
			select {
			case <-e.cancelled:
			default:
				if named {
					close(e.cancelled)
				}
			}
		}
	}
	return nil
}

func (c *cluster) Throttle(ctx context.Context, id slurm.JobID, limit int) error {
	if err := c.reach(ctx); err != nil {
		return err
	}
	defer c.lock()()
	n, _ := strconv.Atoi(id.ID)
	c.jobs[n-1].throttle = limit
	return nil
}

func (c *cluster) Site(ctx context.Context, _ string) (slurm.Site, error) {
	return slurm.Site{Config: slurm.Config{MaxArraySize: c.maxArraySize, MaxArrayTasks: c.maxArraySize}}, c.reach(ctx)
}

func (*cluster) Hopeless(context.Context, slurm.JobID, slurm.Identity, slurm.Plan) (bool, error) {
	return false, nil
}

func (*cluster) MostTime(context.Context, slurm.JobID, slurm.Identity) time.Duration { return 0 }
