package call

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/tasklog"
	"kaldiq/queue/ui"
)

// Listener is whoever a call reports to.
type Listener struct {
	Display *ui.Display
	// Describe names a task in a message. If nil, its number does.
	Describe func(queue.Task) string
	// Finished, if set, is told of each task that has succeeded, or failed by itself for good.
	Finished func(queue.Outcome)
	// More brings a growing call's tasks, until it is closed.
	More <-chan Batch
}

// count adds a task's last attempt to a summary.
func (l Listener) count(summary *ui.Summary, o queue.Outcome) {
	summary.Add(o)
	if l.Finished != nil && o.Cause != queue.Stopped {
		l.Finished(o)
	}
}

// recorder is the audience of a real call. If we own that, it keeps the logs and the user up to date.
type recorder struct {
	Listener
	loop     *loop
	summary  *ui.Summary
	follower *ui.Follower
	// restored says that the logs' names come from a journal, and so may name anything.
	restored bool
	// keeps, if set, picks the last attempts whose logs are moved out of another call's way.
	keeps func(queue.Outcome) bool

	items queue.Table
	logs  folder.Listing
}

func (r *recorder) drives() bool { return r.loop.Mode == backend.Driving }

// Say implements audience.
func (r *recorder) Say(message string) {
	if r.drives() {
		r.Display.Say(message)
	}
}

// Idle implements audience.
func (r *recorder) Idle(state *engine.Engine) {
	if !r.drives() {
		return
	}
	r.Display.Update(state.Progress())
	if r.follower == nil {
		return
	}
	for u := range state.Units() {
		// Until a run has written when it started, the log may be an earlier one's.
		if id, result := u.Run(); !result.Started.IsZero() && !u.Requeued() {
			r.follower.Running(id, r.loop.Job.LogFile(id.Task))
		}
	}
}

// Ended implements audience.
func (r *recorder) Ended(o queue.Outcome, record *journal.Attempt) {
	job := r.loop.Job
	if job.CommandTable != "" && !o.OK { // only a map's tables say what the task was
		record.Command = job.CommandOf(o.Task)
		record.Item, _ = r.items.Entry(o.Task)
	}
	if r.loop.Mode == backend.Looking {
		return
	}
	if o.Ended.IsZero() && !r.restored { // a later client may come days after
		record.Judged = journal.At(time.Now())
	}
	kept := r.closeLog(o)
	if o.Began {
		r.follower.Ended(o.RunID, job.LogFile(o.Task)+kept)
	}
	switch {
	case o.Again == queue.Rerun:
	case !o.Final() && kept != "" && !job.LogIsDevice():
		r.Say(r.summary.Again(o) + "; that attempt's log is " + job.LogOf(o.Task) + kept)
	case !o.Final():
		r.Say(r.summary.Again(o))
	default:
		r.count(r.summary, o)
		if !o.OK && o.Cause != queue.Stopped && r.drives() {
			r.summary.WarnEarly(r.Display, o)
		}
	}
}

// closeLog gives a failed attempt's log its verdict, and returns the suffix under which that is kept, if it is.
func (r *recorder) closeLog(o queue.Outcome) (kept string) {
	job := r.loop.Job
	keep := !o.Final() || r.keeps != nil && r.keeps(o)
	if o.OK && !keep || job.LogIsDevice() && job.Spool == "" || r.loop.journal.Replaced.Has(o.Task) || r.loop.owned() != nil {
		return ""
	}
	path := job.LogFile(o.Task)
	switch {
	case o.Superseded: // the runner has moved it, perhaps before it had an ending
		kept = tasklog.Kept(path, o.Started)
		if kept != "" {
			_ = tasklog.End(path+kept, job.CommandOf(o.Task), o) // the next run's log is the one that counts
		}
		return kept
	case !o.Submitted:
		// An earlier call's log of a task that this one did not get to would pass for this one's.
		if r.loop.journal.Used && r.logs.Has(path) && r.mayTouch(path) {
			_, _ = tasklog.Keep(path) // the task has its verdict in any case
		}
		return ""
	case !r.mayTouch(path):
		return ""
	}
	var err error
	if !o.OK && (o.Cause != queue.Exited || !o.Began) { // the runner has written the same
		err = tasklog.End(path, job.CommandOf(o.Task), o)
	}
	if keep && err == nil {
		kept, err = tasklog.Keep(path)
	}
	if err != nil && o.Fault != queue.NoLog {
		r.loop.Notice("log", "cannot finish a log: "+err.Error())
	}
	if err != nil {
		return ""
	}
	return kept
}

func (r *recorder) mayTouch(path string) bool {
	if !r.restored {
		return true
	}
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist) && r.drives() || tasklog.IsLog(path)
}
