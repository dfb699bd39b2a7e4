package client

import (
	"fmt"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/script"
	"kaldiq/queue/slurm"
)

// recorder is a call's queue.Observer: it keeps the journal, the logs and the user up to date.
type recorder struct {
	job     *queue.Job
	journal *journal.Writer
	summary *Summary

	// used says that a task has been handed over.
	used bool
	// started gathers the tasks for one Running record.
	started            queue.TaskSet
	logs               script.Listing
	logErr, journalErr bool
}

func (r *recorder) append(record journal.Record) {
	if len(r.started) > 0 {
		r.journal.Append(journal.Record{Running: &journal.Running{Tasks: r.started}})
		r.started = nil
	}
	if record != (journal.Record{}) {
		r.journal.Append(record)
	}
}

func (r *recorder) Queued(s queue.Submission) {
	r.used = true
	r.append(journal.Record{Queued: &journal.Queued{
		Time: journal.At(time.Now()), Tasks: s.Tasks, Launch: s.Launch, Job: s.Job, Cluster: s.Cluster, FirstIndex: s.FirstIndex,
	}})
}

func (r *recorder) held(job slurm.JobID, token slurm.Token) {
	r.append(journal.Record{Holder: &journal.Holder{Job: job.ID, Cluster: job.Cluster, Token: string(token)}})
}

func (r *recorder) Running(task queue.Task) {
	r.used = true
	r.started.Add(task)
}

func (r *recorder) Recalled(tasks queue.TaskSet) {
	r.append(journal.Record{Staged: &journal.Staged{Tasks: tasks}})
}

func (r *recorder) Notice(message string) { r.summary.listener.Display.Say(message) }

func (r *recorder) Ended(o queue.Outcome, retry queue.Resources) {
	r.used = r.used || o.Submitted
	r.append(journal.Record{Attempt: attemptOf(r.job, o)})
	if o.Superseded {
		return
	}
	if !o.Submitted && r.used {
		setAside(r.job, o.Task, r.logs)
	}
	r.logged(closeLog(r.job, o))
	if o.Final {
		r.summary.add(o)
		if !o.OK() && o.Cause != queue.Stopped {
			r.summary.warnEarly(o)
		}
		return
	}
	message := fmt.Sprintf("retrying %s%s: %s", r.summary.name(o), changes(o.Request, retry), o.Fact())
	kept, err := script.KeepLog(r.job, o.Task)
	if r.logged(err); err == nil {
		message += "; that attempt's log is " + kept
	}
	if o.Cause != queue.Requeued {
		r.Notice(message)
	}
}

// setAside moves away an earlier call's log of a task that this call did not
// get to, or --pick would take it for this call's.
func setAside(job *queue.Job, task queue.Task, logs script.Listing) {
	if logs.Has(job.Path(job.LogOf(task))) {
		_, _ = script.KeepLog(job, task) // the task has its verdict in any case
	}
}

// closeLog gives a failed attempt's log the verdict, unless the script has written the same.
func closeLog(job *queue.Job, o queue.Outcome) error {
	if o.OK() || !o.Submitted || o.Cause == queue.Exited && o.Began {
		return nil
	}
	return script.EndLog(job, o)
}

func (r *recorder) logged(err error) {
	if err != nil && !r.logErr {
		r.logErr = true
		r.Notice("cannot finish a log: " + err.Error())
	}
}

// changes says how a retry's request differs from the last.
func changes(before, after queue.Resources) string {
	var parts []string
	if after.Memory != before.Memory {
		parts = append(parts, "--mem "+after.Memory.Flag())
	}
	if after.Time != before.Time {
		parts = append(parts, "--time "+queue.SlurmTime(after.Time))
	}
	if after.Avoid != before.Avoid {
		parts = append(parts, "--exclude "+after.Avoid)
	}
	if parts == nil {
		return ""
	}
	return " with " + strings.Join(parts, " ")
}

func (r *recorder) Idle(progress queue.Progress) {
	r.append(journal.Record{})
	if err := r.journal.Flush(); err != nil && !r.journalErr {
		r.journalErr = true
		r.Notice(err.Error() + "; still waiting for the tasks, and will try again")
	}
	r.summary.listener.Display.update(progress)
}

func attemptOf(job *queue.Job, o queue.Outcome) *journal.Attempt {
	attempt := &journal.Attempt{
		Task: o.Task, Attempt: o.Attempt, State: o.Cause.State(), Again: !o.Final, Cause: o.Cause, Message: o.Message,
		NeverStarted: !o.Began, Job: o.Job, Node: o.Node,
		Queued: journal.At(o.Queued), Started: journal.At(o.Started), Ended: journal.At(o.Ended),
		PeakMemory: o.Peak, RequestedMemory: o.Request.TotalMemory(), GrantedMemory: o.Granted.Memory,
	}
	if o.OK() || o.Code != 0 {
		attempt.ExitCode = new(o.Code)
	}
	if o.CPU != nil {
		attempt.CPUSeconds = new(o.CPU.Seconds())
	}
	if job.CommandTable != "" && !o.OK() {
		attempt.Command = script.CommandOf(job, o.Task)
	}
	return attempt
}
