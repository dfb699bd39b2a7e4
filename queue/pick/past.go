// Package pick says how a job's tasks ended in earlier calls, for --pick.
package pick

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
)

// Past is what a job's journals and logs say.
type Past struct {
	// WithTimes has it remember when each task started and ended, and WithFailures what Failure needs. Both cost memory.
	WithTimes, WithFailures bool
	// Changed says that some task that has been asked about ran another command.
	Changed bool

	job *queue.Job
	// calls has the newest first, and unread the journals that are older than all of those.
	calls  []*call
	unread []string
	logs   folder.Listing
}

// call is what one journal says.
type call struct {
	tasks, completed, replaced queue.TaskSet

	began   journal.Time
	written time.Time
	command string
	// endings has the tasks that failed by themselves and, WithTimes, those that succeeded.
	endings  map[queue.Task]ending
	failures map[queue.Task]queue.Outcome
}

type ending struct {
	cause          queue.Cause
	code           int
	started, ended journal.Time
}

// Journals lists those of the calls that may have had a job's logs, by the second in which they began.
func Journals(job *queue.Job) (paths []string) {
	for _, name := range folder.Names(job.QueueDir) {
		id, isJournal := strings.CutSuffix(name, folder.JournalSuffix)
		if isJournal && id[:max(strings.LastIndexByte(id, '.'), 0)] == job.Name() {
			paths = append(paths, job.QueueDir+"/"+name)
		}
	}
	return paths
}

// Of returns a job's past. Its journals are read as they are needed.
func Of(job *queue.Job) *Past {
	return &Past{job: job, unread: Journals(job), logs: folder.Listing{}}
}

// lastCallOf returns the newest call that had a task, if any did.
func (p *Past) lastCallOf(task queue.Task) *call {
	for i := 0; ; i++ {
		for i == len(p.calls) && len(p.unread) > 0 {
			p.readNextSecond()
		}
		if i == len(p.calls) {
			return nil
		} else if p.calls[i].tasks.Has(task) {
			return p.calls[i]
		}
	}
}

// readNextSecond reads the newest calls that are left. Their names order them only to the second.
func (p *Past) readNextSecond() {
	newest, known := p.unread[len(p.unread)-1], len(p.calls)
	second := newest[:strings.LastIndexByte(newest, '-')+1]
	for len(p.unread) > 0 && strings.HasPrefix(p.unread[len(p.unread)-1], second) {
		if c := p.read(p.unread[len(p.unread)-1]); c != nil {
			p.calls = append(p.calls, c)
		}
		p.unread = p.unread[:len(p.unread)-1]
	}
	slices.SortFunc(p.calls[known:], func(a, b *call) int { return cmp.Compare(b.began, a.began) })
}

func (p *Past) read(path string) *call {
	reader, err := journal.Open(path)
	if err != nil {
		return nil // its logs speak for it
	}
	defer reader.Close()
	if !folder.SameLogs(p.job, reader.Call.Job(p.job.QueueDir)) {
		return nil
	}
	c := &call{began: reader.Call.Began, written: reader.Written(), command: reader.Call.Command, endings: map[queue.Task]ending{}, failures: map[queue.Task]queue.Outcome{}}
	history, _ := reader.Replay(journal.Verdicts(func(a *journal.Attempt) { // a task whose end cannot be read runs again
		o := a.Outcome(p.job.Request)
		if !o.OK && p.WithFailures {
			c.failures[a.Task] = o
		}
		if o.Began && o.Cause != queue.Stopped && (!o.OK || p.WithTimes) {
			c.endings[a.Task] = ending{o.Cause, o.Code, a.Started, a.Ended}
		}
	}))
	c.tasks, c.completed, c.replaced = history.Tasks(), history.States()[queue.Completed], history.Replaced
	return c
}

// Failure is all that is known of a task's last attempt, if that went wrong in any way.
func (p *Past) Failure(task queue.Task) (o queue.Outcome, failed bool) {
	if by := p.lastCallOf(task); by != nil {
		o, failed = by.failures[task]
	}
	return o, failed
}

// Outcome is that of a task which an earlier call ended with a status.
func Outcome(task queue.Task, status int) queue.Outcome {
	verdict := queue.Success
	if status != 0 {
		verdict = queue.Verdict{Cause: queue.Exited, Code: status, Fact: "failed in an earlier call; --pick failed runs it again"}
	}
	return queue.Outcome{Verdict: verdict, RunID: queue.RunID{Task: task}, Began: true}
}

// outcome reports false for a task that did not run to an end.
func (c *call) outcome(task queue.Task) (o queue.Outcome, complete bool) {
	e, complete := c.endings[task]
	o = Outcome(task, 0)
	o.OK, o.Cause, o.Code = c.completed.Has(task), e.cause, e.code
	o.Started, o.Ended = e.started.Time(), e.ended.Time()
	return o, complete || o.OK
}

// Last returns how a task last ended, and whether it ran to an end. It believes the journal, since a
// task's own output can pose as a log's ending. Removing a log has its task run again.
func (p *Past) Last(task queue.Task) (o queue.Outcome, complete bool) {
	path := p.job.Path(p.job.LogOf(task))
	if p.job.LogIsDevice() || !p.logs.Has(path) {
		return o, false
	}
	by := p.lastCallOf(task)
	if by == nil {
		log := tasklog.Read(path)
		return Outcome(task, log.Status), log.Complete
	}
	o, complete = by.outcome(task)
	if info, err := os.Stat(path); err == nil && info.ModTime().After(by.written) || by.replaced.Has(task) {
		// Something has written the log since, such as run.pl. Only that can make a success of a failure.
		if log := tasklog.Read(path); log.Complete && !log.Ours || o.OK && (!log.Complete || log.Failed()) {
			return Outcome(task, log.Status), log.Complete
		}
	}
	p.Changed = p.Changed || o.OK && by.command != strings.ToValidUTF8(p.job.Command, "\uFFFD")
	return o, complete
}
