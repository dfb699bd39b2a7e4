package report

import (
	"fmt"
	"regexp"
	"testing"

	"kaldiq/queue"
	"kaldiq/queue/hold"
	"kaldiq/queue/journal"
)

// heldRecipe has a holder of 4 CPUs and 2 GPUs from second 0, in which two experiments had 10 and 30 CPU seconds, until second 30.
func heldRecipe(t *testing.T) *recipe {
	t.Helper()
	r := newRecipe(t)
	const start = 1000 - epoch // long ago
	holder := journal.Record{Holder: &journal.Holder{Job: "7", Token: "kaldiq:abc:", Started: epoch + start, CPUs: 4, GPUs: 2, IdleSeconds: 20}}
	call := beginning(start, logged("x.log"))
	call.Backend, call.Dir = journal.OnHold, r.dir
	first, second, batch := timed(1, start, start, start+10), timed(1, start, start+15, start+30), timed(2, start, start, start+30)
	first.Job, second.Job, batch.Job = "7.0", "7.1", "77_2"
	r.callWith("a/q", call, append(setUp(queue.Resources{GPUs: 1}, queue.Policy{}), holder), first)
	r.callWith("b/q", call, append(setUp(queue.Resources{Threads: 2}, queue.Policy{}), holder), second, batch)
	return r
}

func idleOf(usage *Usage) (idle string) {
	for _, step := range usage.Steps {
		idle += fmt.Sprintf("%s %g %g; ", step.Experiment, float64(*step.IdleCPU), float64(*step.IdleGPU))
	}
	return idle
}

func TestIdleHeldTimeIsSharedByThoseWhoUsedIt(t *testing.T) {
	r := heldRecipe(t)
	wantEqual(t, "with the end estimated", idleOf(r.tree().Usage()), "a 40 22.5; b 120 67.5; ")

	r.write(hold.EndFile("a/q", "hold.abc"), "1035\n")
	usage := r.tree().Usage()
	wantEqual(t, "with the end noted", idleOf(usage), "a 25 15; b 75 45; ")
	wantEqual(t, "summary", usage.Summary()[1], "Held allocations stood idle for 1m40s of CPU time and 1m00s of GPU time, which is billed too.")

	narrow, err := Find(r.dir, regexp.MustCompile("b"), nil)
	r.must(err)
	wantEqual(t, "with a pattern", idleOf(narrow.Usage()), "b 75 45; ")

	r.dir += "/a"
	usage = r.tree().Usage()
	wantEqual(t, "with the other out of sight", idleOf(usage), ". 130 60; ")
	wantEqual(t, "which is said", usage.idleAtMost, true)
}
