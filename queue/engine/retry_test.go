package engine

import (
	"testing"
	"time"
)

func TestWhatIsRetried(t *testing.T) {
	type when struct{ withRetriesLeft, withNoneLeft bool }
	for want, causes := range map[when][]Cause{
		{false, false}: {NoCause, Cancelled, Stopped, Stuck},
		{true, false}:  {Exited, Signalled, MaybeMemory, OutOfMemory, TimeLimit, TaskTimeout, Preempted, NodeFailure, Lost, Setup},
		{true, true}:   {Requeued},
	} {
		for _, cause := range causes {
			var got when
			failed := Outcome{Verdict: Verdict{Cause: cause}}
			_, got.withRetriesLeft = Retry(failed, 1, Policy{Retries: 2})
			_, got.withNoneLeft = Retry(failed, 2, Policy{Retries: 2})
			if got != want {
				t.Errorf("%q: got %+v, want %+v", cause, got, want)
			}
		}
	}
}

func TestWhatARetryAsksFor(t *testing.T) {
	const hour = time.Hour
	memory := func(size Size) Resources { return Resources{Memory: size} }
	perCPU := func(size Size) Resources { return Resources{Memory: size, MemoryPerCPU: true, Threads: 3} }
	for _, c := range []struct {
		why     string
		cause   Cause
		asked   Resources
		granted Grant
		want    Resources
	}{
		{"memory doubles", OutOfMemory, memory(GiB), Grant{Memory: GiB}, memory(2 * GiB)},
		{"with no record of the grant", OutOfMemory, memory(GiB), Grant{}, memory(2 * GiB)},
		{"from the site's default", OutOfMemory, memory(0), Grant{Memory: 3 * GiB}, memory(6 * GiB)},
		{"from a larger grant", OutOfMemory, memory(GiB), Grant{Memory: 2 * GiB}, memory(4 * GiB)},
		{"for each granted CPU", OutOfMemory, perCPU(GiB), Grant{CPUs: 4, Memory: 4 * GiB}, perCPU(2 * GiB)},
		{"up to the ceiling", OutOfMemory, memory(6 * GiB), Grant{Memory: 6 * GiB}, memory(8 * GiB)},
		{"never less than before", OutOfMemory, memory(9 * GiB), Grant{Memory: 9 * GiB}, memory(9 * GiB)},
		{"nor than the default", OutOfMemory, memory(0), Grant{Memory: 9 * GiB}, memory(0)},
		{"a bare SIGKILL under a limit", MaybeMemory, memory(GiB), Grant{Memory: GiB}, memory(2 * GiB)},
		{"a bare SIGKILL under none", MaybeMemory, memory(GiB), Grant{}, memory(GiB)},

		{"time doubles", TimeLimit, Resources{Time: hour}, Grant{Time: hour}, Resources{Time: 2 * hour}},
		{"for one task of a pack", TimeLimit, Resources{Time: hour}, Grant{Time: 10 * hour}, Resources{Time: 2 * hour}},
		{"from the partition's", TimeLimit, Resources{}, Grant{Time: hour}, Resources{Time: 2 * hour}},
		{"up to the ceiling", TimeLimit, Resources{Time: 2 * hour}, Grant{}, Resources{Time: 3 * hour}},
		{"not after our own timeout", TaskTimeout, Resources{Time: hour}, Grant{Time: hour}, Resources{Time: hour}},

		{"a failed node is avoided", NodeFailure, Resources{}, Grant{}, Resources{Avoid: "n1"}},
		{"with the earlier ones", NodeFailure, Resources{Avoid: "n10"}, Grant{}, Resources{Avoid: "n10,n1"}},
		{"once", NodeFailure, Resources{Avoid: "n1,n2"}, Grant{}, Resources{Avoid: "n1,n2"}},
		{"a plain failure changes nothing", Exited, perCPU(GiB), Grant{Memory: 3 * GiB}, perCPU(GiB)},
	} {
		failed := Outcome{Verdict: Verdict{Cause: c.cause}, Node: "n1", Request: c.asked, Granted: c.granted}
		if got, _ := Retry(failed, 0, Policy{Retries: 1, MaxMemory: 8 * GiB, MaxTime: 3 * hour}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.why, got, c.want)
		}
	}
}

func TestRetryAfterATimeLimitGetsMoreThanItHad(t *testing.T) {
	for name, test := range map[string]struct {
		asked, granted time.Duration
		pack           int
		want           Resources
	}{
		"Slurm rounded up":      {20 * time.Second, time.Minute, 1, Resources{Time: 2 * time.Minute}},
		"a pack's own limit":    {10 * time.Minute, 50 * time.Minute, 5, Resources{Time: 20 * time.Minute}},
		"a pack on the default": {0, time.Hour, 5, Resources{Time: 2 * time.Hour, Alone: true}},
	} {
		failed := Outcome{Verdict: Verdict{Cause: TimeLimit}, Request: Resources{Time: test.asked}, Granted: Grant{Time: test.granted}}
		if got, _ := Retry(failed, 0, Policy{Retries: 1, Pack: test.pack}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
