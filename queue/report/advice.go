package report

import (
	"cmp"
	"math"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// What suggestions rest on. docs/failures.md states these.
const (
	// Below this the sampler reads low, and start-up outweighs the work.
	shortestTrusted = Seconds(1)
	// A pipeline that keeps 1.2 CPUs busy is not worth a second one.
	threadSlack = 0.25
	// A lower time limit helps only a job that waits, and only if it is much lower.
	longWait, timeExcess = Seconds(60), 4
)

// evidence is what a step's attempts say about what to request.
type evidence struct {
	// request and cpus are those of the latest attempt, and continues says that its call had --continue.
	request   queue.Resources
	cpus      int
	continues bool

	// These are of attempts that ran their course: one that crashed had not yet shown its needs.
	trusted     bool // one of them has a peak, and ran for long enough for that to be right
	enough      queue.Size
	busiestCPUs float64
	// tooLittle is the most memory with which an attempt was killed for memory.
	tooLittle queue.Size

	// longerTime is what the attempts that ran out of time need, as far as the site allows.
	longerTime time.Duration
	// limit is that of the latest task that was a job of its own, and unproven says that some attempt did not complete.
	limit    time.Duration
	unproven bool
}

func killedForMemory(attempt *journal.Attempt) bool {
	return attempt.Cause == queue.OutOfMemory || attempt.Cause == queue.MaybeMemory
}

func (e *evidence) weigh(c *terms, attempt *journal.Attempt) {
	request, run := c.requestOf(attempt), runOf(attempt)
	e.continues, e.unproven = c.policy.Continue > 0, e.unproven || attempt.State != queue.Completed
	if attempt.NeverStarted {
		return
	}
	e.request, e.cpus, e.limit = request, c.cpusOf(attempt), 0
	if c.hasJobsOfTheirOwn() {
		e.limit = cmp.Or(request.Time, attempt.Granted().Time)
	}
	if killedForMemory(attempt) {
		e.tooLittle = max(e.tooLittle, cmp.Or(attempt.GrantedMemory, attempt.RequestedMemory, attempt.PeakMemory))
	}
	if attempt.Cause == queue.TimeLimit {
		e.longerTime = max(e.longerTime, request.SuggestTime(attempt.Granted()))
	}
	if attempt.State != queue.Completed && !attempt.Continued || !run.Known() {
		return
	}
	e.enough = max(e.enough, attempt.PeakMemory)
	if run.Length() >= shortestTrusted {
		e.trusted = e.trusted || attempt.PeakMemory > 0
		if cpu, isKnown := cpuOf(attempt); isKnown {
			e.busiestCPUs = max(e.busiestCPUs, float64(cpu/run.Length()), threadSlack*2)
		}
	}
}

func (e *evidence) suggest(step *StepUsage) {
	cpus := e.cpus
	if e.busiestCPUs > 0 {
		step.SuggestedThreads = new(int(math.Ceil(e.busiestCPUs - threadSlack)))
	}
	// The --mem must do whether or not the threads are changed too.
	if threads := step.SuggestedThreads; threads != nil && *threads < e.request.Threads {
		cpus = *threads
	}
	step.SuggestedMem, step.memoryPerCPU = Known(e.memory(cpus, queue.Size(OrZero(step.PeakMemory)))), e.request.MemoryPerCPU
	if limit := e.time(step); limit > 0 {
		step.SuggestedTime = new(queue.SlurmTime(limit))
	}
}

// memory is the --mem for a step whose highest peak is this, or "" if there is no telling.
func (e *evidence) memory(cpus int, peak queue.Size) string {
	switch {
	case e.request.MemRule.Ignored:
	case e.tooLittle > 0 && e.enough <= e.tooLittle:
		// No task has finished with more, so how much more is a guess.
		return e.request.SuggestMem(cpus, peak, e.tooLittle)
	case e.tooLittle > 0, e.trusted:
		return e.request.SuggestMem(cpus, peak, 0)
	}
	return ""
}

// time is the --time for a step, or 0 if another would not have helped.
func (e *evidence) time(step *StepUsage) time.Duration {
	switch {
	case e.continues:
		return 0
	case e.longerTime > e.request.Time && e.longerTime > e.limit:
		return e.longerTime
	case e.unproven || step.Unfinished+step.UnknownAttempts > 0 || OrZero(step.Queue) < longWait*Seconds(step.Attempts):
		return 0
	}
	need, unit := 2*time.Duration(OrZero(step.LongestWall))*time.Second, 10*time.Minute
	if need > time.Hour {
		unit = time.Hour
	}
	if shorter := need.Truncate(unit) + unit; shorter > 0 && shorter <= e.limit/timeExcess {
		return shorter
	}
	return 0
}
