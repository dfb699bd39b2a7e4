package report

import (
	"strconv"
	"strings"
	"time"

	"kaldiq/queue/folder"
	"kaldiq/queue/hold"
	"kaldiq/queue/journal"
)

// This file measures how long held allocations stood idle, which is billed like any other time.

// holder is one held allocation.
type holder struct {
	journal.Holder
	// ended is when its keeper saw it end, if that was noted, and lastUsed when its last task did.
	ended, lastUsed journal.Time
	// busyCPU is the CPU time that each step's tasks had in it. Nil stands for the steps that the pattern left out.
	busyCPU map[*StepUsage]Seconds
	busyGPU Seconds
	// partlySeen says that it may have had tasks whose times we do not know.
	partlySeen bool
}

// idleMeter adds up the time in holders.
type idleMeter struct {
	tree    *Tree
	byToken map[string]*holder
	// byJob has the holders of the call that is being read. A job's id may be another's later.
	byJob map[string]*holder
}

func (m *idleMeter) add(c *call, asked *terms, step *StepUsage, record journal.Record) {
	if used := record.Holder; used != nil && used.Started > 0 && hold.NameOf(used.Token) != "" {
		m.addUser(c, asked, step, used)
	}
	attempt := record.Attempt
	if attempt == nil || len(m.byJob) == 0 {
		return
	}
	job, _, _ := strings.Cut(attempt.Job, ".")
	switch h, run := m.byJob[job], runOf(attempt); {
	case h == nil || attempt.NeverStarted:
	case !run.Known():
		h.partlySeen = true
	default:
		h.busyCPU[step] += run.Length() * Seconds(asked.cpusOf(attempt))
		h.busyGPU += run.Length() * Seconds(asked.requestOf(attempt).GPUs)
		h.lastUsed = max(h.lastUsed, run.To)
	}
}

func (m *idleMeter) addUser(c *call, asked *terms, step *StepUsage, used *journal.Holder) {
	h := m.byToken[used.Token]
	if h == nil {
		h = &holder{Holder: *used, lastUsed: used.Started, busyCPU: map[*StepUsage]Seconds{}}
		m.byToken[used.Token] = h
	}
	m.byJob[used.Job] = h
	h.busyCPU[step] += 1e-9 // one that ran no task is still this step's
	h.IdleSeconds = max(h.IdleSeconds, used.IdleSeconds)
	if h.ended == 0 {
		h.ended = readEnd(hold.EndFile(m.tree.path(c.queueDir), hold.NameOf(used.Token)))
	}
	// All of a recipe's experiments share its holders.
	h.partlySeen = h.partlySeen || strings.HasPrefix(m.tree.Root, folder.Real(asked.Dir)+"/")
	h.partlySeen = h.partlySeen || !c.ended
}

func (m *idleMeter) endCall() { clear(m.byJob) }

// readEnd is 0 if there is no such file.
func readEnd(path string) journal.Time {
	seconds, _ := strconv.ParseFloat(strings.TrimSpace(string(folder.Start(path))), 64)
	return journal.Time(seconds)
}

// addOthers counts the tasks that the experiments which the pattern left out had in the same holders.
func (m *idleMeter) addOthers() {
	if len(m.byToken) == 0 {
		return
	}
	others := Tree{Journals: m.tree.others}
	for _, c := range others.calls() {
		if c.held {
			for asked, record := range others.records(c) {
				m.add(c, asked, nil, record)
			}
			m.endCall()
		}
	}
}

// share gives each step a part of its holders' idle time, in proportion to its use of them. It reports whether the figures may be too high.
func (m *idleMeter) share(now time.Time) (atMost bool) {
	for _, h := range m.byToken {
		life := Period{h.Started, max(h.ended, h.lastUsed)}
		if h.ended == 0 {
			life.To = max(min(h.lastUsed+journal.Time(h.IdleSeconds), journal.At(now)), h.lastUsed)
		}
		if !life.Known() {
			continue
		}
		var busy Seconds
		for _, used := range h.busyCPU {
			busy += used
		}
		for step, used := range h.busyCPU {
			if step != nil {
				accumulate(&step.IdleCPU, max(life.Length()*Seconds(h.CPUs)-busy, 0)*used/busy)
				accumulate(&step.IdleGPU, max(life.Length()*Seconds(h.GPUs)-h.busyGPU, 0)*used/busy)
				atMost = atMost || h.partlySeen
			}
		}
	}
	return atMost
}
