package hold

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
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
	memory               slurm.DefaultMemory
	// grain is the fewest CPUs that a job can get: 2 where it gets both threads of a core.
	grain int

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
	// mostLosses is how many holders may fail before one has run a step.
	mostLosses = 3
)

// newTerms takes, of several partitions, what holds in all of them.
func newTerms(site slurm.Site, partition string) *terms {
	t := &terms{site: site, partition: partition, memory: site.Memory, grain: 1}
	for _, p := range site.Named(partition) {
		t.node = slurm.Amount{CPUs: queue.Least(t.node.CPUs, p.NodeCPUs), Memory: queue.Least(t.node.Memory, p.NodeMemory), GPUs: queue.Least(t.node.GPUs, p.NodeGPUs)}
		t.maxTime, t.defaultTime = queue.Least(t.maxTime, p.MaxTime), queue.Least(t.defaultTime, cmp.Or(p.DefaultTime, p.MaxTime))
		t.memory = cmp.Or(p.Memory, t.memory)
		if site.WholeCores {
			t.grain = max(t.grain, p.ThreadsPerCore)
		}
	}
	return t
}

// demand is what one task would get under sbatch. No memory means its CPUs' share, and no time no limit.
type demand struct {
	key string
	slurm.Amount
	time time.Duration
	// asked is what the call said itself.
	asked queue.Resources
}

func (t *terms) demand(w Wish) demand {
	d := demand{key: w.Key, asked: w.Request, time: cmp.Or(w.Request.Time, queue.Least(t.defaultTime, t.maxTime))}
	d.CPUs, d.GPUs = (max(w.CPUs, 1)+t.grain-1)/t.grain*t.grain, w.Request.GPUs
	request := w.Request
	request.Threads = d.CPUs
	d.Memory = cmp.Or(queue.Size(request.TotalMemory().Megabytes())*queue.MiB, t.memory.PerCPU*queue.Size(d.CPUs), t.memory.PerNode)
	return d
}

// in is the size of a slot for the demand, on a node of which the allocation has this much.
func (d demand) in(room slurm.Amount) slurm.Amount {
	size := d.Amount
	if room.Memory == 0 || size.Memory == 0 { // its CPUs' share, which is none where memory is not rationed
		size.Memory = room.Memory / queue.MiB * queue.Size(size.CPUs) / queue.Size(max(room.CPUs, 1)) * queue.MiB
	}
	return size
}

// fit is how many of need fit in free.
func fit(free, need slurm.Amount) int {
	n := free.CPUs / max(need.CPUs, 1)
	if need.Memory > 0 {
		n = min(n, int(free.Memory/need.Memory))
	}
	if need.GPUs > 0 {
		n = min(n, free.GPUs/need.GPUs)
	}
	return max(n, 0)
}

func plus(a slurm.Amount, times int, b slurm.Amount) slurm.Amount {
	return slurm.Amount{CPUs: a.CPUs + times*b.CPUs, Memory: a.Memory + queue.Size(times)*b.Memory, GPUs: a.GPUs + times*b.GPUs}
}

// widest is how many slots for a demand one holder may have.
func (t *terms) widest(d demand) int {
	n := queue.MaxTasks
	if t.node.CPUs > 0 {
		n = fit(t.node, d.Amount)
	}
	if t.mostCPUs > 0 {
		n = min(n, max(t.mostCPUs/d.CPUs, 1))
	}
	if t.maxTime > 0 && d.time > t.maxTime {
		return 0
	}
	return n
}

// request is what a holder asks for, in the call's own terms.
func (t *terms) request(h *Holder) queue.Resources {
	request := h.For.asked
	request.Threads, request.GPUs, request.Time = h.Size.CPUs, h.Size.GPUs, h.Limit
	switch {
	case request.Memory == 0 && (t.memory.PerNode == 0 || h.Size == h.For.Amount): // the default will do
	case request.MemoryPerCPU:
		request.Memory = cmp.Or(request.Memory, h.Size.Memory/queue.Size(h.Size.CPUs))
	default:
		request.Memory = h.Size.Memory
	}
	return request
}

// shrink ends a holder that the site will not run, and makes the next one smaller if it can.
func (m *Machine) shrink(h *Holder, topic slurm.Topic, said string) {
	m.enter(h, Ended)
	t, least := m.terms[h.Key], queue.WholeMinutes(max(h.For.asked.Time, time.Minute))
	switch {
	case topic == slurm.AboutTime && h.Limit > least:
		t.maxTime = max(cmp.Or(t.site.ShorterThan(h.Limit, t.partition), queue.WholeMinutes(h.Limit/2)), least)
	case topic == slurm.AboutSize && fit(h.Size, h.For.Amount) > 1:
		t.mostCPUs = h.Size.CPUs / 2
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

// neverFits explains why no node of the user's own allocation can have a task.
func neverFits(h *Holder, d demand) string {
	var shares []string
	for _, room := range h.Rooms {
		if share := describe(room.Amount); !slices.Contains(shares, share) {
			shares = append(shares, share)
		}
	}
	return fmt.Sprintf("a task asks for %s, which can never fit: the nodes of job %s have %s; ask for less, or use --backend slurm",
		describe(d.Amount), h.Job, strings.Join(shares, ", or "))
}

func describe(amount slurm.Amount) string {
	text := fmt.Sprintf("%d CPUs", amount.CPUs)
	if amount.Memory > 0 {
		text += ", " + amount.Memory.String()
	}
	return strings.NewReplacer(" 1 CPUs", " 1 CPU", " 1 GPUs", " 1 GPU").Replace(fmt.Sprintf(" %s and %d GPUs", text, amount.GPUs))[1:]
}
