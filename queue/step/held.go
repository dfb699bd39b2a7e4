package step

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/batch"
	"kaldiq/queue/process"
	"kaldiq/queue/script"
	"kaldiq/queue/slurm"
)

// A task waits only so long for a holder before it goes to sbatch, so that holding never costs much.
const (
	roomPatience = 3 * time.Second
	// A stock scheduler starts a job within 3 s if it has room.
	holderPatience = 8 * time.Second
	// startPatience is for a step whose node cannot connect back to this host.
	// Where steps have run before, the holder has more likely been suspended.
	startPatience  = 30 * time.Second
	provenPatience = 10 * time.Second
	// mostLosses is how many holders may fail a call before it stops trying.
	mostLosses = 4
)

// Held is the queue.Backend that runs steps in held allocations, and hands
// sbatch whatever those cannot serve promptly.
type Held struct {
	*runner
	policy HoldPolicy
	batch  *batch.Backend
	// uses is told of each holder that the call submits or runs in.
	uses func(slurm.JobID, slurm.Token)
	key  string
	site *site
	// direct says that all further units go to sbatch.
	direct bool

	asking, submitting bool
	forbidden, stopped bool
	// What we have learnt of holders, by name, and have yet to write in the book.
	lost, worked, deferred map[string]bool
	// holders has those that we have used, by job, and venues what their steps need.
	holders   map[string]holder
	venues    map[string]venue
	nextCheck time.Time
	nextYield time.Time
}

// NewHeld returns a backend.
func NewHeld(options Options, policy HoldPolicy, overflow *batch.Backend, uses func(slurm.JobID, slurm.Token)) *Held {
	return &Held{
		runner: newRunner(options), policy: policy, batch: overflow, uses: uses, key: holdKey(options.Plan),
		direct: Unholdable(options.Work.Job, options.Plan, policy) != "",
		lost:   map[string]bool{}, worked: map[string]bool{}, deferred: map[string]bool{},
		holders: map[string]holder{}, venues: map[string]venue{},
	}
}

func (b *Held) recipeDir() string { return b.Work.Job.Dir }

// Advance implements queue.Backend.
func (b *Held) Advance(c *queue.Call) (next time.Time, err error) {
	spill := false
	for more := !c.Stopping(); more && err == nil; {
		more, spill, err = b.fill(c)
	}
	if err != nil {
		return next, err
	}
	b.abandonSlowSteps(c)
	b.batch.Closed, b.batch.Elsewhere = !spill && !b.direct, len(b.live)
	if next, err = b.batch.Advance(c); b.batch.Blocked() {
		b.yield(c)
	}
	return queue.Earliest(next, b.lookAgain()), err
}

func (b *Held) abandonSlowSteps(c *queue.Call) {
	for _, l := range b.live {
		h, patience := b.holders[l.Job], startPatience
		if b.proven(h) {
			patience = provenPatience
		}
		if time.Since(l.started) < patience || l.unit.Done() || !c.Bar(l.unit) {
			continue
		}
		c.Recall(l.unit)
		if l.stop(); b.proven(h) {
			b.lose(h)
		} else {
			b.forbid(c, "one has not started in "+queue.Clock(patience))
		}
	}
}

func (b *Held) proven(h holder) bool { return h.Proven || b.worked[h.Name] }

