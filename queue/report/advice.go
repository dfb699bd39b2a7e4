package report

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// What suggestions rest on. docs/reports.md states these.
const (
	// Below this the sampler reads low, and start-up outweighs the work.
	shortestTrusted = Seconds(1)
	memoryHeadroom  = 1.25
	// A pipeline that keeps 1.2 CPUs busy is not worth a second one.
	threadSlack = 0.25

	packedJobLength = Seconds(60)
	minPackedJobs   = 10 // so that a packed call still runs in parallel

	minSlowStarts = 3
)

// evidence is what a step's attempts say about what to request.
type evidence struct {
	// The first three are of completed attempts: one that crashed had not yet shown its needs.
	trusted     bool // one of them ran for long enough to be measured
	peak        queue.Size
	busiestCPUs float64
	// tooLittle is the most memory with which an attempt was killed for memory.
	tooLittle queue.Size

	// These are of attempts that were each a batch job of their own.
	unpacked                   int
	unpackedWall, unpackedWait Seconds
	largestCall                int
	lastHeader                 *journal.Call
}

func killedForMemory(attempt *journal.Attempt) bool {
	return attempt.Cause == queue.OutOfMemory || attempt.Cause == queue.MaybeMemory
}

func (e *evidence) weigh(header *journal.Call, attempt *journal.Attempt) {
	if killedForMemory(attempt) {
		e.tooLittle = max(e.tooLittle, cmp.Or(attempt.GrantedMemory, attempt.RequestedMemory, attempt.PeakMemory))
	}
	run, wait := runOf(attempt), waitOf(attempt)
	if attempt.State != queue.Completed || !run.known() {
		return
	}
	e.peak = max(e.peak, attempt.PeakMemory)
	if run.length() >= shortestTrusted {
		e.trusted = true
		if cpu, isKnown := cpuOf(attempt); isKnown {
			e.busiestCPUs = max(e.busiestCPUs, float64(cpu/run.length()), threadSlack*2)
		}
	}
	if header.Backend == journal.OnSlurm && header.Pack <= 1 && wait.known() {
		e.unpacked++
		e.unpackedWall += run.length()
		e.unpackedWait += wait.length()
		if header != e.lastHeader { // Len walks every span
			e.largestCall, e.lastHeader = max(e.largestCall, header.Tasks.Len()), header
		}
	}
}

func (e *evidence) suggest(step *StepUsage) {
	threads := max(step.Threads, 1)
	if e.busiestCPUs > 0 {
		threads = int(math.Ceil(e.busiestCPUs - threadSlack))
		step.SuggestedThreads = &threads
	}
	if need := e.memoryNeed(); need > 0 {
		if step.memoryPerCPU {
			need /= float64(threads)
		}
		step.SuggestedMem = new(roundUp(need).Flag())
	}
	if e.unpacked > 0 && e.unpackedWait > e.unpackedWall {
		meanWall := max(e.unpackedWall/Seconds(e.unpacked), 0.001)
		if pack := min(int(packedJobLength/meanWall), e.largestCall/minPackedJobs); pack > 1 {
			step.SuggestedPack = &pack
		}
	}
}

// memoryNeed is in bytes for a whole task, or 0 if there is no telling.
func (e *evidence) memoryNeed() float64 {
	switch {
	case e.tooLittle > 0 && e.peak <= e.tooLittle:
		// No task has finished with more, so how much more is a guess.
		return 2 * float64(e.tooLittle)
	case e.trusted || e.tooLittle > 0:
		return memoryHeadroom * float64(e.peak)
	}
	return 0
}

// roundUp gives a size that a person would write: 300M, 1500M, 6G.
func roundUp(bytes float64) queue.Size {
	unit := 100 * queue.MiB
	if bytes > float64(2000*queue.MiB) {
		unit = queue.GiB
	}
	if bytes == float64(queue.GiB) {
		return queue.GiB
	}
	return queue.Size(math.Ceil(min(bytes, 1<<60)/float64(unit))) * unit
}

