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

const (
	// growAfter keeps tasks that wait for only a moment from costing a holder.
	growAfter = 100 * time.Millisecond
	// mostWaiting leaves room for batch jobs, where a user may have only so many in the queue.
	mostWaiting = 8
)

func (m *Machine) count(which func(*Holder) bool) (n int) {
	for _, h := range m.Holders {
		if which(h) {
			n++
		}
	}
	return n
}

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
			if h.State == Running && !h.Foreign && !m.isWanted(h) {
				m.Release(h)
			}
		}
	}
}

// addHolder submits one for the first of the callers that may have it, with room for those that ask for the same.
func (m *Machine) addHolder(lacking []*caller) {
	submitting := slices.ContainsFunc(m.Holders, func(h *Holder) bool { return h.State == Submitting })
	for _, c := range lacking {
		served := slices.ContainsFunc(m.Holders, func(h *Holder) bool { return h.serves(c.demand, m.now) })
		if job := c.demand.allocation; job != "" && m.count(func(h *Holder) bool { return h.Foreign && h.Job == job && h.State != Ended }) == 0 {
			m.survey(c)
			continue
		}
		if c.NowhereElse || m.count(func(h *Holder) bool { return h.Foreign && h.waits() }) > 0 {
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
		n = min(n, t.widest(c.demand))
		if m.now.Before(t.crampedUntil) {
			n = min(n, 1)
		}
		n = min(n, m.spare(c, n))
		if n == 0 || m.count((*Holder).waits) >= mostWaiting {
			continue
		}
		c.awaits = queue.Latest(c.awaits, c.unmetSince.Add(startPatience))
		if !submitting && (!served || c.demand.known && m.after(c.unmetSince.Add(growAfter))) {
			submitting = true
			m.submit(c, t, n)
		}
	}
}

func (m *Machine) survey(c *caller) {
	h := &Holder{
		Name: m.NewName(), Key: c.Allocation, State: Submitting, Job: c.Allocation, Foreign: true, keepsSlots: c.NowhereElse,
		Policy: c.Policy, Submitted: m.now, LastUsed: m.now, awaitedUntil: m.now.Add(startPatience),
	}
	m.Learn(h.Key, slurm.Site{}, "")
	m.Holders = append(m.Holders, h)
	c.awaits = h.awaitedUntil
	m.act(Survey{h, c.id})
}

// spare is how many more of a caller's slots its caps allow. Idle holders that are no use to anyone make way.
func (m *Machine) spare(c *caller, wanted int) int {
	for _, h := range m.Holders {
		before := m.spareWithout(c, nil)
		// One with no GPUs is in the way only if CPUs are what is lacking.
		helps := m.spareWithout(c, h) > before || before == 0 && (c.demand.GPUs == 0 || h.Size.GPUs > 0)
		if before < wanted && helps && !h.Foreign && !m.isWanted(h) {
			m.Release(h)
		}
	}
	return m.spareWithout(c, nil)
}

func (m *Machine) spareWithout(c *caller, gone *Holder) int {
	return fit(m.unheld(c.Policy, gone), c.demand.billed(c.demand.Amount))
}

// unheld is what the caps leave, if one holder were gone.
func (m *Machine) unheld(caps Policy, gone *Holder) slurm.Amount {
	free := slurm.Amount{CPUs: caps.CPUs, GPUs: caps.GPUs}
	for _, h := range m.Holders {
		if h != gone && h.State != Ended && !h.Foreign {
			free = plus(free, -1, h.For.billed(h.Size))
		}
	}
	return free
}

func (m *Machine) submit(c *caller, t *terms, n int) {
	h := &Holder{
		Name: m.NewName(), Key: c.Key, State: Submitting, Size: plus(slurm.Amount{}, n, c.demand.Amount),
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
	m.act(Submit{h, c.id, h.request()})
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
		m.act(Tell{c.id, outlook})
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
	case refused != nil && (serving == nil || refused.CPUs == 0):
		return Outlook{Prospect: refused.prospect, Reason: refused.reason, Forbidden: refused.forbidden}
	case c.NowhereElse && serving != nil && serving.State == Running && len(m.usable(c, m.rooms())) == 0:
		return Outlook{Prospect: slot.Never, Reason: neverFits(serving, c.demand)}
	case c.NowhereElse:
		return Outlook{Reason: fmt.Sprintf("a step is slow to start; still waiting (squeue -s -j %s shows what else is using the allocation)", c.Allocation)}
	case !m.after(c.awaits):
		return Outlook{}
	case serving == nil && fit(slurm.Amount{CPUs: c.Policy.CPUs, GPUs: c.Policy.GPUs}, c.demand.billed(c.demand.Amount)) == 0:
		return Outlook{Prospect: slot.Never, Reason: "a job here gets " + describe(c.demand.billed(c.demand.Amount)) + ", which is more than --hold-cpus and --hold-gpus allow"}
	case serving == nil || serving.waits() && c.coming+c.has == 0:
		return Outlook{Prospect: slot.Never}
	}
	return Outlook{Prospect: slot.Busy}
}
