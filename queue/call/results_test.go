package call

import (
	"os"
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
)

// backlogMeter notes how many results the loop holds at once.
type backlogMeter struct {
	audience
	loop         *loop
	most, judged int
}

func (m *backlogMeter) Ended(queue.Outcome, *journal.Attempt) {
	m.most, m.judged = max(m.most, len(m.loop.known)), m.judged+1
}

func TestABacklogOfResultsIsNeverAllInMemory(t *testing.T) {
	const tasks, jobs = 600, 3
	job := &queue.Job{Var: "JOB", Tasks: queue.Range(1, tasks)}
	work := &folder.Work{Dir: t.TempDir()}
	if err := os.WriteFile(work.Dir+"/pulse", nil, 0o666); err != nil {
		t.Fatal(err)
	}
	l := newLoop(job, time.Now(), work)
	meter := &backlogMeter{loop: l}
	l.audience, l.journal.Visit, l.Mode, l.batch = meter, func(journal.Record) {}, backend.Driving, 20
	l.HandOver(1, job.Tasks, engine.Layout{Jobs: jobs, Pack: tasks / jobs})
	for task := range job.Tasks.All() {
		if err := os.WriteFile(work.Marker(queue.RunID{Task: task, Launch: 1})+".start", []byte("started=1\n"), 0o666); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(work.Marker(queue.RunID{Task: task, Launch: 1})+".end", []byte("code=0\nend\n"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	l.woken = true
	l.review(engine.Patient)
	// Each job's last task waits for Slurm's word.
	if meter.judged != tasks-jobs || meter.most > l.batch+jobs {
		t.Errorf("%d tasks were judged, with up to %d results in memory", meter.judged, meter.most)
	}
}
