package step

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"slices"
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
	startPatience = 30 * time.Second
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
	used               map[string]bool
	lost               []string // holders, by name
	forbidden, stopped bool
	venues             map[string]venue
	nextCheck          time.Time
	nextYield          time.Time
}

// NewHeld returns a backend.
func NewHeld(options Options, policy HoldPolicy, overflow *batch.Backend, uses func(slurm.JobID, slurm.Token)) *Held {
	return &Held{
		runner: newRunner(options), policy: policy, batch: overflow, uses: uses, key: holdKey(options.Plan),
		direct: Unholdable(options.Work.Job, options.Plan, policy) != "",
		used:   map[string]bool{}, venues: map[string]venue{},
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
	for _, l := range b.live {
		if time.Since(l.started) > startPatience && !l.unit.Done() && c.Bar(l.unit) {
			c.Recall(l.unit)
			l.stop()
			b.forbid(c, fmt.Sprintf("one has not started in %s", queue.Clock(startPatience)))
		}
	}
	b.batch.Closed, b.batch.Elsewhere = !spill && !b.direct, len(b.live)
	if next, err = b.batch.Advance(c); b.batch.Blocked() {
		b.yield(c)
	}
	return queue.Earliest(next, b.lookAgain()), err
}

// turn is what one look at the book has decided.
type turn struct {
	leases          []lease
	holders         map[spot]holder
	submit          *holder
	release, checks []holder
	// spill says that the units that still wait should go to sbatch.
	spill bool
}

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

func (b *Held) decide(c *queue.Call, book *book, wanted int) (t turn) {
	me := b.enter(book)
	t.release = b.review(book)
	if b.direct || b.ledger.err != nil || !b.knowSite(c, book) {
		b.waitingSince = time.Time{}
		return t
	}
	request := c.Job.Request
	if wanted > 0 {
		_, request = c.Staged()
	}
	need := b.site.demand(c.Job, b.Plan.Flags, request)
	if !b.site.allows(need) || request.Avoid != "" {
		b.waitingSince, t.spill = time.Time{}, true
		return t
	}
	var rooms []room
	var coming []*holder
	free := 0
	t.holders = map[spot]holder{}
	for _, h := range book.Holders {
		switch {
		case !b.serves(h, need):
		case h.pending():
			coming = append(coming, h)
		default:
			t.holders[h.spot()] = *h
			rooms = append(rooms, room{h.spot(), h.Size, need.Amount})
			free += slots(book.free(h.spot(), h.Size), need.Amount)
		}
	}
	if wanted == 0 {
		b.batch.Withdraw(c, free)
		b.waitingSince = time.Time{}
		return t
	}
	// The largest first, so that the others fall idle and end.
	slices.SortStableFunc(rooms, func(a, b room) int { return cmp.Compare(b.total.CPUs, a.total.CPUs) })
	for _, h := range book.Holders {
		if steps := h.Site.MaxSteps - stepsSpare - h.Steps; h.Site.MaxSteps > 0 && t.holders[h.spot()].Name != "" {
			wanted = min(wanted, steps)
		}
	}
	t.leases = b.reserve(book, me, rooms, wanted, false)
	for _, at := range t.leases {
		book.Holders[slices.IndexFunc(book.Holders, func(h *holder) bool { return h.Job == at.Job })].Steps++
	}
	if me.Waiting > 0 {
		b.grow(book, me, need, coming, &t)
	}
	return t
}

// review brings the book up to date, and removes the holders that are of no more use.
func (b *Held) review(book *book) []holder {
	book.refresh(b.recipeDir())
	if b.forbidden {
		book.Forbidden = time.Now()
	}
	forbidden := !book.Forbidden.IsZero()
	b.direct = b.direct || forbidden
	for _, h := range book.Holders {
		h.Spent = h.Spent || forbidden || slices.Contains(b.lost, h.Name)
	}
	return book.remove(func(h *holder) bool { return h.Job != "" && h.worn() && book.idle(h) })
}

func (b *Held) serves(h *holder, need demand) bool {
	// A step with no limit of its own would take all of a holder's memory.
	return h.Key == b.key && !h.worn() && h.lasts(need.time) && slots(h.Size, need.Amount) > 0 && (need.Memory > 0 || h.Size.Memory == 0)
}

// knowSite reports whether we can size a holder, and otherwise starts to find out.
func (b *Held) knowSite(c *queue.Call, book *book) bool {
	if i := slices.IndexFunc(book.Holders, func(h *holder) bool { return h.Key == b.key }); b.site == nil && i >= 0 {
		b.site = new(book.Holders[i].Site)
	}
	if b.site == nil && !b.asking {
		b.asking = true
		b.background(c, func() func() {
			learnt, err := askSite(b.ctx, b.Plan)
			return func() {
				// sbatch has the better answer to a wrong partition, or to a controller that is away.
				if b.site, b.direct = &learnt, b.direct || err != nil; errors.Is(err, exec.ErrNotFound) {
					b.forbid(c, err.Error())
				}
			}
		})
	}
	return b.site != nil
}

// grow asks for another holder if those on their way will not do, and decides whether to wait.
func (b *Held) grow(book *book, me *caller, need demand, coming []*holder, t *turn) {
	deadline, expected := b.waitingSince.Add(roomPatience), 0
	for _, h := range coming {
		expected += slots(h.Size, need.Amount)
		me.Spots, me.Need = append(me.Spots, spot{Job: h.Name}), need.Amount
		for _, other := range book.Callers {
			if other != me && other.waits() && other.wants(spot{Job: h.Name}) && other.Since.Before(me.Since) {
				expected -= (other.Waiting*other.Need.CPUs + need.CPUs - 1) / need.CPUs
			}
		}
		if due := h.Submitted.Add(holderPatience); due.After(deadline) {
			deadline = due
		}
		if h.Job != "" && time.Since(h.Submitted) > time.Second {
			t.checks = append(t.checks, *h)
		}
	}
	lacking := me.Waiting - max(expected, 0)
	spare := func() int {
		cpus := b.policy.CPUs
		for _, h := range book.Holders {
			cpus -= h.Size.CPUs
		}
		return cpus / need.CPUs
	}
	if lacking > 0 && !b.submitting {
		// Idle holders that are no use to us make way.
		t.release = append(t.release, book.remove(func(h *holder) bool {
			return spare() < lacking && !h.pending() && !b.serves(h, need) && book.idle(h)
		})...)
		if n := min(lacking, spare()); n > 0 {
			t.submit = b.site.newHolder(b.key, need, n, b.policy)
			book.Holders = append(book.Holders, t.submit)
			me.Spots, me.Need = append(me.Spots, spot{Job: t.submit.Name}), need.Amount
			return
		}
	}
	// With no holder for us in sight, there is nothing to wait for.
	t.spill = time.Now().After(deadline) || len(me.Spots) == 0 && !b.submitting
}

func (b *Held) submit(c *queue.Call, h holder) {
	b.submitting = true
	b.background(c, func() func() {
		// The job's id is worth a moment's wait even if the call is over: later calls can use it.
		ctx, cancel := linger(b.ctx, 2*time.Second)
		defer cancel()
		job, err := h.submit(ctx, b.recipeDir(), b.Plan, b.policy.Idle)
		if err != nil {
			release(b.recipeDir(), []holder{h}) // it may have been accepted all the same
		}
		// In a ledger of its own, because this is not the call's goroutine.
		newLedger(b.recipeDir()).update(func(book *book) {
			book.remove(func(other *holder) bool {
				if other.Name == h.Name {
					other.Job = job.ID
				}
				return other.Name == h.Name && err != nil
			})
		})
		return func() {
			if b.submitting, b.direct = false, b.direct || err != nil; err == nil {
				h.Job = job.ID
				b.use(h)
			}
		}
	})
}

func (b *Held) use(h holder) {
	if !b.used[h.Name] {
		b.used[h.Name] = true
		b.uses(slurm.JobID{ID: h.Job}, h.token())
	}
}

// check asks about pending holders, which leave no trace if they are cancelled or can never start.
func (b *Held) check(c *queue.Call, holders []holder) {
	if len(holders) == 0 || time.Now().Before(b.nextCheck) {
		return
	}
	b.nextCheck = time.Now().Add(2 * c.Job.Poll)
	for _, h := range holders {
		b.background(c, func() func() {
			records, err := slurm.Client{}.Show(b.ctx, slurm.JobID{ID: h.Job}, slurm.Identity{Token: h.token(), Name: HolderName})
			return func() {
				switch {
				case err != nil:
				case len(records) == 0 || records[0].Sighting().Phase >= queue.Ending:
					b.lose(h)
				case records[0].Outlook() == slurm.Never: // another like it would fare no better
					b.lose(h)
					b.direct = true
				}
			}
		})
	}
}

func (b *Held) lose(h holder) {
	if !slices.Contains(b.lost, h.Name) {
		b.lost, b.freed = append(b.lost, h.Name), true
	}
	b.direct = b.direct || len(b.lost) >= mostLosses
}

func (b *Held) forbid(c *queue.Call, why string) {
	b.forbidden, b.direct, b.freed = true, true, true
	c.Notice("hold", fmt.Sprintf("cannot run job steps from this host (%s), so --hold is off in this folder for a day, or until you remove %s; using sbatch",
		slurm.Tidy(why), stateFolder))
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
		b.use(h)
	}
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
		case h.Steps > len(b.live)+h.Size.CPUs: // steps have worked here, so it is this holder's fault
			b.lose(h)
		default:
			b.forbid(c, exit.Stderr)
		}
		return
	}
	seen := l.sighting(exit)
	if limit := timeLimit(l.unit); seen.Cause == queue.TimeLimit {
		if seen.Granted.Time = cmp.Or(limit, h.Site.DefaultTime); seen.Granted.Time == 0 || time.Since(l.started) < seen.Granted.Time {
			seen.Cause, seen.Detail = queue.Requeued, "its held allocation ran out of time"
			b.lose(h)
			b.direct = true // in a job of its own, it has all the time that it may
		}
	}
	l.unit.See(seen)
}

// yield ends idle holders while our batch jobs wait: they may have the very CPUs that those need.
func (b *Held) yield(c *queue.Call) {
	if time.Now().Before(b.nextYield) {
		return
	}
	b.nextYield = time.Now().Add(roomPatience)
	var idle []holder
	b.ledger.update(func(book *book) {
		book.refresh(b.recipeDir())
		idle = book.remove(func(h *holder) bool { return !h.pending() && book.idle(h) })
	})
	b.releaseLater(c, idle)
}

func (b *Held) releaseLater(c *queue.Call, holders []holder) {
	if len(holders) > 0 {
		b.background(c, func() func() {
			release(b.recipeDir(), holders)
			return func() {}
		})
	}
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
