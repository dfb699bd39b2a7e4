package hold

import (
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/slurm"
)

// Machine is the state of one keeper's holders, slots and callers. Its methods are
// the events, and each is followed by Decide.
type Machine struct {
	Effects Effects
	Holders []*Holder

	slots   []*Slot
	callers []*caller
	terms   map[string]*terms // by key
	lastID  int
	// nextCallBy is until when a recipe's next call is expected, after the last has left.
	nextCallBy time.Time
	// shunOwnUntil is until when held calls pass over the user's own job, because a step has failed there.
	shunOwnUntil time.Time

	now, due time.Time
}

// Slot is one step.
type Slot struct {
	ID     int
	Holder *Holder
	Node   string
	Size   slurm.Amount
	Gres   string

	// key is that of the call for which it was opened.
	key      string
	state    slotState
	since    time.Time
	borrower *caller
	lentFor  queue.Resources
}

type slotState int

const (
	opening slotState = iota
	idle
	lent
	closing // until its srun has ended
)

// Wish is what a call wants.
type Wish struct {
	slot.Need
	// Turn rises whenever the request changes, so that an answer to an earlier one can be told.
	Turn   int
	Key    string
	Ask    slurm.Ask
	Policy Policy
	// Allocation is the user's own job, which is the first holder. With NowhereElse it is the only one.
	Allocation  string
	NowhereElse bool
}

// Outlook is a keeper's word on a Wish.
type Outlook struct {
	Turn     int
	Prospect slot.Prospect
	Reason   string
	// QueueTime is how long the latest holder waited to start.
	QueueTime time.Duration
}

type caller struct {
	id int
	Wish
	demand     demand
	unmetSince time.Time
	told       *Outlook

	// These are of the pass that is under way: the slots that it has, that are opening for it and that a holder will bring.
	has, coming, expected int
	awaits                time.Time
}

// Effects is what a Machine has done for it. None of these may block, or call the machine before it returns.
type Effects interface {
	// Submit is answered by Submitted or Refused.
	Submit(h *Holder, caller int)
	// Survey asks about the user's own allocation. It is answered by Started or Refused.
	Survey(h *Holder, caller int)
	// End lets a holder go. Without cancel it first gets time to end by itself, once its slots have.
	End(h *Holder, cancel bool)
	// Open is answered by Opened, and in the end by Exited.
	Open(s *Slot, caller int)
	// Close has a slot end, and with it any task that it has.
	Close(s *Slot)
	// Lend gives a slot to a caller, whose tasks may each take as long as limit.
	Lend(s *Slot, caller int, limit time.Duration)
	Tell(caller int, outlook Outlook)
}

// At sets the time of the events that follow.
func (m *Machine) At(now time.Time) *Machine {
	m.now = now
	return m
}

// after reports whether a time has come, and otherwise has the machine woken then.
func (m *Machine) after(t time.Time) bool {
	if m.now.Before(t) {
		m.due = queue.Earliest(m.due, t)
	}
	return !m.now.Before(t)
}

// Learn gives the machine the site, as the holders of a key see it.
func (m *Machine) Learn(key string, site slurm.Site, partition string) {
	if m.terms == nil {
		m.terms = map[string]*terms{}
	}
	if m.terms[key] == nil {
		m.terms[key] = newTerms(site, partition)
	}
}

// Wished is a caller's latest wish, whose key must be known.
func (m *Machine) Wished(id int, wish Wish) {
	i := slices.IndexFunc(m.callers, func(c *caller) bool { return c.id == id })
	if i < 0 {
		i, m.callers = len(m.callers), append(m.callers, &caller{id: id})
	}
	m.callers[i].Wish = wish
}

// Left says that a caller has gone. A slot that it has not returned may have a task running, unless it
// has finished: then the offer only crossed its goodbye.
func (m *Machine) Left(id int, finished bool) {
	i := slices.IndexFunc(m.callers, func(c *caller) bool { return c.id == id })
	if i < 0 {
		return
	}
	m.callers = slices.Delete(m.callers, i, i+1)
	for _, s := range m.slots {
		m.Returned(id, s.ID, !finished, false)
	}
	if finished {
		m.nextCallBy = m.now.Add(betweenCalls)
	}
}

// Returned gives a slot back. One that is spent has ended, or will; with broken, so has its holder's use.
func (m *Machine) Returned(caller, id int, spent, broken bool) {
	i := slices.IndexFunc(m.slots, func(s *Slot) bool { return s.ID == id })
	if i < 0 || m.slots[i].borrower == nil || m.slots[i].borrower.id != caller {
		return
	}
	s := m.slots[i]
	s.Holder.LastUsed = m.now
	s.state, s.borrower = idle, nil
	if spent || s.Holder.State != Running {
		m.close(s)
	}
	if broken && !s.Holder.Foreign {
		m.Lost(s.Holder)
	}
}

func (m *Machine) close(s *Slot) {
	if s.state != closing {
		s.state, s.since, s.borrower = closing, m.now, nil
		m.Effects.Close(s)
	}
}

