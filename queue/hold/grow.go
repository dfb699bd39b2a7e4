package hold

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/slurm"
)

// This file asks for holders when the slots do not suffice, and tells each caller what to expect.

// mostWaiting leaves room for batch jobs, where a user may have only so many in the queue.
const mostWaiting = 8

func (m *Machine) grow() {
	unpromised := map[*Holder]slurm.Amount{}
	for _, h := range m.Holders {
		unpromised[h] = h.Size
	}
	var lacking []*caller
	for _, c := range m.callers {
		if c.Slots <= c.has {
			c.unmetSince = time.Time{}
		} else if c.unmetSince.IsZero() {
			c.unmetSince = m.now
		}
		for _, h := range m.Holders {
			if !h.waits() || !h.serves(c.demand, m.now) || c.lacks() <= c.expected {
				continue
			}
			size, n := c.demand.in(h, h.Size), c.lacks()-c.expected
			if !h.Foreign && c.demand.known { // until we know the room or the size, it stands for all
				n = min(n, fit(unpromised[h], size))
			}
			unpromised[h] = plus(unpromised[h], -n, size)
			c.expected += n
			c.awaits = queue.Latest(c.awaits, h.awaitedUntil)
		}
		if c.lacks() > c.expected && m.refusalOf(c.demand) == nil {
			lacking = append(lacking, c)
		}
	}
	if len(lacking) > 0 {
		m.addHolder(lacking)
	}
	// Idle holders may have the very CPUs that a caller's batch jobs wait for.
	if slices.ContainsFunc(m.callers, func(c *caller) bool { return c.Blocked }) {
		for _, h := range m.Holders {
			if h.State == Running {
				m.makeWay(h)
			}
		}
	}
}

// makeWay ends a holder of ours that is no use to anyone just now.
func (m *Machine) makeWay(h *Holder) {
	if !h.Foreign && !m.isWanted(h) {
		m.Release(h)
	}
}

// addHolder submits one for the first of the callers that may have it, with room for those that ask for the same.
func (m *Machine) addHolder(lacking []*caller) {
	for _, c := range lacking {
		if job := c.demand.allocation; job != "" && queue.Count(m.Holders, func(h *Holder) bool { return h.Foreign && h.Job == job && h.State != Ended }) == 0 {
			m.survey(c)
			continue
		}
		if c.NowhereElse || queue.Count(m.Holders, func(h *Holder) bool { return h.Foreign && h.waits() }) > 0 {
			c.awaits = queue.Latest(c.awaits, c.unmetSince.Add(startPatience))
			continue
		}
		n := 0
		for _, other := range lacking {
			if other.demand == c.demand {
				n += other.lacks() - other.expected
			}
		}
		t := m.terms[c.Key]
		n = m.withinCaps(c, min(n, t.widest(c.demand, m.now)))
		if n == 0 || queue.Count(m.Holders, (*Holder).waits) >= mostWaiting {
			continue
		}
		c.awaits = queue.Latest(c.awaits, c.unmetSince.Add(startPatience))
		if queue.Count(m.Holders, func(h *Holder) bool { return h.State == Submitting }) == 0 {
			m.submit(c, t, n)
		}
	}
}

func (m *Machine) survey(c *caller) {
	h := &Holder{
		Name: newName(), Key: c.Allocation, State: Submitting, Job: c.Allocation, Foreign: true, keepsSlots: c.NowhereElse,
		Policy: c.Policy, Submitted: m.now, LastUsed: m.now, awaitedUntil: m.now.Add(startPatience),
	}
	m.Learn(h.Key, slurm.Site{}, "")
	m.Holders = append(m.Holders, h)
	c.awaits = h.awaitedUntil
	m.Effects.Survey(h, c.id)
}