// fill starts what it can. more says that another kind of unit is next.
func (b *Held) fill(c *queue.Call) (more, spill bool, err error) {
	wanted := 0
	if !b.direct {
		wanted = b.wanted(c, b.batch.Occupied())
	}
	spilled := b.batch.Waiting()
	if wanted == 0 && (spilled == 0 || b.direct) && !b.freed && b.waitingSince.IsZero() {
		return false, false, nil
	}
	var t turn
	b.ledger.update(func(book *book) { t = b.decide(c, book, wanted) })
	if b.ledger.err != nil && !b.direct {
		b.direct = true
		c.Notice("hold", fmt.Sprintf("cannot keep track of held allocations (%v), so --hold is off; using sbatch", b.ledger.err))
		return false, false, nil
	}
	b.releaseLater(c, t.release)
	b.check(c, t.checks)
	if t.submit != nil {
		b.submit(c, *t.submit)
	}
	for _, at := range t.leases {
		if err := b.startIn(c, at, t.holders[at.spot]); err != nil {
			return false, false, err
		}
	}
	return len(t.leases) == wanted && b.wanted(c, b.batch.Occupied()) > 0 && !b.direct, t.spill, nil
}

func (b *Held) startIn(c *queue.Call, at lease, h holder) error {
	v, known := b.venues[h.Name]
	if !known {
		v = venue{release: h.Site.Release, holderDir: h.dir(b.recipeDir()), idle: b.policy.Idle}
		var login []string
		if !b.Plan.ExportsAll() {
			state, _ := readReady(v.holderDir)
			if state == nil {
				b.lose(h)
				return nil
			}
			login = b.Plan.LoginEnv(state.login)
		}
		v.env = b.Plan.StepEnv(login)
		b.venues[h.Name] = v
	}
	b.use(h)
	return b.start(c, at, v, func(l *launch, exit process.Exit) { b.ended(c, l, h, exit) })
}

func (b *Held) ended(c *queue.Call, l *launch, h holder, exit process.Exit) {
	if !c.Stopping() && exit.Code+exit.Signal != 0 && c.Bar(l.unit) {
		c.Recall(l.unit)
		switch failure := slurm.ClassifyStep(exit.Stderr); {
		case failure == slurm.AllocationOver || strings.Contains(exit.Stderr, script.HolderClosed):
			b.lose(h)
		case failure == slurm.ControllerAway || strings.Contains(exit.Stderr, b.Work.Dir):
			b.direct = true // sbatch knows how to wait, and what to say of a folder that the node cannot use
		case b.proven(h):
			b.lose(h)
		default:
			b.forbid(c, exit.Stderr)
		}
		return
	}
	seen := l.sighting(exit)
	b.worked[h.Name] = true
	if seen.Cause == queue.TimeLimit {
		seen.Granted.Time = cmp.Or(timeLimit(l.unit), h.Site.DefaultTime)
	}
	if why := b.requeueReason(l, h, seen); why != "" {
		seen.Cause, seen.Detail = queue.Requeued, why
		b.lose(h)
		b.direct = true // in a job of its own it has all the time that it may, and Slurm requeues it
	}
	l.unit.See(seen)
}

// requeueReason says why a step should run again, if a batch job in its place would have gone on or been requeued.
func (b *Held) requeueReason(l *launch, h holder, seen queue.Sighting) string {
	_, never := b.Plan.Flags.Last("no-requeue")
	switch {
	case seen.Cause == queue.TimeLimit && (seen.Granted.Time == 0 || time.Since(l.started) < seen.Granted.Time):
		return "its held allocation ran out of time"
	case seen.Cause == queue.NodeFailure && h.Site.Requeue.AfterNodeFailure && !never:
		return "its node failed"
	case seen.Cause == queue.Preempted && h.Site.Requeue.AfterPreemption && !never:
		return "its held allocation was preempted"
	}
	return ""
}

// Stop implements queue.Backend.
func (b *Held) Stop(c *queue.Call) {
	b.terminate(c)
	b.batch.Stop(c)
	b.stopped = true
}

// Close implements queue.Backend.
func (b *Held) Close() error {
	var unwanted []holder
	b.close(func(book *book) {
		unwanted = b.review(book)
		if b.stopped && len(book.Callers) == 0 { // it might start hours from now, for nobody
			unwanted = append(unwanted, book.remove((*holder).pending)...)
		}
	})
	release(b.recipeDir(), unwanted)
	return b.batch.Close()
}