// slowStarts is the batch calls that spent a quarter or more of their time
// waiting for their first task to start, which is the wait that --hold removes.
type slowStarts struct {
	calls int
	wait  Seconds
}

func (s *slowStarts) add(wait, elapsed Seconds) {
	if wait >= 0.25 && wait >= elapsed/4 {
		s.calls++
		s.wait += wait
	}
}

// Summary says where the time went, and what the sums leave out.
func (u *Usage) Summary() []string {
	summary := []string{fmt.Sprintf("Calls were under way for %v.", u.Elapsed)}
	if u.Queued != nil && u.Elapsed > 0 {
		summary[0] += fmt.Sprintf(" Of that, %v (%v) went to the queue: tasks waited for Slurm and none ran.",
			*u.Queued, Share(*u.Queued/u.Elapsed))
	}
	var attempts, unknown, neverStarted, unfinished int
	for _, step := range u.Steps {
		attempts, unknown = attempts+step.Attempts, unknown+step.UnknownAttempts
		neverStarted, unfinished = neverStarted+step.NeverStarted, unfinished+step.Unfinished
	}
	if unknown > 0 {
		summary = append(summary, fmt.Sprintf("Wall time is unknown for %d of %s (no start or end time); the sums leave that out.",
			unknown, Count(attempts, "attempt")))
	}
	if neverStarted > 0 {
		summary = append(summary, Count(neverStarted, "attempt")+" never started.")
	}
	if unfinished > 0 {
		summary = append(summary, Count(unfinished, "task")+" had not ended; only attempts that have ended are measured.")
	}
	return summary
}

// Advice says what would help, beyond each step's --mem and --num-threads.
func (u *Usage) Advice() []string {
	var advice []string
	if slow := u.slowStarts; slow.calls >= minSlowStarts && slow.wait >= u.Elapsed/10 {
		advice = append(advice, fmt.Sprintf("Try --hold 60s: %d short calls waited %v in all for their first task to start.",
			slow.calls, slow.wait))
	}
	costliest := slices.SortedStableFunc(slices.Values(u.Steps), func(a, b *StepUsage) int {
		return cmp.Compare(*cmp.Or(b.Queue, new(Seconds)), *cmp.Or(a.Queue, new(Seconds)))
	})
	var packing, memory []string
	for _, step := range costliest {
		if step.SuggestedPack != nil {
			packing = append(packing, fmt.Sprintf("Try --pack %d for %s: its tasks are short, and waited longer than they ran.",
				*step.SuggestedPack, step.Name()))
		}
		if step.MemoryKills > 0 {
			memory = append(memory, fmt.Sprintf("%s lost %s to a memory limit or a bare SIGKILL; its true peak may be higher.",
				step.Name(), Count(step.MemoryKills, "attempt")))
		}
	}
	return slices.Concat(advice, firstFew(packing, "suggested_pack"), firstFew(memory, "memory_kills"))
}

// firstFew shortens advice that has a sentence for each step; jsonKey has the rest.
func firstFew(sentences []string, jsonKey string) []string {
	const few = 3
	if len(sentences) <= few+1 {
		return sentences
	}
	return append(sentences[:few], fmt.Sprintf("The same goes for %d more steps: see %s in --json.", len(sentences)-few, jsonKey))
}

// Method says how the figures were measured.
func (u *Usage) Method() string {
	method := "CPU time is from bash's times builtin, for the command and the children that it waited for; efficiency is that over wall time and threads. " +
		"Peak memory is sampled on the node from /proc, first after 0.1 s and easing to once a second: " +
		"the larger of the summed RSS of all of a task's processes and the largest VmHWM. " +
		"Very short tasks have no peak, and those under a second give no suggestion. " + Unknown + " is unknown."
	for _, step := range u.Steps {
		if step.memoryPerCPU {
			return method + " Here --mem is for each thread; the other sizes are for a whole task."
		}
	}
	return method
}

// Name is the step with its experiment: exp/mono/acc.
func (s *StepUsage) Name() string { return filepath.Join(s.Experiment, s.Step) }
