package call

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/tasklog"
	"kaldiq/queue/ui"
)

// History is how a job's tasks ended in earlier calls.
type History struct {
	job *queue.Job
	// calls has the newest first, and unread the journals that are older than all of those.
	calls  []*pastCall
	unread []string
	reals  folder.Reals
	logs   folder.Listing
}

// pastCall is what one journal says.
type pastCall struct {
	began   journal.Time
	written time.Time
	command string
	// Of its tasks, those that ran to an end are in succeeded, or in failed with their status.
	tasks, succeeded queue.TaskSet
	failed           map[queue.Task]int
	// replaced has those whose logs were already a later run's when the journal was last written.
	replaced queue.TaskSet
}

// ReadHistory finds the journals of the calls that may have had a job's logs. They are read as they are needed.
func ReadHistory(job *queue.Job) *History {
	paths := folder.Journals(job.QueueDir, func(id string) bool { return id[:max(strings.LastIndexByte(id, '.'), 0)] == job.Name() })
	slices.Sort(paths)
	return &History{job: job, unread: paths, logs: folder.Listing{}, reals: folder.Reals{}}
}

// lastCallOf returns the newest call that had a task, if any did.
func (h *History) lastCallOf(task queue.Task) *pastCall {
	for i := 0; ; i++ {
		for i == len(h.calls) && len(h.unread) > 0 {
			h.readNextSecond()
		}
		if i == len(h.calls) {
			return nil
		} else if h.calls[i].tasks.Has(task) {
			return h.calls[i]
		}
	}
}

// readNextSecond reads the newest calls that are left. Their names order them only to the second.
func (h *History) readNextSecond() {
	newest, known := h.unread[len(h.unread)-1], len(h.calls)
	second := newest[:strings.LastIndexByte(newest, '-')+1]
	for len(h.unread) > 0 && strings.HasPrefix(h.unread[len(h.unread)-1], second) {
		if past := h.read(h.unread[len(h.unread)-1]); past != nil {
			h.calls = append(h.calls, past)
		}
		h.unread = h.unread[:len(h.unread)-1]
	}
	slices.SortFunc(h.calls[known:], func(a, b *pastCall) int { return cmp.Compare(b.began, a.began) })
}

func (h *History) read(path string) *pastCall {
	job := h.job
	if head, err := journal.Head(path); err != nil || !sameLogs(job, jobAt(job.QueueDir, &head), h.reals) {
		return nil
	}
	reader, err := journal.Open(path)
	if err != nil {
		return nil // its logs speak for it
	}
	defer reader.Close()
	past := &pastCall{began: reader.Call.Began, written: reader.Written(), command: reader.Call.Command, tasks: reader.Call.Tasks, failed: map[queue.Task]int{}}
	_ = reader.Scan(func(record journal.Record) { // a task whose end cannot be read runs again
		switch a := record.Attempt; {
		case record.Added != nil:
			for task := range record.Added.Tasks.All() {
				past.tasks.Add(task)
			}
		case record.Replaced != nil:
			past.replaced = record.Replaced.Tasks
		case a == nil || a.Again || a.Cause == queue.Stopped || a.NeverStarted:
		case a.State == queue.Completed:
			past.succeeded.Add(a.Task)
		default:
			past.failed[a.Task] = a.Outcome(job.Request).Status()
		}
	})
	return past
}

// Of returns the status that a task last ended with, and whether it ran to an end.
func (h *History) Of(task queue.Task) (status int, complete bool) {
	status, complete, _ = h.of(task)
	return status, complete
}

// of believes the journal, since a task's own output can pose as a log's ending. Removing a log has its task run again.
func (h *History) of(task queue.Task) (status int, complete bool, by *pastCall) {
	path := h.job.Path(h.job.LogOf(task))
	if h.job.LogIsDevice() || !h.logs.Has(path) {
		return 0, false, nil
	}
	if by = h.lastCallOf(task); by != nil {
		status, complete = by.failed[task], by.failed[task] != 0 || by.succeeded.Has(task)
		if info, err := os.Stat(path); err != nil || !info.ModTime().After(by.written) && !by.replaced.Has(task) {
			return status, complete, by
		}
	}
	// Something has written the log since, such as run.pl. Only that can make a success of a failure.
	if log := tasklog.Read(path); by == nil || log.Complete && !log.Ours || complete && status == 0 && (!log.Complete || log.Failed()) {
		return log.Status, log.Complete, nil
	}
	return status, complete, by
}

// pick returns the tasks that are to run, and counts the others as they ended.
func pick(job *queue.Job, which queue.Pick, listener Listener, summary *ui.Summary) (picked queue.TaskSet) {
	history, changed := ReadHistory(job), false
	for task := range job.Tasks.All() {
		status, complete, by := history.of(task)
		if !complete || which.Reruns(status) {
			picked.Add(task)
			continue
		}
		changed = changed || by != nil && by.command != strings.ToValidUTF8(job.Command, "\uFFFD")
		verdict := queue.Success
		if status != 0 {
			verdict = queue.Verdict{Cause: queue.Exited, Code: status, Fact: "failed in an earlier call; --pick failed runs it again"}
		}
		listener.count(summary, queue.Outcome{Verdict: verdict, RunID: queue.RunID{Task: task}})
	}
	if changed && job.CommandTable == "" {
		listener.Display.Say("warning: the command has changed since some of the tasks that --pick skips were run; --pick all runs them again")
	}
	return picked
}
