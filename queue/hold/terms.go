package hold

import (
	"cmp"
	"maps"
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

	// crampedUntil is until when each holder is for one task, since a wider one has been refused or has found no room.
	crampedUntil time.Time
	queueTime    time.Duration
	losses       int
	refusals     []*refusal
	// told says that a call has been given a refusal's reason.
	told bool
}

// refusal is why calls get no holder, for a while.
type refusal struct {
	// of is the one request that it holds for. Without that it holds for all, and no slot is opened either.
	of       *queue.Resources
	prospect slot.Prospect
	reason   string
	until    time.Time
}

const (
	// remembered is how long it takes until a holder that was refused, or had no room, is tried again.
	remembered = time.Minute
	// leastPause is the same for a step that could not start.
	leastPause = 3 * time.Second
	// forbiddenFor is the same for the site's ban on steps, so that a recipe pays for only one holder.
	forbiddenFor = 24 * time.Hour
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
func (t *terms) widest(d demand, now time.Time) int {
	n := queue.MaxTasks
	if t.node.CPUs > 0 {
		n = min(fit(t.node, d.Amount), t.node.CPUs/(d.CPUs*d.billedPerCPU))
	}
	if !d.known || t.undivided || t.defaults.Node.CPUs > 0 || now.Before(t.crampedUntil) {
		n = 1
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
		t.crampedUntil = m.now.Add(remembered)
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
	t.refusals, t.losses = append(t.refusals, &refusal{&d.asked, slot.Never, reason, m.now.Add(remembered)}), 0
}

// refuseSteps has the calls of a key make do with the slots that are open.
func (m *Machine) refuseSteps(key string, prospect slot.Prospect, pause time.Duration, reason string) {
	m.terms[key].refusals = append(m.terms[key].refusals, &refusal{nil, prospect, reason, m.now.Add(pause)})
}

// hasRefused reports whether a call has been told why it gets no holder.
func (m *Machine) hasRefused() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(m.terms)), func(t *terms) bool { return t.told })
}

// refusalOf finds one that still holds for a demand.
func (m *Machine) refusalOf(d demand) *refusal {
	t := m.terms[d.key]
	t.refusals = slices.DeleteFunc(t.refusals, func(r *refusal) bool { return m.after(r.until) })
	for _, r := range t.refusals {
		if r.of == nil || *r.of == d.asked {
			return r
		}
	}
	return nil
}
