package engine

import (
	"testing"
	"time"

	"kaldiq/queue"
)

func TestWhatIsRetried(t *testing.T) {
	type when struct{ withRetriesLeft, withNoneLeft bool }
	for want, causes := range map[when][]queue.Cause{
		{false, false}: {queue.NoCause, queue.Cancelled, queue.Stopped, queue.Stuck},
		{true, false}:  {queue.Exited, queue.Signalled, queue.MaybeMemory, queue.OutOfMemory, queue.TimeLimit, queue.TaskTimeout, queue.Preempted, queue.NodeFailure, queue.Lost, queue.Setup},
		{true, true}:   {queue.Requeued},
	} {
		for _, cause := range causes {
			failed := queue.Outcome{Verdict: queue.Verdict{Cause: cause}}
			failed.OK = cause == queue.NoCause
			_, first := Decide(failed, Spent{Retries: 1}, queue.Policy{Retries: 2})
			_, last := Decide(failed, Spent{Retries: 2}, queue.Policy{Retries: 2})
			if got := (when{first != queue.NotAgain, last != queue.NotAgain}); got != want {
				t.Errorf("%q: got %+v, want %+v", cause, got, want)
			}
		}
	}
}

func TestWhatARetryAsksFor(t *testing.T) {
	const hour = time.Hour
	memory := func(size queue.Size) queue.Resources { return queue.Resources{Memory: size} }
	perCPU := func(size queue.Size) queue.Resources {
		return queue.Resources{Memory: size, MemoryPerCPU: true, Threads: 3}
	}
	for _, c := range []struct {
		why     string
		cause   queue.Cause
		asked   queue.Resources
		granted queue.Grant
		want    queue.Resources
	}{
		{"memory doubles", queue.OutOfMemory, memory(queue.GiB), queue.Grant{Memory: queue.GiB}, memory(2 * queue.GiB)},
		{"with no record of the grant", queue.OutOfMemory, memory(queue.GiB), queue.Grant{}, memory(2 * queue.GiB)},
		{"from the site's default", queue.OutOfMemory, memory(0), queue.Grant{Memory: 3 * queue.GiB}, memory(6 * queue.GiB)},
		{"from a larger grant", queue.OutOfMemory, memory(queue.GiB), queue.Grant{Memory: 2 * queue.GiB}, memory(4 * queue.GiB)},
		{"for each granted CPU", queue.OutOfMemory, perCPU(queue.GiB), queue.Grant{CPUs: 4, Memory: 4 * queue.GiB}, perCPU(2 * queue.GiB)},
		{"up to the ceiling", queue.OutOfMemory, memory(6 * queue.GiB), queue.Grant{Memory: 6 * queue.GiB}, memory(8 * queue.GiB)},
		{"never less than before", queue.OutOfMemory, memory(9 * queue.GiB), queue.Grant{Memory: 9 * queue.GiB}, memory(9 * queue.GiB)},
		{"nor than the default", queue.OutOfMemory, memory(0), queue.Grant{Memory: 9 * queue.GiB}, memory(0)},
		{"a bare SIGKILL under a limit", queue.MaybeMemory, memory(queue.GiB), queue.Grant{Memory: queue.GiB}, memory(2 * queue.GiB)},
		{"a bare SIGKILL under none", queue.MaybeMemory, memory(queue.GiB), queue.Grant{}, memory(queue.GiB)},

		{"time doubles", queue.TimeLimit, queue.Resources{Time: hour}, queue.Grant{Time: hour}, queue.Resources{Time: 2 * hour}},
		{"for one task of a pack", queue.TimeLimit, queue.Resources{Time: hour}, queue.Grant{Time: 10 * hour}, queue.Resources{Time: 2 * hour}},
		{"from the partition's", queue.TimeLimit, queue.Resources{}, queue.Grant{Time: hour}, queue.Resources{Time: 2 * hour}},
		{"up to the ceiling", queue.TimeLimit, queue.Resources{Time: 2 * hour}, queue.Grant{}, queue.Resources{Time: 3 * hour}},
		{"not after our own timeout", queue.TaskTimeout, queue.Resources{Time: hour}, queue.Grant{Time: hour}, queue.Resources{Time: hour}},

		{"a failed node is avoided", queue.NodeFailure, queue.Resources{}, queue.Grant{}, queue.Resources{Avoid: "n1"}},
		{"with the earlier ones", queue.NodeFailure, queue.Resources{Avoid: "n10"}, queue.Grant{}, queue.Resources{Avoid: "n10,n1"}},
		{"once", queue.NodeFailure, queue.Resources{Avoid: "n1,n2"}, queue.Grant{}, queue.Resources{Avoid: "n1,n2"}},
		{"a plain failure changes nothing", queue.Exited, perCPU(queue.GiB), queue.Grant{Memory: 3 * queue.GiB}, perCPU(queue.GiB)},
	} {
		failed := queue.Outcome{Verdict: queue.Verdict{Cause: c.cause}, Node: "n1", Request: c.asked, Granted: c.granted}
		if got, _ := Decide(failed, Spent{}, queue.Policy{Retries: 1, MaxMemory: 8 * queue.GiB, MaxTime: 3 * hour}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.why, got, c.want)
		}
	}
}

func TestRetryAfterATimeLimitGetsMoreThanItHad(t *testing.T) {
	for name, test := range map[string]struct {
		asked, granted time.Duration
		pack           int
		want           queue.Resources
	}{
		"Slurm rounded up":      {20 * time.Second, time.Minute, 1, queue.Resources{Time: 2 * time.Minute}},
		"a pack's own limit":    {10 * time.Minute, 50 * time.Minute, 5, queue.Resources{Time: 20 * time.Minute}},
		"a pack on the default": {0, time.Hour, 5, queue.Resources{Time: 2 * time.Hour, Alone: true}},
	} {
		failed := queue.Outcome{Verdict: queue.Verdict{Cause: queue.TimeLimit}, Request: queue.Resources{Time: test.asked}, Granted: queue.Grant{Time: test.granted}}
		if got, _ := Decide(failed, Spent{}, queue.Policy{Retries: 1, Pack: test.pack}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestContinuationsAreCountedApartFromRetries(t *testing.T) {
	policy := queue.Policy{Retries: 1, Continue: 2}
	for _, c := range []struct {
		cause                  queue.Cause
		retries, continuations int
		want                   queue.Again
	}{
		{queue.TimeLimit, 1, 1, queue.Continuation},
		{queue.Preempted, 0, 0, queue.Continuation},
		{queue.NodeFailure, 0, 2, queue.Retry},
		{queue.TimeLimit, 1, 2, queue.NotAgain},
		{queue.Exited, 1, 0, queue.NotAgain},
		{queue.Cancelled, 0, 0, queue.NotAgain},
	} {
		if _, got := Decide(queue.Outcome{Verdict: queue.Verdict{Cause: c.cause}}, Spent{Retries: c.retries, Continuations: c.continuations}, policy); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
