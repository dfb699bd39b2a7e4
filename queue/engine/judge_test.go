package engine

import (
	"strings"
	"testing"
	"time"

	"kaldiq/queue"
)

func TestJudge(t *testing.T) {
	var (
		none    = queue.Result{}
		began   = queue.Result{Began: true, Node: "n1"}
		exit    = func(code int) queue.Result { return queue.Result{Began: true, Ended: true, Code: code} }
		trapped = queue.Result{Began: true, Ended: true, Terminated: true} // it exited 0 after SIGTERM
		over    = func(cause queue.Cause) queue.JobStatus { return queue.JobStatus{Phase: queue.Over, Cause: cause} }
	)
	for _, c := range []struct {
		why     string
		result  queue.Result
		seen    queue.JobStatus
		cause   queue.Cause
		status  int
		message string
	}{
		{"completed", exit(0), over(queue.NoCause), queue.NoCause, 0, ""},
		{"completing", exit(0), queue.JobStatus{Phase: queue.Ending}, queue.NoCause, 0, ""},
		{"no answer", exit(0), queue.JobStatus{}, queue.NoCause, 0, ""},
		{"purged", exit(0), queue.JobStatus{Phase: queue.Gone}, queue.NoCause, 0, ""},
		{"codes of an earlier run", exit(0), queue.JobStatus{Phase: queue.Active, Code: 1, Signal: 9}, queue.NoCause, 0, ""},

		{"own failure", exit(3), queue.JobStatus{Phase: queue.Over, Cause: queue.Exited, Code: 3}, queue.Exited, 3, "exit status 3"},
		{"own failure, though completed", exit(3), over(queue.NoCause), queue.Exited, 3, "exit status 3"},
		{"own failure, purged", exit(255), queue.JobStatus{Phase: queue.Gone}, queue.Exited, 255, "exit status 255"},
		{"crash", exit(139), over(queue.Exited), queue.Exited, 139, "exit status 139 (SIGSEGV)"},
		{"bare 137", exit(137), over(queue.Exited), queue.MaybeMemory, 137, "killed, possibly out of memory"},
		{"script killed", began, queue.JobStatus{Phase: queue.Over, Cause: queue.Exited, Signal: 9}, queue.MaybeMemory, 137, "possibly out of memory"},
		{"script's status 137", began, queue.JobStatus{Phase: queue.Over, Cause: queue.Exited, Code: 137}, queue.MaybeMemory, 137, "possibly out of memory"},
		{"script signalled", began, queue.JobStatus{Phase: queue.Over, Cause: queue.Exited, Signal: 1}, queue.Signalled, 129, "killed by SIGHUP"},
		{"memory beats 0", exit(0), over(queue.OutOfMemory), queue.OutOfMemory, 137, "out of memory"},
		{"memory, still completing", exit(0), queue.JobStatus{Phase: queue.Ending, Cause: queue.OutOfMemory}, queue.OutOfMemory, 137, "out of memory"},
		{"job failed after a 0", exit(0), queue.JobStatus{Phase: queue.Ending, Code: 2}, queue.Lost, 2, "its job failed (status 2)"},

		{"trap after a cancel", trapped, over(queue.Cancelled), queue.Cancelled, 1, "cancelled"},
		{"trap after a timeout", trapped, over(queue.TimeLimit), queue.TimeLimit, 124, "out of time"},
		{"trap, and completed", trapped, over(queue.NoCause), queue.Signalled, 143, "killed by SIGTERM"},
		{"0 after the limit", exit(0), queue.JobStatus{Phase: queue.Over, Cause: queue.TimeLimit, Granted: queue.Grant{Time: 18 * time.Hour}}, queue.TimeLimit, 124, "(time limit 18:00:00); try --time 1-12:00:00"},
		{"our timeout", queue.Result{Began: true, Ended: true, Code: 143, Limit: queue.TaskTimeout}, over(queue.Exited), queue.TaskTimeout, 124, "(--task-timeout 2m)"},
		{"preempted", began, over(queue.Preempted), queue.Preempted, 1, "preempted on node n1"},
		{"node failure", began, queue.JobStatus{Phase: queue.Over, Cause: queue.NodeFailure, Signal: 1, Node: "n2"}, queue.NodeFailure, 1, "node failure on n2"},
		{"cancelled while pending", none, over(queue.Cancelled), queue.Cancelled, 1, "cancelled before it started"},
		{"erased while pending", none, queue.JobStatus{Phase: queue.Gone}, queue.Cancelled, 1, "before it started"},
		{"stuck", none, queue.JobStatus{Phase: queue.Over, Cause: queue.Stuck, Detail: "PartitionTimeLimit"}, queue.Stuck, 1, "never could: PartitionTimeLimit"},
		{"no folder", queue.Result{Began: true, Ended: true, Code: 1, Fault: "cannot enter /x"}, over(queue.Exited), queue.Setup, 1, "cannot enter /x"},

		{"finished in its grace time", exit(0), over(queue.Preempted), queue.NoCause, 0, ""},
		{"after another's kill in its pack", queue.Result{Began: true, Ended: true, EarlierKill: true}, over(queue.OutOfMemory), queue.NoCause, 0, ""},
		{"a step that may have outlived its worker", queue.Result{Began: true, Ended: true, Unconfirmed: true}, over(queue.NoCause), queue.Lost, 1, ""},

		{"purged with no result", began, queue.JobStatus{Phase: queue.Gone}, queue.Lost, 1, "no record of it"},
		{"completed with no result", began, over(queue.NoCause), queue.Lost, 1, "left no result"},
		{"completed without running", none, over(queue.NoCause), queue.Setup, 1, "before it started"},
	} {
		got := Judge(Evidence{Result: c.result, Status: c.seen, Policy: queue.Policy{TaskTimeout: 2 * time.Minute}})
		if got.Cause != c.cause || got.Status() != c.status || !strings.Contains(got.Message(), c.message) {
			t.Errorf("%s: got %+v, want %s, status %d, %q", c.why, got, c.cause, c.status, c.message)
		}
	}
}

