package mapping

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
)

// past says which results of earlier runs stand.
type past struct {
	folder  *workFolder
	history *call.History
	pick    queue.Pick
	// recorded has more of each ending than its status, where --json is to show that.
	recorded map[queue.Task]ending
}

func (r *run) readPast(job *queue.Job, pick queue.Pick) past {
	p := past{r.folder, call.ReadHistory(job), pick, map[queue.Task]ending{}}
	if !r.JSON {
		return p
	}
	for _, path := range journalsOf(job) {
		reader, err := journal.Open(path)
		if err != nil {
			continue // its tasks' seconds are unknown
		}
		_ = reader.Scan(func(record journal.Record) { // as above
			if a := record.Attempt; a != nil {
				p.recorded[a.Task] = endingOf(a.Outcome(job.Request))
			}
		})
		_ = reader.Close()
	}
	return p
}

// journalsOf lists those of a map's tasks, by the second in which they began.
func journalsOf(job *queue.Job) []string {
	return slices.Sorted(slices.Values(folder.Journals(job.QueueDir, func(id string) bool { return strings.HasPrefix(id, job.Name()+".") })))
}

// endingOf is how a task ended that is not to run again.
func (p past) endingOf(task queue.Task) (e ending, stands bool) {
	status, complete := p.history.Of(task)
	if !complete || p.pick.Reruns(status) {
		return e, false
	}
	if _, err := os.Stat(p.folder.output(task)); status == 0 && err != nil {
		return e, false
	}
	e = endingOf(earlierOutcome(task, status))
	if recorded, found := p.recorded[task]; found && recorded.status() == status {
		e = recorded
	}
	return e, true
}

func earlierOutcome(task queue.Task, status int) queue.Outcome {
	verdict := queue.Success
	if status != 0 {
		verdict = queue.Verdict{Cause: queue.Exited, Code: status, Fact: "failed in an earlier call; --pick failed runs it again"}
	}
	return queue.Outcome{Verdict: verdict, RunID: queue.RunID{Task: task}, Began: true}
}

// detachedCalls lists the journals of the folder's calls that have neither ended nor a client.
func detachedCalls(ctx context.Context, job *queue.Job) []string {
	return slices.DeleteFunc(journalsOf(job), func(path string) bool {
		_, err := os.Stat(strings.TrimSuffix(path, folder.JournalSuffix) + folder.WorkSuffix)
		return err != nil || call.ClientLives(ctx, path)
	})
}

// takeOver waits for detached calls, whose results then stand like any earlier run's.
func (r *run) takeOver(ctx context.Context, journals []string) (err error) {
	for _, attached := range call.AttachAll(ctx, r.Tasks.Slurm, journals, r.Display) {
		err = errors.Join(err, attached.Err)
	}
	return err
}
