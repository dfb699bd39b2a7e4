package folder

import (
	"os"
	"path/filepath"
	"strings"

	"kaldiq/queue"
)

// This file says which logs two calls share, however their paths are spelt.

// LogPattern is a job's log as the kernel sees it: a real path up to the variable, and the rest, with a NUL for that.
type LogPattern struct{ start, rest string }

// PatternOf returns that of a job.
func PatternOf(job *queue.Job) LogPattern {
	fixed := queue.FixedStart(job.Log, job.Var)
	start := InRealFolder(job.Path(fixed))
	if fixed != job.Log {
		return LogPattern{start, strings.ReplaceAll(job.Log[len(fixed):], job.Var, "\x00")}
	}
	if _, err := os.Readlink(start); err == nil {
		start = Real(start)
	}
	return LogPattern{start: start}
}

// MayMeet goes by the files' names alone. Calls side by side in one folder are common, and mostly differ before any number.
func (p LogPattern) MayMeet(other LogPattern) bool {
	name := func(p LogPattern) string { // as a journal's first line has it
		_, name := filepath.Split(p.start)
		return string([]rune(name))
	}
	return strings.Contains(p.rest+other.rest, "/") || strings.HasPrefix(name(p), name(other)) || strings.HasPrefix(name(other), name(p))
}

// SameLogs reports whether each task has the same log in both jobs.
func SameLogs(a, b *queue.Job) bool {
	first, second := PatternOf(a), PatternOf(b)
	return first.start == second.start && filepath.Clean(first.rest) == filepath.Clean(second.rest)
}

// SharedLogs finds the tasks of theirs whose logs are also ours, and the first such task of ours.
func SharedLogs(ours, theirs *queue.Job) (first queue.Task, shared queue.TaskSet) {
	logs := map[string]queue.Task{}
	our, their := PatternOf(ours), PatternOf(theirs)
	switch {
	case theirs.LogIsDevice() || !our.MayMeet(their):
		return 0, nil
	case our.rest != "" && our == their:
		shared = mayHave(ours).Shared(mayHave(theirs))
		if len(shared) == 0 {
			return 0, nil
		}
		return shared[0].First, shared
	}
	for task := range theirs.Tasks.All() {
		logs[InRealFolder(their.start+queue.Fill(their.rest, "\x00", task))] = task
	}
	for task := range ours.Tasks.All() {
		if other, found := logs[InRealFolder(our.start+queue.Fill(our.rest, "\x00", task))]; found {
			if shared == nil {
				first = task
			}
			shared.Add(other)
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
