package hold

import (
	"cmp"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/slurm"
)

// terms is what the site allows the holders of one key: what it shows, and what it has refused.
type terms struct {
	site      slurm.Site
	partition string
	// node is the largest, or zero if that is hidden.
	node                 slurm.Amount
	defaultTime, maxTime time.Duration
	defaults             slurm.Defaults

	trust trust
	// measured has what a job of one task has been granted.
	measured map[slurm.Ask]slurm.Amount
	// undivided says that holders get GRES which we cannot share out, and so have one slot each.
	undivided bool

	// mostCPUs is for one holder.
	mostCPUs int
	// crampedUntil is until when each holder is for one task, since a wider one has found no room.
	crampedUntil time.Time
	queueTime    time.Duration
	losses       int
	refusals     []*refusal
	// told says that a call has been given a refusal's reason.
	told bool
}

// refusal is why a demand gets no holder, for a while.
type refusal struct {
	demand
	prospect  slot.Prospect
	reason    string
	until     time.Time
	forbidden bool
}

const (
	// remembered is how long it takes until a holder that was refused, or had no room, is tried again.
	remembered = time.Minute
	// leastPause is the same for a step that could not start.
	leastPause = 3 * time.Second
	// mostLosses is how many holders may fail before one has run a step.
	mostLosses = 3
)

// newTerms takes, of several partitions, what holds in all of them.
func newTerms(site slurm.Site, partition string) *terms {
	t := &terms{site: site, partition: partition, defaults: site.Defaults(partition), measured: map[slurm.Ask]slurm.Amount{}}
	if site.MaySurprise(partition) {
		t.trust = unchecked
	}
	for _, p := range site.Named(partition) {
		t.node = slurm.Amount{CPUs: queue.Least(t.node.CPUs, p.NodeCPUs), Memory: queue.Least(t.node.Memory, p.NodeMemory), GPUs: queue.Least(t.node.GPUs, p.NodeGPUs)}
		t.maxTime, t.defaultTime = queue.Least(t.maxTime, p.MaxTime), queue.Least(t.defaultTime, cmp.Or(p.DefaultTime, p.MaxTime))
	}
	return t
}

// widest is how many slots for a demand one holder may have.
func (t *terms) widest(d demand) int {
	n := queue.MaxTasks
	if t.node.CPUs > 0 {
		n = min(fit(t.node, d.Amount), t.node.CPUs/(d.CPUs*d.billedPerCPU))
	}
	if !d.known || t.undivided || t.defaults.Node.CPUs > 0 {
		n = 1
	}
	if t.mostCPUs > 0 {
		n = min(n, max(t.mostCPUs/d.CPUs, 1))
	}
	if t.maxTime > 0 && d.time > t.maxTime {
		return 0
	}
	return n
}

// shrink ends a holder that the site will not run, and makes the next one smaller if it can.
func (m *Machine) shrink(h *Holder, topic slurm.Topic, said string) {
	m.enter(h, Ended)
	t, least := m.terms[h.Key], queue.WholeMinutes(max(h.For.asked.Time, time.Minute))
	switch {
	case topic == slurm.AboutTime && h.Limit > least:
		t.maxTime = max(cmp.Or(t.site.ShorterThan(h.Limit, t.partition), queue.WholeMinutes(h.Limit/2)), least)
	case topic == slurm.AboutSize && h.tasks > 1:
		t.mostCPUs = h.tasks / 2 * h.For.CPUs
	default:
		m.refuse(h.For, "Slurm refuses to hold an allocation ("+said+")")
	}
}

// countLoss refuses a demand whose holders keep failing.
func (m *Machine) countLoss(h *Holder, reason string) {
	m.terms[h.Key].losses++
	if m.terms[h.Key].losses >= mostLosses {
		m.refuse(h.For, reason)
	}
}

func (m *Machine) refuse(d demand, reason string) {
	t := m.terms[d.key]
	t.refusals, t.losses = append(t.refusals, &refusal{demand: d, prospect: slot.Never, reason: reason, until: m.now.Add(remembered)}), 0
}

// refusalOf finds one that still holds for a demand. One with no size holds for all.
func (m *Machine) refusalOf(d demand) *refusal {
	t := m.terms[d.key]
	t.refusals = slices.DeleteFunc(t.refusals, func(r *refusal) bool { return m.after(r.until) })
	for _, r := range t.refusals {
		if r.CPUs == 0 || r.asked == d.asked {
			return r
		}
	}
	return nil
}
