package report

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

func used(wall journal.Time, cpu float64, peak queue.Size) journal.Attempt {
	attempt := timed(1, 0, 0, wall)
	attempt.CPUSeconds, attempt.PeakMemory = &cpu, peak
	return attempt
}

func killedAt(peak, limit queue.Size) journal.Attempt {
	return journal.Attempt{Task: 2, State: queue.Killed, Cause: queue.OutOfMemory, PeakMemory: peak, GrantedMemory: limit}
}

func TestSuggestedRequests(t *testing.T) {
	type attempts = []journal.Attempt
	crashed := used(10, 10, queue.GiB)
	crashed.State = queue.Failed
	killed, onWholeCore := killedAt(0, 4*queue.GiB), killedAt(0, 4*queue.GiB)
	onWholeCore.GrantedCPUs = 2
	perCPU := func(threads int) queue.Resources { return queue.Resources{Threads: threads, MemoryPerCPU: true} }
	for name, test := range map[string]struct {
		attempts     attempts
		request      queue.Resources
		mem, threads string
	}{
		"headroom":                  {attempts: attempts{used(10, 12, 700*queue.MiB)}, mem: "900M", threads: "1"},
		"idle":                      {attempts: attempts{used(10, 0, queue.MiB)}, mem: "100M", threads: "1"},
		"too short to measure":      {attempts: attempts{used(0.3, 0.3, queue.GiB)}, mem: "?", threads: "?"},
		"under its own srun":        {attempts: attempts{timed(1, 0, 0, 10)}, mem: "?", threads: "?"},
		"crashed early":             {attempts: attempts{crashed}, mem: "?", threads: "?"},
		"crashed with more":         {attempts: attempts{crashed, used(10, 10, queue.MiB)}, mem: "1300M", threads: "1"},
		"killed":                    {attempts: attempts{killed, used(10, 10, queue.GiB)}, mem: "8G", threads: "1"},
		"killed far over its limit": {attempts: attempts{killedAt(318*queue.MiB, 100*queue.MiB)}, mem: "400M", threads: "?"},
		"killed, then given enough": {attempts: attempts{killed, used(10, 10, 5*queue.GiB)}, mem: "7G", threads: "1"},

		"for each thread":          {attempts{used(10, 38, 12*queue.GiB)}, perCPU(4), "4G", "4"},
		"for fewer threads":        {attempts{used(10, 20, 12*queue.GiB)}, perCPU(4), "8G", "2"},
		"for the threads it has":   {attempts{used(10, 38, 12*queue.GiB)}, perCPU(1), "15G", "4"},
		"for the CPUs it is given": {attempts{onWholeCore}, perCPU(1), "4G", "?"},
		"in the rule's own unit":   {attempts{killed}, queue.Resources{MemRule: queue.MemRule{Typed: "2", Gives: 4 * queue.GiB}}, "4", "?"},
		"with no rule that works":  {attempts{killed}, queue.Resources{MemRule: queue.MemRule{Ignored: true}}, "?", "?"},
	} {
		r := newRecipe(t)
		r.callWith("q", logged("x.JOB.log"), setUp(test.request, queue.Policy{}), test.attempts...)
		step := r.tree().Usage().Steps[0]
		wantEqual(t, name, Show(step.SuggestedMem)+" "+Show(step.SuggestedThreads), test.mem+" "+test.threads)
	}
}

func TestTheFirstReleasesJournalsGetAdviceForEachThread(t *testing.T) {
	r := newRecipe(t)
	call := logged("x.JOB.log")
	call.Threads, call.MemoryPerCPU = 4, true
	r.call("q", call, killedAt(0, 4*queue.GiB))
	wantEqual(t, "--mem", r.tree().Usage().Steps[0].SuggestedMem, new("2G"))
}

func TestSuggestedMemoryIsNeverBelowAPeak(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	size := func() queue.Size { return queue.Size(random.Int64N(1 << random.IntN(40))) }
	for range 5000 {
		asked := &terms{Call: &journal.Call{}, request: queue.Resources{Threads: 1 + random.IntN(8), MemoryPerCPU: true}}
		step := stepMeter{StepUsage: &StepUsage{}}
		for range 1 + random.IntN(4) {
			attempt := used(10, 100*random.Float64(), size())
			attempt.GrantedMemory, attempt.Cause = size(), []queue.Cause{queue.NoCause, queue.Exited, queue.OutOfMemory}[random.IntN(3)]
			attempt.State = queue.Verdict{OK: attempt.Cause == queue.NoCause, Cause: attempt.Cause}.State()
			step.add(asked, &attempt)
		}
		step.finish()
		each, unknown := queue.ParseSize(Show(step.SuggestedMem))
		fewest := queue.Least(asked.request.Threads, OrZero(step.SuggestedThreads))
		if unknown == nil && each*queue.Size(fewest) < queue.Size(OrZero(step.PeakMemory)) {
			t.Fatalf("--mem %s on %d threads, for a peak of %s", *step.SuggestedMem, fewest, Show(step.PeakMemory))
		}
	}
}

// wantAdvice checks that there is one sentence with this in it, or for "" none.
func (r *recipe) wantAdvice(what, want string) {
	r.Helper()
	advice := r.tree().Usage().Advice()
	if len(advice) != min(len(want), 1) || !strings.Contains(strings.Join(advice, ""), want) {
		r.Errorf("%s: got %q, want %q", what, advice, want)
	}
}

