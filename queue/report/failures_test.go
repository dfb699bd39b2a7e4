package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

func describeGroups(failures *Failures) []string {
	var described []string
	for group := range failures.Groups() {
		parts := []string{group.First.Verdict()}
		for _, call := range group.Calls {
			parts = append(parts, fmt.Sprintf("%s of %s", call.Tasks(), call.Log))
		}
		described = append(described, strings.Join(parts, "; "))
	}
	return described
}

func TestOnlyATasksLastAttemptIsAFailure(t *testing.T) {
	r := newRecipe(t)
	retried := func(task queue.Task) journal.Attempt {
		return journal.Attempt{Task: task, Attempt: 1, State: queue.Failed, Again: true, Node: "n1"}
	}
	last := failed(2)
	last.Attempt, last.Job, last.Node = 2, "7_2", "n2"
	r.call("exp/a/q", logged("x.JOB.log"), retried(1), retried(2), completed(1), last)
	r.write("exp/a/log/x.2.log", "second\n")
	r.write("exp/a/log/x.2.log.1", "first\n")

	failures := slices.Collect(r.tree().Failures().All())
	wantEqual(t, "failures", len(failures), 1)
	wantEqual(t, "origin", failures[0].Origin(), "task 2, Slurm job 7_2, on n2, attempt 2")
	wantEqual(t, "command", failures[0].Command, new("work 2"))
	wantEqual(t, "trace", failures[0].Trace, new("second"))
}

func TestAnEarlierLogIsNotShownForATaskThatNeverStarted(t *testing.T) {
	r := newRecipe(t)
	r.call("q", logged("x.JOB.log"), journal.Attempt{Task: 1, State: queue.Interrupted, NeverStarted: true, Command: "its own"})
	r.write("log/x.1.log", "from last week\n")
	failure := slices.Collect(r.tree().Failures().All())[0]
	wantEqual(t, "trace", failure.Trace, nil)
	wantEqual(t, "command", failure.Command, new("its own"))
}

func TestAFailureSurvivesDamageToItsRecord(t *testing.T) {
	r := newRecipe(t)
	r.write("q/a.jsonl", `{"version":1,"call":{"tasks":"1","log":"../x.log"}}
{"attempt":{"ta
{"end":{"states":{"killed":"1"}}}
`)
	wantEqual(t, "groups", describeGroups(r.tree().Failures()), []string{"killed; task 1 of x.log"})
	wantEqual(t, "warnings", r.warnings, []string{"skipped 1 damaged line in q/a.jsonl"})
}

func TestTasksThatFailedAlikeAreOneGroup(t *testing.T) {
	r := newRecipe(t)
	outOfMemory := func(task queue.Task) journal.Attempt {
		return journal.Attempt{Task: task, State: queue.Killed, Message: "out of memory"}
	}
	otherCode := failed(7)
	otherCode.ExitCode, otherCode.Message = new(2), "exit status 2"
	r.call("q", logged("x.1.JOB.log"), failed(4), failed(3), failed(2), failed(1), outOfMemory(5), outOfMemory(6), otherCode)
	r.call("q", logged("x.2.JOB.log"), failed(1))
	for log, content := range map[string]string{
		"1.1": "no utt1", "1.2": "no utt22", "1.3": "disk full", "1.4": "no utt4", "2.1": "no utt9",
		"1.5": "reading", "1.6": "writing", "1.7": "no utt7",
	} {
		r.write("log/x."+log+".log", content)
	}
	wantEqual(t, "groups", describeGroups(r.tree().Failures()), []string{
		"failed: exit status 1; tasks 1-2, 4 of log/x.1.JOB.log; task 1 of log/x.2.JOB.log",
		"failed: exit status 1; task 3 of log/x.1.JOB.log",
		"killed: out of memory; tasks 5-6 of log/x.1.JOB.log",
		"failed: exit status 2; task 7 of log/x.1.JOB.log",
	})
}

func TestNoFailureIsLostPastTheLimitsOnMemory(t *testing.T) {
	const tasks = 3000
	r := newRecipe(t)
	var alike, unlike []journal.Attempt
	for task := range queue.Task(tasks) {
		alike = append(alike, failed(2*task))
		own := failed(task)
		own.ExitCode, own.Command = new(int(task)), strings.Repeat("x", 3000)
		unlike = append(unlike, own)
	}
	r.call("a/q", logged("x.JOB.log"), alike...)
	r.call("b/q", logged("x.JOB.log"), unlike...)

	failures := r.tree().Failures()
	groups := slices.Collect(failures.Groups())
	wantEqual(t, "groups", len(groups), 1+tasks)
	wantEqual(t, "alike", groups[0].Count, tasks)
	if listed := groups[0].Calls[0].Tasks(); !strings.HasSuffix(listed, "396, 398 and 2800 more") {
		t.Errorf("listed %s", listed)
	}
	for range failures.Groups() {
		break // an iterator that went on would panic
	}
}

func TestFailuresAreInOrderPastABatch(t *testing.T) {
	r := newRecipe(t)
	var attempts []journal.Attempt
	for task := queue.Task(failuresAtOnce + 2); task > 0; task-- {
		attempts = append(attempts, journal.Attempt{Task: task, Attempt: 1, State: queue.Interrupted, NeverStarted: true})
	}
	r.call("q", logged("x.JOB.log"), attempts...)
	last := queue.Task(0)
	for failure := range r.tree().Failures().All() {
		last++
		if failure.Task != last || failure.Attempts == nil {
			t.Fatalf("in place %d: %+v", last, failure)
		}
	}
	wantEqual(t, "the last", last, failuresAtOnce+2)
}

func TestUnsuccessfulIsWhatNoLaterCallHasReplaced(t *testing.T) {
	r := newRecipe(t)
	again := failed(5)
	again.Again = true
	r.call("a/q", logged("x.JOB.log"), failed(1), failed(2), journal.Attempt{Task: 3, State: queue.Killed}, failed(4), again, completed(6))
	r.call("a/q", logged("x.JOB.log"), completed(1))
	r.call("b/q", logged("x.JOB.log"), journal.Attempt{Task: 7, State: queue.Interrupted})
	wantEqual(t, "tasks", maps.Collect(r.tree().Unsuccessful()), map[string]queue.TaskSet{
		r.path("a/q/9998.jsonl"): queue.Range(2, 4), r.path("b/q/9996.jsonl"): queue.Range(7, 7),
	})
}

func TestAGroupNamesItsFirstItems(t *testing.T) {
	r := newRecipe(t)
	var attempts []journal.Attempt
	for i, item := range strings.Split("a b,c,d,e,f,g,h,i,j,k", ",") {
		attempts = append(attempts, failed(queue.Task(i+1)))
		attempts[i].Item = item
	}
	r.call("q", logged("x.JOB.log"), attempts...)
	group := slices.Collect(r.tree().Failures().Groups())[0]
	wantEqual(t, "item", group.First.Item, new("a b"))
	wantEqual(t, "items", group.Items(), "'a b', c, d, e, f, g, h, i and 2 more")
}
