package report

import (
	"math"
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
		SuggestedMem: new("4G"), SuggestedThreads: new(2),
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

func TestEveryRunOfAContinuedTaskCounts(t *testing.T) {
	r := newRecipe(t)
	runs := []journal.Attempt{timed(1, 0, 1, 101), timed(1, 101, 102, 202), timed(1, 202, 203, 223)}
	for i := range 2 {
		runs[i].State, runs[i].Cause, runs[i].Again, runs[i].Continued, runs[i].GrantedSeconds = queue.Killed, queue.TimeLimit, true, true, 120
	}
	r.callWith("q", logged("x.log"), setUp(queue.Resources{GPUs: 2}, queue.Policy{Continue: 5}), runs...)
	usage := r.tree().Usage()
	step := usage.Steps[0]
	wantEqual(t, "counts", []int{step.Tasks, step.Attempts, step.Continued, step.TimeKills}, []int{1, 3, 2, 0})
	wantEqual(t, "times", []Seconds{*step.Wall, *step.Queue, *step.GPU}, []Seconds{220, 3, 440})
	wantEqual(t, "advice", usage.Advice(), nil)
	wantEqual(t, "failures", r.tree().Failures().Failed, 0)
}

func TestACallThatGrewIsLikeAnyOther(t *testing.T) {
	r := newRecipe(t)
	first := setUp(queue.Resources{}, queue.Policy{})
	first[0].Setup.Growing = true
	attempts := []journal.Attempt{failed(1)}
	for task := range queue.Range(2, 100).All() {
		attempts = append(attempts, timed(task, 0, 3, 4))
	}
	attempts[1].Request = &queue.Resources{GPUs: 4, Variant: 1}
	r.callWith("q", logged("JOB.log"), first, attempts...)
	wantEqual(t, "counts", r.tree().List().All, Counts{Completed: 99, Failed: 1, Total: 100})
	wantEqual(t, "failures", describeGroups(r.tree().Failures()), []string{"failed: exit status 1; task 1 of log/JOB.log"})
	step := r.tree().Usage().Steps[0]
	wantEqual(t, "usage", []int{step.Tasks, *step.SuggestedPack, step.GPUs, int(*step.GPU)}, []int{100, 10, 4, 4})
}

func TestTablesLeaveOutWhatIsAllUnknown(t *testing.T) {
	r := newRecipe(t)
	measured := timed(1, 0, 0, 0.5)
	measured.PeakMemory = queue.GiB
	r.call("q", logged("measured.log"), measured)
	r.call("q", logged("unknown.log"), completed(1))
	describe := func(table Table) (words []string) {
		for _, column := range table.Columns {
			words = append(words, column.Title)
		}
		for _, step := range table.Steps {
			words = append(words, step.Step+":")
		}
		return words
	}
	usage := r.tree().Usage()
	wantEqual(t, "times", describe(usage.Times()), []string{"tasks", "wall", "longest", "queue", "unknown", "measured:", "unknown:"})
	wantEqual(t, "requests", describe(usage.Requests()), []string{"peak", "threads", "measured:"})
}

func TestSecondsAreShort(t *testing.T) {
	for seconds, want := range map[Seconds]string{
		0: "0s", 0.001: "<0.01s", 0.04: "0.04s", 0.999: "1.0s", 9.99: "10s", 59.7: "1m00s", 185: "3m05s", 3599.9: "1h00m", 7190: "2h00m", 1e6: "278h",
	} {
		wantEqual(t, "text", seconds.String(), want)
	}
}
