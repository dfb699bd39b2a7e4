package report

import (
	"math"
	"strings"
	"testing"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// timed is a completed attempt, with times in seconds from the epoch.
func timed(task queue.Task, queued, started, ended journal.Time) journal.Attempt {
	attempt := completed(task)
	attempt.Queued, attempt.Started, attempt.Ended = epoch+queued, epoch+started, epoch+ended
	return attempt
}

func beginning(at journal.Time, call journal.Call) journal.Call {
	call.Began = epoch + at
	return call
}

func TestUsageAddsUpAttempts(t *testing.T) {
	r := newRecipe(t)
	call := logged("train.1.JOB.log")
	call.Threads, call.GPUs = 4, 2
	first, second := timed(1, 0, 5, 15), timed(1, 15, 17, 47)
	first.State, first.Again, first.CPUSeconds, first.PeakMemory, first.RequestedMemory = queue.Failed, true, new(20.0), 3*queue.GiB, 4*queue.GiB
	second.CPUSeconds, second.PeakMemory, second.GrantedMemory = new(60.0), 2*queue.GiB, 5*queue.GiB
	noEnd := journal.Attempt{Task: 2, State: queue.Killed, Queued: epoch, Started: epoch + 1}
	never := journal.Attempt{Task: 3, State: queue.Interrupted, Queued: epoch, NeverStarted: true}
	r.call("exp/q", call, first, second, noEnd, never)
	r.call("exp/q", call, timed(1, 50, 49.5, 59.5)) // replaces task 1, on a node whose clock is behind

	usage := r.tree().Usage()
	got := *usage.Steps[0]
	got.calls = nil
	wantEqual(t, "step", got, StepUsage{
		Experiment: "exp", Step: "train", Calls: 2, Tasks: 4, Attempts: 5, UnknownAttempts: 1, NeverStarted: 1,
		Wall: new(Seconds(50)), LongestWall: new(Seconds(30)), Queue: new(Seconds(8)), CPU: new(Seconds(80)),
		Efficiency: new(Share(0.5)), GPU: new(Seconds(100)), Threads: 4, GPUs: 2,
		PeakMemory: new(Bytes(3 * queue.GiB)), RequestedMemory: new(Bytes(4 * queue.GiB)), GrantedMemory: new(Bytes(5 * queue.GiB)),
		SuggestedMem: new("3G"), SuggestedThreads: new(2),
	})
}

func TestWhatWasNotMeasuredIsUnknown(t *testing.T) {
	r := newRecipe(t)
	absurd := timed(3, 0, 1e300, 2e300)
	absurd.CPUSeconds = new(math.MaxFloat64)
	backwards := timed(2, 0, 9, 3)
	backwards.Queued = 0
	r.call("q", logged("x.JOB.log"), absurd, backwards, completed(1))
	usage := r.tree().Usage()
	got := *usage.Steps[0]
	got.calls = nil
	wantEqual(t, "step", got, StepUsage{Experiment: ".", Step: "x", Calls: 1, Tasks: 3, Attempts: 3, UnknownAttempts: 3, Threads: 1})
	wantEqual(t, "queued", usage.Queued, nil)
	wantEqual(t, "bars", len(usage.Timeline(10).Steps[0].Notable), 0)
}

func TestSuggestedRequests(t *testing.T) {
	used := func(wall journal.Time, cpu float64, peak queue.Size) journal.Attempt {
		attempt := timed(1, 0, 0, wall)
		attempt.CPUSeconds, attempt.PeakMemory = &cpu, peak
		return attempt
	}
	crashed := used(10, 10, queue.GiB)
	crashed.State = queue.Failed
	killed := journal.Attempt{Task: 2, State: queue.Killed, Cause: queue.OutOfMemory, GrantedMemory: 4 * queue.GiB}
	for name, test := range map[string]struct {
		attempts     []journal.Attempt
		perCPU       bool
		mem, threads string
	}{
		"headroom":                  {[]journal.Attempt{used(10, 12, 700*queue.MiB)}, false, "900M", "1"},
		"idle":                      {[]journal.Attempt{used(10, 0, queue.MiB)}, false, "100M", "1"},
		"for each thread":           {[]journal.Attempt{used(10, 38, 12*queue.GiB)}, true, "4G", "4"},
		"too short to measure":      {[]journal.Attempt{used(0.3, 0.3, queue.GiB)}, false, "?", "?"},
		"crashed early":             {[]journal.Attempt{crashed}, false, "?", "?"},
		"killed":                    {[]journal.Attempt{killed, used(10, 10, queue.GiB)}, false, "8G", "1"},
		"killed, then given enough": {[]journal.Attempt{killed, used(10, 10, 5*queue.GiB)}, false, "7G", "1"},
	} {
		r := newRecipe(t)
		call := logged("x.JOB.log")
		call.MemoryPerCPU = test.perCPU
		r.call("q", call, test.attempts...)
		step := r.tree().Usage().Steps[0]
		wantEqual(t, name, Show(step.SuggestedMem)+" "+Show(step.SuggestedThreads), test.mem+" "+test.threads)
	}
}

func TestTimeGoesToTheQueueOnlyWhileNothingRuns(t *testing.T) {
	r := newRecipe(t)
	r.call("a/q", beginning(0, logged("x.JOB.log")), timed(1, 0, 10, 20), timed(2, 0, 25, 30))
	r.call("b/q", beginning(5, logged("x.JOB.log")), timed(1, 5, 8, 40))
	r.call("b/q", beginning(1000, logged("y.JOB.log")), timed(1, 1000, 1004, 1010))
	usage := r.tree().Usage()
	wantEqual(t, "elapsed", usage.Elapsed, 50)
	wantEqual(t, "queued", usage.Queued, new(Seconds(12)))
}

func TestHoldAndPackAreSuggestedOnlyWhereTheyWouldHelp(t *testing.T) {
	for name, test := range map[string]struct {
		backend      journal.Backend
		pack         int
		calls, tasks int
		wall         journal.Time
		want         string
	}{
		"a chain of short calls": {journal.OnSlurm, 0, 5, 2, 1, "--hold 60s"},
		"a chain of long calls":  {journal.OnSlurm, 0, 5, 2, 600, ""},
		"held already":           {journal.OnHold, 0, 5, 2, 1, ""},
		"local":                  {journal.OnLocal, 0, 5, 100, 1, ""},
		"many short tasks":       {journal.OnSlurm, 0, 1, 100, 1, "--pack 10"},
		"packed already":         {journal.OnSlurm, 4, 1, 100, 1, ""},
	} {
		r := newRecipe(t)
		for i := range test.calls {
			began := journal.Time(i) * 1000
			call := beginning(began, logged("x.JOB.log"))
			call.Backend, call.Pack = test.backend, test.pack
			var attempts []journal.Attempt
			for task := range queue.Task(test.tasks) {
				attempts = append(attempts, timed(task, began, began+3, began+3+test.wall))
			}
			r.call("q", call, attempts...)
		}
		advice := r.tree().Usage().Advice()
		if len(advice) != min(len(test.want), 1) || !strings.Contains(strings.Join(advice, ""), test.want) {
			t.Errorf("%s: got %q, want %q", name, advice, test.want)
		}
	}
}

func TestTimelineCutsIdleTime(t *testing.T) {
	r := newRecipe(t)
	bad := timed(2, 0, 100, 150)
	bad.State = queue.Failed
	r.call("q", beginning(0, logged("x.JOB.log")), timed(1, 0, 100, 300), bad, timed(3, 0, 100, 101))
	r.call("q", beginning(90000, logged("y.JOB.log")), timed(1, 90000, 90000, 90300))

	timeline := r.tree().Usage().Timeline(2) // 600 s remain: a second to a bin
	x, y := timeline.Steps[0], timeline.Steps[1]
	wantEqual(t, "cuts", timeline.Cuts, []float64{300})
	wantEqual(t, "time after the cut", timeline.TimeAt(450).Unix(), int64(epoch+90150))
	wantEqual(t, "x", []float64{x.Waiting[50], x.Running[50], x.Running[120], x.Running[200]}, []float64{3, 0, 2, 1})
	wantEqual(t, "failures", x.Failures, []int{150})
	wantEqual(t, "y", []int{y.First, len(y.Running)}, []int{300, 300})
	wantEqual(t, "bars", []string{x.Notable[0].Log, x.Notable[1].Log}, []string{"log/x.2.log", "log/x.1.log"})
}

func TestSecondsAreShort(t *testing.T) {
	for seconds, want := range map[Seconds]string{
		0: "0s", 0.001: "<0.01s", 0.04: "0.04s", 0.999: "1.0s", 9.99: "10s", 59.7: "1m00s", 185: "3m05s", 3599.9: "1h00m", 7190: "2h00m", 1e6: "278h",
	} {
		wantEqual(t, "text", seconds.String(), want)
	}
}
