package call

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/ui"
)

// ClearRivals makes sure that no other call can write a job's logs. It cancels
// what a dead client has left running, and refuses if the client lives.
func (s *Setup) ClearRivals(ctx context.Context, job *queue.Job, display *ui.Display) error {
	job.QueueDir = folder.QueueDir(job)
	return s.clearRivals(ctx, job, describeCall(job, s.kind()), display, nil)
}

// Of two calls that start together, each registers before it looks, so at least one sees the other.
// spare, if set, is asked about each dead one, and keeps it from being cancelled.
func (s *Setup) clearRivals(ctx context.Context, job *queue.Job, ours journal.Call, display *ui.Display, spare func(*stored) bool) error {
	if job.LogIsDevice() {
		return nil
	}
	for _, work := range folder.Neighbours(job) {
		if filepath.Base(work.Dir) == ours.ID+folder.WorkSuffix {
			continue
		}
		rival, _ := openUnended(work.Journal())
		// It has ended, or has yet to look for us. Anyone may have put a journal in a folder above ours.
		if rival == nil || !rival.ours && !sameFile(rival.queueDir(), job.QueueDir) {
			continue
		}
		task, theirs := sharedLogs(job, rival.job())
		if len(theirs) == 0 {
			continue
		}
		client, lives := rival.driver(ctx)
		// If both have seen the other, the later one gives way.
		for tries := 0; lives && ours.Began < rival.call.Began && tries < 10 && queue.Sleep(ctx, 50*time.Millisecond); tries++ {
			client, lives = rival.driver(ctx)
		}
		if lives {
			return errRunning(client, job.LogOf(task))
		}
		if spare != nil && spare(rival) {
			continue
		}
		if err := s.endRival(ctx, rival, theirs, display); err != nil {
			return fmt.Errorf("an earlier call has died, and its tasks may still write %s: %w; once they have ended, remove %s", job.LogOf(task), err, work.Journal())
		}
		if client, lives := rival.driver(ctx); lives { // another was quicker to take it over
			return errRunning(client, job.LogOf(task))
		}
	}
	return nil
}

func errRunning(client folder.Client, log string) error {
	return fmt.Errorf("another call (process %d on %s) is running and writes %s too; wait for it, end it with kaldiq cancel, or use another log", client.PID, client.Host, log)
}

func (s *Setup) endRival(ctx context.Context, rival *stored, shared queue.TaskSet, display *ui.Display) error {
	if !rival.ours {
		return rival.checkJobsHaveEnded(ctx, s.Slurm)
	}
	cancelled, err := rival.reap(ctx, s.Slurm, s.SubmitPatience, func(o queue.Outcome) bool {
		return o.Began && shared.Has(o.Task) && (s.Pick == queue.PickAll || o.Cause == queue.Stopped)
	})
	if len(cancelled) > 0 && err == nil {
		what := cancelled[0].String()
		if len(cancelled) > 1 {
			what += fmt.Sprintf(" and %d more", len(cancelled)-1)
		}
		display.Say("cancelled " + what + ", which a call that died had left to write the same logs")
	}
	return err
}

// checkJobsHaveEnded is for another user's call, which is not ours to cancel or settle.
func (s *stored) checkJobsHaveEnded(ctx context.Context, cluster *slurm.Client) (failure error) {
	reader, err := journal.Open(s.work.Journal())
	if err != nil {
		return err
	}
	defer reader.Close()
	err = reader.Scan(func(record journal.Record) {
		if queued := record.Queued; queued != nil && failure == nil {
			var records []slurm.Record
			records, failure = cluster.Show(ctx, slurm.JobID{ID: queued.Job, Cluster: queued.Cluster}, slurm.Identity{Token: slurm.NewToken(s.call.ID)})
			for _, record := range records {
				if record.Status().Phase < queue.Over {
					failure = fmt.Errorf("job %s is another user's", queued.Job)
				}
			}
		}
	})
	return errors.Join(err, failure)
}

// realLog is a job's log as the kernel sees it: a real path up to the variable, and the rest.
func realLog(job *queue.Job) (start, rest string) {
	fixed := queue.FixedStart(job.Log, job.Var)
	if fixed == job.Log {
		return folder.Real(job.Path(fixed)), ""
	}
	return folder.Reals{}.Of(job.Path(fixed)), strings.ReplaceAll(job.Log[len(fixed):], job.Var, "\x00")
}

// sameLogs reports whether each task has the same log in both jobs.
func sameLogs(a, b *queue.Job) bool {
	aStart, aRest := realLog(a)
	bStart, bRest := realLog(b)
	return aStart == bStart && filepath.Clean(aRest) == filepath.Clean(bRest)
}

// sharedLogs finds the tasks of theirs whose logs are also ours, and the first such task of ours.
func sharedLogs(ours, theirs *queue.Job) (first queue.Task, shared queue.TaskSet) {
	ourStart, ourRest := realLog(ours)
	theirStart, theirRest := realLog(theirs)
	switch {
	case theirs.LogIsDevice():
		return 0, nil
	case ourRest != "" && ourStart == theirStart && ourRest == theirRest:
		shared = mayHave(ours).Shared(mayHave(theirs))
		return hull(shared).First, shared
	// Calls side by side in one folder are common, and mostly differ before any number.
	case !strings.Contains(ourRest+theirRest, "/") && !strings.HasPrefix(ourStart, theirStart) && !strings.HasPrefix(theirStart, ourStart):
		return 0, nil
	}
	reals, logs := folder.Reals{}, map[string]queue.Task{}
	for task := range theirs.Tasks.All() {
		logs[reals.Of(theirStart+queue.Fill(theirRest, "\x00", task))] = task
	}
	for task := range ours.Tasks.All() {
		if their, found := logs[reals.Of(ourStart+queue.Fill(ourRest, "\x00", task))]; found {
			if shared == nil {
				first = task
			}
			shared.Add(their)
		}
	}
	return first, shared
}

// mayHave is the tasks that a job has, or could come to have.
func mayHave(job *queue.Job) queue.TaskSet {
	if job.Growing {
		return queue.Range(1, queue.MaxTasks)
	}
	return job.Tasks
}
