package main

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"kaldiq/queue/journal"
	"kaldiq/queue/report"
)

func (r *recipe) usageOfOneStep() (step report.StepUsage) {
	r.Helper()
	if err := json.Unmarshal([]byte(r.start("usage", "--json").want(0, anything).stdout.String()), &step); err != nil {
		r.Fatal(err)
	}
	return step
}

// holdFor makes calls until one has run in a holder: on a busy cluster, the first may go to sbatch.
func (r *recipe) holdFor(idle string) {
	r.Helper()
	r.await("a held task", func() bool {
		r.start("--hold", idle, "log/a.log", "true").want(0)
		return slices.ContainsFunc(r.attempts(), func(a journal.Attempt) bool { return strings.Contains(a.Job, ".") })
	})
}

func TestListWarnsOnlyOfACallThatHasLostItsClient(t *testing.T) {
	r := onSharedCluster(t)
	client := r.start("log/a.log", r.gate(), "1")
	r.awaitFiles("at.1")
	r.start("list").want(0)
	client.signal(syscall.SIGKILL).want(-1)
	r.start("list", "--dir", "./").want(0, "may be stale: no client is left for 1 call; .*`kaldiq attach --dir ./`")
	r.write("open", "")
	r.start("attach").want(0, anything)
	r.start("list").want(0)
}

func TestUsageAndFailuresSuggestTheSameMemory(t *testing.T) {
	r := onSharedCluster(t)
	r.write("conf/slurm.conf", "command sbatch\noption mem=* --mem-per-cpu=$((100 * $0))M\n")
	r.start("--mem", "3", "--num-threads", "2", "log/a.log", "kill", "-9", "$$").want(137, anything)
	r.match("failures", r.start("failures").want(0, anything).stdout.String(), `try\s+--mem\s+6$`)
	r.wantEqual("usage's", report.Show(r.usageOfOneStep().SuggestedMem), "6")
}

func TestUsageDoesNotTakeSrunsMemoryForItsTasks(t *testing.T) {
	r := onSharedCluster(t)
	r.start("log/a.log", "srun", "sleep", "1.5").want(0)
	step := r.usageOfOneStep()
	r.wantEqual("peak and --mem", report.Show(step.PeakMemory)+report.Show(step.SuggestedMem), "??")
	r.match("usage", r.start("usage").want(0).stdout.String(), `^time +tasks +wall +queue$`, `!try --mem`)
}

func TestUsageCountsIdleHeldTime(t *testing.T) {
	r := onSharedCluster(t)
	r.holdFor("3s")
	r.awaitFiles("q/hold.*.ended")
	if idle := r.usageOfOneStep().IdleCPU; idle == nil || *idle < 1 { // the end is noted in whole seconds
		t.Errorf("idle for %s", report.Show(idle))
	}
	r.match("usage", r.start("usage").want(0).stdout.String(), `idle CPU$`, `^Held allocations stood idle for \S+ of CPU time, which is billed`)
}