// Submitted says that Slurm has accepted a holder.
func (m *Machine) Submitted(h *Holder, job string) {
	h.Job = job
	if h.State == Ended {
		m.Effects.End(h, true)
		return
	}
	m.enter(h, Pending)
	h.awaitedUntil = m.now.Add(queuePatience)
}

// Refused says that Slurm has not accepted a holder, or cannot tell us about the user's own.
func (m *Machine) Refused(h *Holder, failure *slurm.Error) {
	m.enter(h, Ended)
	switch {
	case h.Foreign:
		m.failForeign(h, slurm.Unreachable(failure), failure.Text)
	case failure.Kind == slurm.Permanent:
		m.shrink(h, failure.Topic, failure.Text)
	case slurm.Unreachable(failure):
		m.countLoss(h, "cannot hold an allocation just now ("+failure.Text+")")
	default:
		m.refuse(h.For, "cannot hold an allocation just now ("+failure.Text+")")
	}
}

func (m *Machine) failForeign(h *Holder, away bool, said string) {
	if away {
		m.shunOwnUntil = m.now.Add(leastPause)
		m.refuseSteps(h.Key, slot.Away, leastPause, "cannot reach Slurm's controller ("+said+")")
		return
	}
	m.shunOwnUntil = m.now.Add(remembered)
	m.refuseSteps(h.Key, slot.Never, leastPause, fmt.Sprintf("cannot run steps in job %s: %s; --backend slurm submits jobs of their own", h.Job, said))
}

// Started says that a holder runs, and what it was given.
func (m *Machine) Started(h *Holder, allocation slurm.Allocation) {
	if !h.waits() {
		return
	}
	expected := h.Size
	h.Rooms, h.Size = allocation.Shares, slurm.Amount{}
	h.defaults, h.oneThread = allocation.Defaults, allocation.OneThread
	for _, room := range h.Rooms {
		h.Size = plus(h.Size, 1, room.Amount)
	}
	m.enter(h, Running)
	if h.Foreign {
		return
	}
	if granted := allocation.Granted.Time; granted > 0 && (h.Limit == 0 || granted < h.Limit) {
		h.Limit, h.Capped = granted, true
	}
	h.Started = m.now.Add(-allocation.RunTime)
	m.terms[h.Key].queueTime = m.now.Sub(h.Submitted)
	m.check(h, expected, allocation)
}

// Lost says that a holder has ended, or is of no more use.
func (m *Machine) Lost(h *Holder) {
	if h.waits() {
		m.Observed(h, nil)
		return
	}
	if h.State == Running && !h.proven() && h.steps > 0 {
		m.countLoss(h, "steps do not start in held allocations")
	}
	h.urgent = true
	m.enter(h, Draining)
}

// Release ends a holder unless a call is using it.
func (m *Machine) Release(h *Holder) {
	if slices.ContainsFunc(m.slotsOf(h), func(s *Slot) bool { return s.state == lent }) {
		return
	}
	h.urgent = true
	m.enter(h, Ended)
}

// Opened says that a slot is ready.
func (m *Machine) Opened(s *Slot) {
	if s.state == opening {
		s.state, s.Holder.lastOpened, m.terms[s.Holder.Key].losses = idle, m.now, 0
	}
}

// Exited says that a slot's srun has ended. If the slot never opened, said is what it printed.
func (m *Machine) Exited(s *Slot, failure slurm.StepFailure, said string) {
	m.slots = slices.DeleteFunc(m.slots, func(other *Slot) bool { return other == s })
	switch h := s.Holder; {
	case s.state != opening:
	case failure == slurm.Shortage:
		m.refuseSteps(s.key, slot.Away, leastPause, "cannot start a step just now ("+said+")")
	case h.Foreign:
		m.failForeign(h, failure == slurm.ControllerAway, said)
	case failure == slurm.ControllerAway:
		m.refuseSteps(s.key, slot.Away, leastPause, "cannot reach Slurm's controller ("+said+")")
	case failure == slurm.StepsForbidden && !h.proven():
		m.Release(h)
		m.refuseSteps(h.Key, slot.Never, forbiddenFor, "cannot run job steps from this host ("+said+")")
	default:
		m.Lost(h)
	}
}

func (m *Machine) slotsOf(h *Holder) (slots []*Slot) {
	for _, s := range m.slots {
		if s.Holder == h {
			slots = append(slots, s)
		}
	}
	return slots
}

// Empty reports whether nothing is held, open or wanted.
func (m *Machine) Empty() bool { return len(m.Holders)+len(m.slots)+len(m.callers) == 0 }

// Decide does what is due, and returns when it wants to be called again, if ever.
func (m *Machine) Decide() time.Time {
	m.due = time.Time{}
	for _, c := range m.callers {
		c.demand = m.terms[c.Key].demand(c.Wish)
		if !c.NowhereElse && !m.after(m.shunOwnUntil) {
			c.demand.allocation = ""
		}
	}
	for _, h := range m.Holders {
		m.age(h)
	}
	m.abandonSlowSlots()
	m.share()
	m.grow()
	m.answer()
	m.Holders = slices.DeleteFunc(m.Holders, func(h *Holder) bool { return h.State == Ended })
	return m.due
}
