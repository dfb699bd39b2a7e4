package main

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// queries returns the commands in a trace that asked the controller about jobs.
func (r *recipe) queries() []string {
	return regexp.MustCompile(`(?m)s (scontrol .*show job|squeue -h).*$`).FindAllString(r.read("trace"), -1)
}

// waitingCalls starts that many calls, and returns once all their tasks run.
func (r *recipe) waitingCalls(n int) (calls []*invocation) {
	r.gate()
	for task := 1; task <= n; task++ {
		calls = append(calls, r.start(fmt.Sprint("log/x.", task, ".log"), "gate", fmt.Sprint(task)))
	}
	r.await("all tasks to run", func() bool { return len(r.glob("at.*")) == n })
	return calls
}

func TestQueriesOfALoneCallNameItsJob(t *testing.T) {
	r := onSharedCluster(t).with("--trace", "trace")
	r.start("log/x.log", "sleep", "2").want(0)
	r.match("queries", strings.Join(r.queries(), "\n"), `scontrol .*show job `+r.job(), `!squeue`)
}

func TestQueriesOfManyCallsShareOneBudget(t *testing.T) {
	const perMinute = 30
	r := onOwnCluster(t).with("--trace", "trace", "--queries-per-minute", fmt.Sprint(perMinute), "--poll", "100ms")
	began := time.Now()
	calls := r.waitingCalls(12)
	r.slurm("scancel", "--signal=KILL", "--batch", regexp.MustCompile(`Slurm job (\d+)`).FindStringSubmatch(r.read("log/x.1.log"))[1])
	r.await("the kill to be noticed", func() bool { return !calls[0].running() })
	r.match("stderr", calls[0].stderr.String(), `failed`)
	r.write("open", "")
	for _, call := range calls[1:] {
		call.want(0)
	}
	queries := r.queries()
	if allowed := perMinute/10 + int(perMinute*time.Since(began).Minutes()); len(queries) > allowed {
		t.Errorf("%d queries, where the budget has %d:\n%s", len(queries), allowed, strings.Join(queries, "\n"))
	}
	r.match("queries", strings.Join(queries, "\n"), `squeue -h -a -u \d+ `)
}

func TestQueriesOfAClientThatHangsOrDiesStallNoOther(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"hangs": syscall.SIGSTOP, "dies": syscall.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t)
			for _, program := range []string{"scontrol", "squeue"} {
				r.script(program, `[[ ! $HANG ]] || { : >asking; until [[ -e open ]] || [[ ! -e asking ]]; do sleep 0.1; done; }; exec $real "$@"`)
			}
			stuck := r.spawn("HANG=1", "kaldiq", "a/x.log", "sleep", "2")
			r.awaitFiles("asking")
			stuck.signal(signal)
			// Only Slurm can tell of this.
			r.start("b/x.log", "scancel", "--signal=KILL", "--batch", "$SLURM_JOB_ID", ";", "sleep", "100").want(1, `cancelled`)
			r.write("open", "")
		})
	}
}

func TestQueriesThatAreRationedDoNotDelayResults(t *testing.T) {
	r := onSharedCluster(t).with("--queries-per-minute", "1", "--trace", "trace")
	for range 3 {
		r.start("log/x.log", "true").want(0)
	}
	if queries := r.queries(); len(queries) > 2 {
		t.Errorf("the calls waited for their turns: %q", queries)
	}
}
