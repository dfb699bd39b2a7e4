package hold

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// This file sizes a slot like the batch job that it stands in for. We predict that from what the
// site shows, and check each holder against it. Where Slurm grants something else, we measure:
// the first holder for each Ask is then for one task, and has the very flags of its batch job.

// trust is how far a site's grants follow from what it shows.
type trust int

const (
	predictable trust = iota
	// unchecked sites have a plugin, whole nodes, or nodes of several kinds. One holder that is as predicted clears them.
	unchecked
	unpredictable
)

// demand is what one task would get under sbatch. No memory means its CPUs' share, and no time no limit.
type demand struct {
	key string
	slurm.Amount
	time time.Duration
	// known says that Amount needs no measuring.
	known bool
	// billedPerCPU is 2 where each CPU takes both threads of a core.
	billedPerCPU int

	// ask and asked are what the call said itself.
	ask   slurm.Ask
	asked queue.Resources
	// allocation is the user's own job, if the task may run there, and nowhereElse says that it must.
	allocation  string
	nowhereElse bool
	site        slurm.Defaults
	trust       trust
}

func (t *terms) demand(w Wish) demand {
	d := demand{
		key: w.Key, time: cmp.Or(w.Request.Time, queue.Least(t.defaultTime, t.maxTime)), billedPerCPU: 1,
		ask: w.Ask, asked: w.Request, allocation: w.Allocation, nowhereElse: w.NowhereElse, site: t.defaults, trust: t.trust,
	}
	if d.ask.OneThread { // the holder's shares then count cores
		d.site.Grain, d.billedPerCPU = 1, t.site.CPUsPerCore(t.partition)
		d.site.Node.CPUs /= d.billedPerCPU
	}
	d.Amount, d.known = t.measured[d.ask]
	if !d.known {
		d.Amount, d.known = d.site.Grant(d.ask), t.trust == predictable
	}
	return d
}

// in is the size of a slot for the demand, on a node of which a holder has this much.
func (d demand) in(h *Holder, room slurm.Amount) slurm.Amount {
	size, grain := d.Amount, max(h.defaults.Grain, 1)
	size.CPUs = (size.CPUs + grain - 1) / grain * grain
	if h.Foreign { // nothing can be measured here, and whoever has a whole node wants it shared out
		defaults := h.defaults
		defaults.Memory, defaults.PerGPU = d.site.Memory, cmp.Or(d.site.PerGPU, defaults.PerGPU)
		size = defaults.Grant(d.ask)
	}
	share := room.Memory / queue.MiB * queue.Size(size.CPUs) / queue.Size(max(room.CPUs, 1)) * queue.MiB
	switch {
	case room.Memory == 0 || size.Memory == 0: // the share is none where memory is not rationed
		size.Memory = share
	case h.Foreign && d.ask.Memory == 0 && d.trust != predictable:
		size.Memory = max(size.Memory, share)
	}
	return size
}

// billed is what an amount for this demand counts against the caps.
func (d demand) billed(amount slurm.Amount) slurm.Amount {
	return slurm.Amount{CPUs: amount.CPUs * d.billedPerCPU, GPUs: amount.GPUs}
}

// gres is the --gres of a slot of this size.
func (d demand) gres(h *Holder, size slurm.Amount) string {
	switch {
	case h.otherGres != "":
		return h.otherGres
	case size.GPUs != slurm.CountGPUs(d.ask.Gres):
		return fmt.Sprint("gpu:", size.GPUs)
	}
	return d.ask.Gres
}

// request is what a holder asks for, in the call's own terms.
func (h *Holder) request() queue.Resources {
	d, request := h.For, h.For.asked
	request.Time = h.Limit
	if h.tasks == 1 {
		return request
	}
	request.Threads, request.GPUs = h.Size.CPUs, h.tasks*request.GPUs
	byDefault := d.site.Grant(slurm.Ask{CPUs: h.Size.CPUs, GPUs: h.Size.GPUs}).Memory
	switch cpus := int64(h.Size.CPUs); {
	case request.Memory == 0 && byDefault == h.Size.Memory:
	case request.MemoryPerCPU:
		request.Memory = queue.Size((h.Size.Memory.Megabytes()+cpus-1)/cpus) * queue.MiB
	default:
		request.Memory = h.Size.Memory
	}
	return request
}

// check compares what a holder has been granted with what it was expected to get, and ends one that cannot serve.
func (m *Machine) check(h *Holder, expected slurm.Amount, allocation slurm.Allocation) {
	t, d := m.terms[h.Key], &h.For
	_, measured := t.measured[d.ask]
	h.otherGres = allocation.OtherGres
	t.undivided = t.undivided || h.otherGres != ""
	asExpected := h.Size.CPUs == expected.CPUs && h.Size.GPUs == expected.GPUs &&
		(h.Size.Memory == expected.Memory || h.Size.Memory == 0 || expected.Memory == 0 && d.known)
	switch {
	case len(h.Rooms) > 1 || allocation.InContainer || h.Size.GPUs < d.GPUs && h.Size.GPUs < d.ask.GPUs:
		m.enter(h, Ended)
		m.refuse(*d, "steps would not run as batch jobs do in what Slurm has granted ("+describe(h.Size)+")")
		return
	case h.tasks > 1 && (h.otherGres != "" || !asExpected && !measured):
		t.trust = unpredictable
		m.enter(h, Ended)
		return
	case !measured && (!asExpected || !d.known):
		t.measure(d.ask, h.Size, asExpected)
		d.Amount, d.known = h.Size, true
	}
	if free := m.unheld(h.Policy); h.Size.CPUs > expected.CPUs && free.CPUs < 0 || h.Size.GPUs > expected.GPUs && free.GPUs < 0 {
		m.shrink(h, slurm.AboutSize, "it grants "+describe(h.Size)+", which is more than --hold-cpus or --hold-gpus leaves")
	} else if !h.serves(*d, m.now) {
		m.enter(h, Ended)
		m.refuse(*d, "a held allocation got only "+describe(h.Size))
	}
}

func (t *terms) measure(ask slurm.Ask, granted slurm.Amount, asExpected bool) {
	t.measured[ask] = granted
	if !asExpected {
		t.trust = unpredictable
	} else if t.trust == unchecked && t.defaults.Node.CPUs == 0 {
		t.trust = predictable
	}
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

// neverFits explains why no node of the user's own allocation can have a task.
func neverFits(h *Holder, d demand) string {
	var shares []string
	for _, room := range h.Rooms {
		if share := describe(room.Amount); !slices.Contains(shares, share) {
			shares = append(shares, share)
		}
	}
	return fmt.Sprintf("a task asks for %s, which can never fit: the nodes of job %s have %s; ask for less, or use --backend slurm",
		describe(h.defaults.Grant(d.ask)), h.Job, strings.Join(shares, ", or "))
}

func describe(amount slurm.Amount) string {
	text := fmt.Sprintf("%d CPUs", amount.CPUs)
	if amount.Memory > 0 {
		text += ", " + amount.Memory.String()
	}
	return strings.NewReplacer(" 1 CPUs", " 1 CPU", " 1 GPUs", " 1 GPU").Replace(fmt.Sprintf(" %s and %d GPUs", text, amount.GPUs))[1:]
}
