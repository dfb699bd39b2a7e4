package engine

import (
	"strings"
	"testing"
	"time"
)

func TestJudge(t *testing.T) {
	var (
		none    = Result{}
		began   = Result{Began: true, Node: "n1"}
		exit    = func(code int) Result { return Result{Began: true, Ended: true, Code: code} }
		trapped = Result{Began: true, Ended: true, Terminated: true} // it exited 0 after SIGTERM
		over    = func(cause Cause) Sighting { return Sighting{Phase: Over, Cause: cause} }
	)
	for _, c := range []struct {
		why     string
		result  Result
		seen    Sighting
		cause   Cause
		status  int
		message string
	}{
		{"completed", exit(0), over(NoCause), NoCause, 0, ""},
		{"completing", exit(0), Sighting{Phase: Ending}, NoCause, 0, ""},
		{"no answer", exit(0), Sighting{}, NoCause, 0, ""},
		{"purged", exit(0), Sighting{Phase: Gone}, NoCause, 0, ""},
		{"codes of an earlier run", exit(0), Sighting{Phase: Active, Code: 1, Signal: 9}, NoCause, 0, ""},

		{"own failure", exit(3), Sighting{Phase: Over, Cause: Exited, Code: 3}, Exited, 3, "exit status 3"},
		{"own failure, though completed", exit(3), over(NoCause), Exited, 3, "exit status 3"},
		{"own failure, purged", exit(255), Sighting{Phase: Gone}, Exited, 255, "exit status 255"},
		{"crash", exit(139), over(Exited), Exited, 139, "exit status 139 (SIGSEGV)"},
		{"bare 137", exit(137), over(Exited), MaybeMemory, 137, "killed, possibly out of memory"},
		{"script killed", began, Sighting{Phase: Over, Cause: Exited, Signal: 9}, MaybeMemory, 137, "possibly out of memory"},
		{"script's status 137", began, Sighting{Phase: Over, Cause: Exited, Code: 137}, MaybeMemory, 137, "possibly out of memory"},
		{"script signalled", began, Sighting{Phase: Over, Cause: Exited, Signal: 1}, Signalled, 129, "killed by SIGHUP"},
		{"memory beats 0", exit(0), over(OutOfMemory), OutOfMemory, 137, "out of memory"},
		{"memory, still completing", exit(0), Sighting{Phase: Ending, Cause: OutOfMemory}, OutOfMemory, 137, "out of memory"},
		{"job failed after a 0", exit(0), Sighting{Phase: Ending, Code: 2}, Lost, 2, "its job failed (status 2)"},

		{"trap after a cancel", trapped, over(Cancelled), Cancelled, 1, "cancelled"},
		{"trap after a timeout", trapped, over(TimeLimit), TimeLimit, 124, "out of time"},
		{"trap, and completed", trapped, over(NoCause), Signalled, 143, "killed by SIGTERM"},
		{"0 after the limit", exit(0), Sighting{Phase: Over, Cause: TimeLimit, Granted: Grant{Time: 18 * time.Hour}}, TimeLimit, 124, "(time limit 18:00:00); try --time 1-12:00:00"},
		{"our timeout", Result{Began: true, Ended: true, Code: 143, TimedOut: true}, over(Exited), TaskTimeout, 124, "(--task-timeout 2m)"},
		{"preempted", began, over(Preempted), Preempted, 1, "preempted on node n1"},
		{"node failure", began, Sighting{Phase: Over, Cause: NodeFailure, Signal: 1, Node: "n2"}, NodeFailure, 1, "node failure on n2"},
		{"cancelled while pending", none, over(Cancelled), Cancelled, 1, "cancelled before it started"},
		{"erased while pending", none, Sighting{Phase: Gone}, Cancelled, 1, "before it started"},
		{"stuck", none, Sighting{Phase: Over, Cause: Stuck, Detail: "PartitionTimeLimit"}, Stuck, 1, "never could: PartitionTimeLimit"},
		{"no folder", Result{Began: true, Ended: true, Code: 1, Fault: "cannot enter /x"}, over(Exited), Setup, 1, "cannot enter /x"},

		{"purged with no result", began, Sighting{Phase: Gone}, Lost, 1, "no record of it"},
		{"completed with no result", began, over(NoCause), Lost, 1, "left no result"},
		{"completed without running", none, over(NoCause), Setup, 1, "before it started"},
	} {
		got := Judge(Evidence{Result: c.result, Sighting: c.seen, Timeout: 2 * time.Minute})
		if got.Cause != c.cause || got.Status() != c.status || !strings.Contains(got.Message, c.message) {
			t.Errorf("%s: got %+v, want %s, status %d, %q", c.why, got, c.cause, c.status, c.message)
		}
	}
}

// Each bit of flaws is one reason to doubt a success.
func TestSuccessNeedsProof(t *testing.T) {
	causes := []Cause{NoCause, Exited, OutOfMemory, TimeLimit, Preempted, NodeFailure, Requeued, Setup, Stuck, Cancelled}
	for flaws := range 1 << 8 {
		bit := func(n int) int { return flaws >> n & 1 }
		result := Result{
			Began: true, Ended: bit(0) == 0, Code: bit(1), Terminated: bit(2) == 1, TimedOut: bit(3) == 1,
			OutOfMemory: bit(4) == 1, Fault: strings.Repeat("fault", bit(5)),
		}
		for _, cause := range causes {
			for _, phase := range []Phase{Ending, Over, Gone} {
				e := Evidence{Result: result, Sighting: Sighting{Phase: phase, Cause: cause, Code: bit(6), Signal: bit(7)}}
				got, proven := Judge(e), flaws == 0 && cause == NoCause
				if got.OK() != proven || (got.Status() == 0) != proven || (got.Message == "") != proven {
					t.Fatalf("%+v: got %+v", e, got)
				}
			}
		}
	}
}

func TestMemoryAdvice(t *testing.T) {
	perCPU := Resources{Memory: GiB, MemoryPerCPU: true, Threads: 3}
	for _, c := range []struct {
		request Resources
		granted Grant
		peak    Size
		want    string
	}{
		{Resources{}, Grant{}, 0, ""},
		{Resources{}, Grant{}, GiB, " (peak 1G)"},
		{Resources{}, Grant{CPUs: 1, Memory: 500 * MiB}, 0, " (limit 500M); try --mem 1000M"},
		{Resources{Memory: GiB}, Grant{CPUs: 4, Memory: 3 * GiB}, 0, " (limit 3G); try --mem 6G"},
		{perCPU, Grant{CPUs: 4, Memory: 4 * GiB}, 0, " (limit 4G); try --mem 2G"},
		{perCPU, Grant{CPUs: 4, Memory: 4 * GiB}, 9 * GiB, " (limit 4G, peak 9G); try --mem 4G"},
	} {
		got := Judge(Evidence{Request: c.request, Sighting: Sighting{Phase: Over, Cause: OutOfMemory, Granted: c.granted, Peak: c.peak}})
		if got.Message != "out of memory"+c.want {
			t.Errorf("%+v: got %q", c, got.Message)
		}
	}
}