// Each bit of flaws is one reason to doubt a success.
func TestSuccessNeedsProof(t *testing.T) {
	causes := []queue.Cause{queue.NoCause, queue.Exited, queue.OutOfMemory, queue.TimeLimit, queue.Preempted, queue.NodeFailure, queue.Requeued, queue.Setup, queue.Stuck, queue.Cancelled}
	for flaws := range 1 << 8 {
		bit := func(n int) int { return flaws >> n & 1 }
		result := queue.Result{
			Began: true, Ended: bit(0) == 0, Code: bit(1), Terminated: bit(2) == 1, Limit: []queue.Cause{queue.NoCause, queue.TaskTimeout}[bit(3)],
			OutOfMemory: bit(4) == 1, Fault: queue.Fault(strings.Repeat("fault", bit(5))),
		}
		for _, cause := range causes {
			for _, phase := range []queue.Phase{queue.Ending, queue.Over, queue.Gone} {
				e := Evidence{Result: result, Status: queue.JobStatus{Phase: phase, Cause: cause, Code: bit(6), Signal: bit(7)}}
				got, proven := Judge(e), flaws == 0 && cause == queue.NoCause
				if cause == queue.Preempted { // a job is marked so even if it ends in its GraceTime, with no signal
					proven = flaws&(1<<6-1) == 0
				}
				if got.OK != proven || (got.Status() == 0) != proven || (got.Message() == "") != proven {
					t.Fatalf("%+v: got %+v", e, got)
				}
			}
		}
	}
}

func TestMemoryAdvice(t *testing.T) {
	perCPU := queue.Resources{Memory: queue.GiB, MemoryPerCPU: true, Threads: 3}
	for _, c := range []struct {
		request queue.Resources
		granted queue.Grant
		peak    queue.Size
		want    string
	}{
		{queue.Resources{}, queue.Grant{}, 0, ""},
		{queue.Resources{}, queue.Grant{}, queue.GiB, " (peak 1G)"},
		{queue.Resources{}, queue.Grant{CPUs: 1, Memory: 500 * queue.MiB}, 0, " (limit 500M); try --mem 1000M"},
		{queue.Resources{Memory: queue.GiB}, queue.Grant{CPUs: 4, Memory: 3 * queue.GiB}, 0, " (limit 3G); try --mem 6G"},
		{perCPU, queue.Grant{CPUs: 4, Memory: 4 * queue.GiB}, 0, " (limit 4G); try --mem 2G"},
		{perCPU, queue.Grant{CPUs: 4, Memory: 4 * queue.GiB}, 9 * queue.GiB, " (limit 4G, peak 9G); try --mem 3G"},
	} {
		got := Judge(Evidence{Request: c.request, Status: queue.JobStatus{Phase: queue.Over, Cause: queue.OutOfMemory, Granted: c.granted, Peak: c.peak}})
		if got.Message() != "out of memory"+c.want {
			t.Errorf("%+v: got %q", c, got.Message())
		}
	}
}
