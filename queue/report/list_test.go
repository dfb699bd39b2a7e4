package report

import (
	"math/rand/v2"
	"testing"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

func TestALaterCallReplacesTheTasksWhoseLogsItWrites(t *testing.T) {
	r := newRecipe(t)
	r.call("exp/a/q", logged("acc.JOB.log"), failed(1), failed(2), failed(3), failed(4))
	r.call("exp/a/q", logged("acc.JOB.log"), completed(1))
	r.call("exp/a/q", journal.Call{Log: "../log/acc.2.log"}, completed(1))
	r.call("exp/a/q", journal.Call{Log: "../log/acc.N.log", Var: "N"}, completed(3))
	// Tasks with a folder each share a q; a rerun of one of them has its own.
	r.call("exp/b/q", logged("JOB/x.log"), failed(1), failed(2))
	r.call("exp/b/log/2/q", journal.Call{Log: "../x.log"}, completed(1))
	// Nothing is overwritten in /dev/null.
	r.call("q", journal.Call{Log: "/dev/null"}, failed(1))
	r.call("q", journal.Call{Log: "/dev/null"}, completed(1))

	list := r.tree().List()
	wantEqual(t, "experiments", list.Experiments, []Experiment{
		{".", Counts{Completed: 1, Failed: 1, Total: 2}},
		{"exp/a", Counts{Completed: 3, Failed: 1, Total: 4}},
		{"exp/b", Counts{Completed: 1, Failed: 1, Total: 2}},
	})
	wantEqual(t, "all", list.All, Counts{Completed: 5, Failed: 3, Total: 8})
}

func TestReplacingAgreesWithAMapOfLogs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	logs := []string{"x.JOB.log", "x.1JOB.log", "x.JOB1.log", "x.1.JOB.log", "x.JOB.1.log", "y.JOB.log"}
	for range 20 {
		r := newRecipe(t)
		lastFailed := map[string]bool{}
		for range 8 {
			log := logs[random.IntN(len(logs))]
			var attempts []journal.Attempt
			for _, number := range random.Perm(25)[:1+random.IntN(20)] {
				attempt := []journal.Attempt{completed(queue.Task(number)), failed(queue.Task(number))}[random.IntN(2)]
				attempts = append(attempts, attempt)
				lastFailed["log/"+queue.Fill(log, "JOB", attempt.Task)] = attempt.State == queue.Failed
			}
			r.call("q", logged(log), attempts...)
		}
		all := r.tree().List().All
		wantEqual(t, "total", all.Total, len(lastFailed))
		for failure := range r.tree().Failures().All() {
			wantEqual(t, failure.Log+" last failed, and is shown once", lastFailed[failure.Log], true)
			delete(lastFailed, failure.Log)
		}
		wantEqual(t, "completed", all.Completed, len(lastFailed))
	}
}
