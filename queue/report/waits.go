package report

import (
	"cmp"
	"maps"
	"slices"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// This file finds the waits that --hold, --hold-gpus and --pack would have saved. docs/failures.md states the figures.

const (
	minSlowStarts   = 3
	packedJobLength = Seconds(60)
	minPackedJobs   = 10 // so that a packed call still runs in parallel
	minPackSaving   = Seconds(5)
	maxPacksWeighed = 10_000
)

// slowStarts is the batch calls that spent a quarter or more of their time
// waiting for their first task to start, which is the wait that --hold removes.
type slowStarts struct {
	calls int
	wait  Seconds
	// gpuChanges has each time at which they came to want more GPUs, or fewer.
	gpuChanges map[journal.Time]int
}

func (s *slowStarts) add(wait Seconds, active Period, gpus int) {
	if wait < 0.25 || wait < active.Length()/4 {
		return
	}
	s.calls++
	s.wait += wait
	if gpus > 0 {
		s.gpuChanges[active.From] += gpus
		s.gpuChanges[active.To] -= gpus
	}
}

func (s *slowStarts) matter(elapsed Seconds) bool {
	return s.calls >= minSlowStarts && s.wait >= elapsed/10
}

// gpusAtOnce is the most that the calls wanted together.
func (s *slowStarts) gpusAtOnce() (most int) {
	wanted := 0
	for _, at := range slices.Sorted(maps.Keys(s.gpuChanges)) {
		wanted += s.gpuChanges[at]
		most = max(most, wanted)
	}
	return most
}

// packing is what a step's batch tasks say about --pack.
type packing struct {
	// These are of attempts that were each a job of their own.
	unpacked                   int
	unpackedWall, unpackedWait Seconds
	largestCall                int

	// These are of the call that is being read, if it has packs of a fixed size.
	wallByJob   map[string]Seconds
	longestTask Seconds
	// uneven says that a call waited long for one such pack.
	uneven bool
}

func (p *packing) add(c *terms, attempt *journal.Attempt) {
	run, wait := runOf(attempt), waitOf(attempt)
	switch {
	case attempt.State != queue.Completed || !run.Known():
	case c.hasJobsOfTheirOwn() && wait.Known():
		p.unpacked++
		p.unpackedWall += run.Length()
		p.unpackedWait += wait.Length()
		p.largestCall = max(p.largestCall, c.tasks)
	case c.Backend == journal.OnSlurm && c.pack() > 1 && c.tasks/c.pack() <= maxPacksWeighed:
		p.wallByJob[attempt.Job] += run.Length()
		p.longestTask = max(p.longestTask, run.Length())
	}
}

// endCall compares the slowest pack with the same jobs sharing the tasks evenly.
func (p *packing) endCall() {
	var total, slowest Seconds
	for _, wall := range p.wallByJob {
		total, slowest = total+wall, max(slowest, wall)
	}
	even := max(total/Seconds(cmp.Or(len(p.wallByJob), 1)), p.longestTask)
	p.uneven = p.uneven || slowest >= 2*even && slowest-even >= minPackSaving
	clear(p.wallByJob)
	p.longestTask = 0
}

func (p *packing) suggest(step *StepUsage) {
	if p.unpacked > 0 && p.unpackedWait > p.unpackedWall {
		meanWall := max(p.unpackedWall/Seconds(p.unpacked), 0.001)
		if pack := min(int(packedJobLength/meanWall), p.largestCall/minPackedJobs); pack > 1 {
			step.SuggestedPack = &pack
		}
	}
	step.SuggestedPackAuto = p.uneven || step.SuggestedPack != nil
}