// withinCaps is how many of the slots that a caller wants its caps allow, once idle holders have made way.
func (m *Machine) withinCaps(c *caller, wanted int) int {
	each := c.demand.billed(c.demand.Amount)
	wanted = min(wanted, fit(c.Policy.caps(), each))
	for _, h := range m.Holders {
		if left := plus(m.unheld(c.Policy), -wanted, each); left.CPUs < 0 || left.GPUs < 0 && each.GPUs > 0 && h.Size.GPUs > 0 {
			m.makeWay(h)
		}
	}
	return min(wanted, fit(m.unheld(c.Policy), each))
}

func (p Policy) caps() slurm.Amount { return slurm.Amount{CPUs: p.CPUs, GPUs: p.GPUs} }

// unheld is what the caps leave.
func (m *Machine) unheld(policy Policy) slurm.Amount {
	free := policy.caps()
	for _, h := range m.Holders {
		if h.State != Ended && !h.Foreign {
			free = plus(free, -1, h.For.billed(h.Size))
		}
	}
	return free
}

func (m *Machine) submit(c *caller, t *terms, n int) {
	h := &Holder{
		Name: newName(), Key: c.Key, State: Submitting, Size: plus(slurm.Amount{}, n, c.demand.Amount),
		Policy: c.Policy, For: c.demand, tasks: n, Submitted: m.now, LastUsed: m.now, awaitedUntil: m.now.Add(startPatience),
	}
	if c.demand.time > 0 {
		h.Limit = queue.WholeMinutes(c.Policy.Open + c.demand.time)
	}
	if t.maxTime > 0 && h.Limit > t.maxTime {
		h.Limit, h.Capped = t.maxTime, true
	}
	m.Holders = append(m.Holders, h)
	for _, other := range m.callers {
		if h.serves(other.demand, m.now) {
			other.awaits = queue.Latest(other.awaits, h.awaitedUntil)
		}
	}
	m.Effects.Submit(h, c.id)
}

// answer tells each caller what has changed for it.
func (m *Machine) answer() {
	for _, c := range m.callers {
		outlook := m.outlook(c)
		outlook.Turn, outlook.QueueTime = c.Turn, m.terms[c.Key].queueTime
		if c.told != nil && *c.told == outlook {
			continue
		}
		c.told = new(outlook)
		// A recipe makes thousands of calls, and is told once.
		if t := m.terms[c.Key]; outlook.Prospect == slot.Never && outlook.Reason != "" && !c.NowhereElse {
			if t.told {
				outlook.Reason = ""
			}
			t.told = true
		}
		m.Effects.Tell(c.id, outlook)
	}
}

func (m *Machine) outlook(c *caller) Outlook {
	var serving *Holder
	for _, h := range m.Holders {
		if h.serves(c.demand, m.now) {
			serving = cmp.Or(serving, h)
		}
	}
	refused := m.refusalOf(c.demand)
	switch {
	case c.Slots <= c.has:
		return Outlook{}
	case refused != nil && (serving == nil || refused.of == nil):
		return Outlook{Prospect: refused.prospect, Reason: refused.reason}
	case c.NowhereElse && serving != nil && serving.State == Running && len(m.usable(c, m.rooms())) == 0:
		return Outlook{Prospect: slot.Never, Reason: neverFits(serving, c.demand)}
	case c.NowhereElse:
		return Outlook{Reason: fmt.Sprintf("a step is slow to start; still waiting (squeue -s -j %s shows what else is using the allocation)", c.Allocation)}
	case !m.after(c.awaits):
		return Outlook{}
	case serving == nil && fit(c.Policy.caps(), c.demand.billed(c.demand.Amount)) == 0:
		return Outlook{Prospect: slot.Never, Reason: "a job here gets " + describe(c.demand.billed(c.demand.Amount)) + ", which is more than --hold-cpus and --hold-gpus allow"}
	case serving == nil || serving.waits() && c.coming+c.has == 0:
		return Outlook{Prospect: slot.Never}
	}
	return Outlook{Prospect: slot.Busy}
}