func TestTimeIsSuggestedOnlyWhereItWouldHelp(t *testing.T) {
	outOfTime := func(most float64) journal.Attempt {
		attempt := timed(1, 0, 1, 3601)
		attempt.State, attempt.Cause, attempt.GrantedSeconds, attempt.MostSeconds = queue.Killed, queue.TimeLimit, 3600, most
		return attempt
	}
	for name, test := range map[string]struct {
		attempt journal.Attempt
		limit   time.Duration
		policy  queue.Policy
		want    string
	}{
		"out of time":          {outOfTime(0), time.Hour, queue.Policy{}, "--time 02:00:00 for x: it lost 1 attempt"},
		"the site's default":   {outOfTime(0), 0, queue.Policy{}, "--time 02:00:00"},
		"near the site's most": {outOfTime(5400), time.Hour, queue.Policy{}, "--time 01:30:00"},
		"at the site's most":   {outOfTime(3600), time.Hour, queue.Policy{}, ""},
		"meant to continue":    {outOfTime(0), time.Hour, queue.Policy{Continue: 1}, ""},
		"far too long a limit": {timed(1, 0, 900, 1320), 24 * time.Hour, queue.Policy{}, "--time 00:20:00 for x: its longest task took 7m00s"},
		"with no wait":         {timed(1, 0, 1, 421), 24 * time.Hour, queue.Policy{}, ""},
		"a fair limit":         {timed(1, 0, 900, 1320), time.Hour, queue.Policy{}, ""},
	} {
		r := newRecipe(t)
		r.callWith("q", logged("x.log"), setUp(queue.Resources{Time: test.limit}, test.policy), test.attempt)
		r.wantAdvice(name, test.want)
	}

	r := newRecipe(t)
	r.callWith("q", logged("x.log"), setUp(queue.Resources{Time: time.Hour}, queue.Policy{}), outOfTime(0))
	r.callWith("q", logged("x.log"), setUp(queue.Resources{Time: 3 * time.Hour}, queue.Policy{}), timed(1, 4000, 4001, 9000))
	r.wantAdvice("raised since", "")
}

func TestHoldAndPackAreSuggestedOnlyWhereTheyWouldHelp(t *testing.T) {
	for name, test := range map[string]struct {
		backend            journal.Backend
		policy             queue.Policy
		gpus, calls, tasks int
		wall               journal.Time
		want               string
	}{
		"a chain of short calls": {journal.OnSlurm, queue.Policy{}, 0, 6, 2, 1, "--hold 60s: 6 short calls"},
		"a chain of long calls":  {journal.OnSlurm, queue.Policy{}, 0, 6, 2, 600, ""},
		"held already":           {journal.OnHold, queue.Policy{}, 0, 6, 2, 1, ""},
		"not to be held":         {journal.OnSlurm, queue.Policy{Continue: 1}, 0, 6, 2, 1, ""},
		"short GPU calls":        {journal.OnSlurm, queue.Policy{}, 1, 6, 1, 1, "--hold 60s --hold-gpus 2: 6 short GPU calls"},
		"held but for its GPUs":  {journal.OnHold, queue.Policy{MaxRunning: 2}, 2, 6, 3, 1, "--hold-gpus 8:"},
		"local":                  {journal.OnLocal, queue.Policy{}, 1, 6, 100, 1, ""},
		"many short tasks":       {journal.OnSlurm, queue.Policy{}, 0, 1, 100, 1, "--pack auto for x: its tasks are short"},
		"packed already":         {journal.OnSlurm, queue.Policy{Pack: 4}, 0, 1, 100, 1, ""},
		"packed as they come":    {journal.OnSlurm, queue.Policy{Pack: queue.PackAuto}, 0, 1, 100, 1, ""},
	} {
		r := newRecipe(t)
		for i := range test.calls {
			began := journal.Time(i/2) * 1000 // two at a time
			call := beginning(began, logged("x.JOB.log"))
			call.Backend = test.backend
			var attempts []journal.Attempt
			for task := range queue.Task(test.tasks) {
				attempts = append(attempts, timed(task, began, began+3, began+3+test.wall))
				attempts[task].Job = fmt.Sprint("7_", task/4)
			}
			r.callWith("q", call, setUp(queue.Resources{GPUs: test.gpus}, test.policy), attempts...)
		}
		r.wantAdvice(name, test.want)
	}
}

func TestAPackThatHeldUpItsCall(t *testing.T) {
	for slowTasks, want := range map[queue.Task]string{20: "--pack auto for x: one pack took", 1: "", 200: ""} {
		r := newRecipe(t)
		var attempts []journal.Attempt
		for task := range queue.Task(200) {
			attempts = append(attempts, timed(task, 0, 1, map[bool]journal.Time{true: 41, false: 1.1}[task < slowTasks]))
			attempts[task].Job = fmt.Sprint("7_", task/20)
		}
		r.callWith("q", logged("x.JOB.log"), setUp(queue.Resources{}, queue.Policy{Pack: 20}), attempts...)
		r.wantAdvice(fmt.Sprint(slowTasks, " slow tasks"), want)
	}
}
