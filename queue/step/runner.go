// Package step has the backends that run tasks as srun steps: Inside, in the
// caller's allocation, and Held, in allocations that are kept between calls.
package step

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/process"
	"kaldiq/queue/script"
	"kaldiq/queue/slurm"
)

// Options is what both backends are made from.
type Options struct {
	Work  *script.Work
	Plan  slurm.Plan
	Token slurm.Token
}

// room is a spot at which one of the call's units could run.
type room struct {
	spot
	total, need slurm.Amount
}

// launch is one srun.
type launch struct {
	lease
	unit    *queue.Unit
	started time.Time
	stop    context.CancelFunc
}

// runner starts a call's sruns, and keeps its entry in the book.
type runner struct {
	Options
	ledger *ledger
	live   []*launch
	// freed says that the book still shows a step that has ended.
	freed        bool
	waitingSince time.Time

	ctx      context.Context
	stop     context.CancelFunc
	children sync.WaitGroup
}

func newRunner(options Options) *runner {
	ctx, stop := context.WithCancel(context.Background())
	return &runner{Options: options, ledger: newLedger(options.Work.Job.Dir), ctx: ctx, stop: stop}
}

// enter writes our leases in the book.
func (r *runner) enter(b *book) *caller {
	me := &caller{PID: os.Getpid(), Since: r.waitingSince, Seen: time.Now()}
	if me.Since.IsZero() {
		me.Since = me.Seen
	}
	for _, l := range r.live {
		me.Leases = append(me.Leases, l.lease)
	}
	b.Callers[string(r.Token)], r.freed = me, false
	return me
}

// wanted is how many units of the first staged kind could start if there were room.
// elsewhere is how many more count against --max-jobs-run.
func (r *runner) wanted(c *queue.Call, elsewhere int) int {
	wanted := c.Alike()
	if limit := c.Job.MaxRunning; limit > 0 {
		wanted = min(wanted, limit-elsewhere-len(r.live))
	}
	return max(wanted, 0)
}

// reserve leases room for up to wanted units, and notes that the rest are waiting.
// With spread, each goes to the emptiest room, and otherwise to the first.
func (r *runner) reserve(b *book, me *caller, rooms []room, wanted int, spread bool) (leases []lease) {
	for len(leases) < wanted {
		best, most := -1, 0
		for i, candidate := range rooms {
			n := slots(b.free(candidate.spot, candidate.total), candidate.need)
			if (best < 0 || spread && n > most) && b.mayTake(me, candidate.spot, candidate.total, candidate.need) {
				best, most = i, n
			}
		}
		if best < 0 {
			break
		}
		taken := lease{rooms[best].spot, rooms[best].need}
		me.Leases, leases = append(me.Leases, taken), append(leases, taken)
	}
	if me.Waiting = wanted - len(leases); me.Waiting == 0 {
		r.waitingSince = time.Time{}
		return leases
	}
	r.waitingSince = me.Since
	for _, candidate := range rooms {
		me.Spots, me.Need = append(me.Spots, candidate.spot), candidate.need
	}
	return leases
}

// lookAgain is when to look for room that another call may have freed.
func (r *runner) lookAgain() time.Time {
	if r.waitingSince.IsZero() {
		return time.Time{}
	}
	return time.Now().Add(min(max(time.Since(r.waitingSince)/40, 10*time.Millisecond), time.Second))
}

// venue is what a step needs to know of its allocation.
type venue struct {
	release slurm.Release
	overlap bool
	env     []string
	// holderDir and idle are for a held allocation.
	holderDir string
	idle      time.Duration
}

// start runs the next unit under a lease, and calls ended with how its srun did.
func (r *runner) start(c *queue.Call, at lease, v venue, ended func(*launch, process.Exit)) error {
	if err := r.Work.Install(script.Spec{Mode: script.Step, Hold: v.idle}); err != nil {
		return err
	}
	u := c.Take(1)[0]
	command := append(r.Work.Command(), script.StepArguments(u.Launch, v.holderDir, u.Tasks...)...)
	order := slurm.StepOrder{
		Job: at.Job, Node: at.Node, Name: c.Job.Name(), Token: r.Token, Amount: at.Amount, Time: timeLimit(u),
		Dir: c.Job.Dir, Release: v.release, Overlap: v.overlap,
	}
	if at.GPUs > 0 {
		order.Gres = r.Plan.Flags.Gres()
	}
	spec := process.Spec{Argv: order.Argv(command), Env: v.env, KillAfter: script.Grace}
	ctx, stop := context.WithCancel(r.ctx)
	l := &launch{lease: at, unit: u, started: time.Now(), stop: stop}
	r.live = append(r.live, l)
	c.GoIn(&r.children, func() func() {
		defer stop()
		exit, err := process.Run(ctx, spec)
		if err != nil {
			exit = process.Exit{Code: 1, Stderr: err.Error()}
		}
		return func() {
			r.live, r.freed = slices.DeleteFunc(r.live, func(other *launch) bool { return other == l }), true
			if !u.Done() {
				ended(l, exit)
			}
		}
	})
	return nil
}

func timeLimit(u *queue.Unit) time.Duration { return u.Request.Time * time.Duration(len(u.Tasks)) }

// sighting translates the end of an srun whose task began.
func (l *launch) sighting(exit process.Exit) queue.Sighting {
	granted := queue.Grant{CPUs: l.CPUs, Memory: l.Memory, Time: slurm.RoundUp(timeLimit(l.unit))}
	seen := slurm.StepSighting(exit.Code, exit.Signal, exit.Stderr, granted)
	if seen.Node = l.Node; exit.Signal != 0 && seen.Cause == queue.NoCause {
		seen.Cause, seen.Detail = queue.Lost, "its srun was killed on this host"
	}
	return seen
}

// terminate gives the commands a SIGTERM and a moment, as a batch job's get.
// That has to go through Slurm: srun answers its own SIGTERM by killing its step outright.
func (r *runner) terminate(c *queue.Call) {
	var jobs []string
	for _, l := range r.live {
		if !l.unit.Done() && c.Bar(l.unit) {
			l.stop()
		} else if !slices.Contains(jobs, l.Job) {
			jobs = append(jobs, l.Job)
		}
	}
	if jobs == nil {
		r.stop()
		return
	}
	time.AfterFunc(script.Grace, r.stop)
	c.GoIn(&r.children, func() func() {
		for _, job := range jobs {
			_ = slurm.Client{}.Terminate(r.ctx, job, r.Token) // the timer ends them in any case
		}
		return func() {}
	})
}

// close ends the sruns, and takes us out of the book.
func (r *runner) close(last func(*book)) {
	r.stop()
	r.children.Wait()
	r.ledger.update(func(b *book) {
		delete(b.Callers, string(r.Token))
		last(b)
	})
}

// cpusPerTask counts all that a batch job would get for these flags.
func cpusPerTask(flags slurm.Flags) int {
	return flags.Count("cpus-per-task") * max(flags.Count("ntasks"), flags.Count("ntasks-per-node"))
}

// memoryOf is what a request comes to with this many CPUs.
func memoryOf(request queue.Resources, cpus int) queue.Size {
	request.Threads = cpus
	return queue.Size(request.TotalMemory().Megabytes()) * queue.MiB
}

// linger returns a context that ends a while after its parent.
func linger(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	context.AfterFunc(parent, func() { time.AfterFunc(d, cancel) })
	return ctx, cancel
}
