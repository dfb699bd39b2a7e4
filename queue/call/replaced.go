package call

import (
	"maps"
	"os"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/tasklog"
)

// This file finds the logs that later runs have written while a call had no client: a colleague's, or run.pl's.

// newerLogs has the start of each log that has changed since anyone last wrote in the call's journal.
type newerLogs map[queue.Task]tasklog.Start

func findNewerLogs(job *queue.Job, tasks queue.TaskSet, since time.Time) newerLogs {
	newer, logs := newerLogs{}, folder.Listing{}
	for task := range tasks.All() {
		path := job.LogFile(task)
		if job.LogIsDevice() || !logs.Has(path) {
			continue
		}
		if info, err := os.Stat(path); err != nil || !info.ModTime().After(since) {
			continue
		}
		if start := tasklog.StartOf(path); start != "" {
			newer[task] = start
		}
	}
	return newer
}

// own crosses off the log of one of the call's own runs.
func (n newerLogs) own(task queue.Task, started time.Time) {
	if start, found := n[task]; found && start.Is(started) {
		delete(n, task)
	}
}

// noteReplaced writes down the logs that are no longer the call's, since our own writes will make the journal the newer file.
func (r *restored) noteReplaced(reader *journal.Reader) error {
	newer := findNewerLogs(r.Job, r.Tasks(), reader.Written())
	if len(newer) == 0 {
		return nil
	}
	r.work.Refresh() // after the logs, since a run is claimed before its log is written
	runs, _ := r.work.Scan()
	for _, run := range runs {
		if result := r.work.Read(run.RunID, true); result.Started.IsZero() { // it is just writing its header
			delete(newer, run.Task)
		} else {
			newer.own(run.Task, result.Started)
		}
	}
	err := reader.Scan(func(record journal.Record) {
		if a := record.Attempt; a != nil {
			newer.own(a.Task, a.Started.Time())
		}
	})
	if len(newer) > 0 {
		replaced := slices.Sorted(maps.Keys(newer))
		r.Record(journal.Record{Replaced: &journal.About{Tasks: queue.SetOf(replaced...)}})
	}
	return err
}

// isSuperseded reports whether a later run has, or is about to have, the log of a task that has no verdict.
func (r *restored) isSuperseded() bool {
	open := r.Open()
	for rival := range rivalsOf(r.Job, r.call.ID) {
		_, ours := folder.SharedLogs(rival.Job(), r.Job)
		// A later call of the user's own would have ended those tasks.
		if !rival.Ours && rival.Call.Began > r.call.Began && len(ours.Shared(open)) > 0 {
			return true
		}
	}
	return len(r.journal.Replaced.Shared(open)) > 0
}
