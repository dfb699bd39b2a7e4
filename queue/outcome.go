package queue

import (
	"cmp"
	"strings"
	"time"
)

// State is where a task stands.
type State string

// The seven states, in the order that a task passes through them.
const (
	Staged      State = "staged" // not yet submitted
	Pending     State = "pending"
	Running     State = "running"
	Completed   State = "completed"
	Failed      State = "failed"      // by its own non-zero exit
	Killed      State = "killed"      // memory, time, node, vanished
	Interrupted State = "interrupted" // cancelled by someone
)

// Cause is the kind of reason why an attempt did not succeed. Journals store these words.
type Cause string

// NoCause is the Cause of a success.
const (
	NoCause     Cause = ""
	Exited      Cause = "exit"          // the command's own non-zero status
	Signalled   Cause = "signal"        // the script was killed; nobody says by whom
	MaybeMemory Cause = "sigkill"       // a bare SIGKILL, which is how most memory kills look
	OutOfMemory Cause = "out_of_memory" // the scheduler or the kernel said so
	TimeLimit   Cause = "time_limit"    // the scheduler's
	TaskTimeout Cause = "task_timeout"  // ours
	Preempted   Cause = "preempted"
	NodeFailure Cause = "node_failure"
	Requeued    Cause = "requeued"  // cut short, and run again without using up a retry
	Lost        Cause = "lost"      // no proof of how it ended
	Setup       Cause = "setup"     // its folder, log or result could not be reached
	Stuck       Cause = "stuck"     // the scheduler could never start it
	Cancelled   Cause = "cancelled" // by someone else
	Stopped     Cause = "stopped"   // by this call: a signal, --fail-fast, a refused submission
)

// State is the state that an attempt with this cause ends in.
func (c Cause) State() State {
	switch c {
	case NoCause:
		return Completed
	case Exited:
		return Failed
	case Cancelled, Stopped:
		return Interrupted
	default:
		return Killed
	}
}

// Exit statuses that stand for a cause, as timeout(1) and the shells use them.
const (
	StatusOutOfTime   = 124
	StatusOutOfMemory = 137
	statusSignalBase  = 128
)

// Verdict is how an attempt ended.
type Verdict struct {
	Cause Cause
	// Code is the exit status that stands for the failure, or 0 if there is none (cancelled, lost).
	Code int
	// Message is the cause in words, with its limit or node.
	Message string
}

// OK reports whether the attempt succeeded.
func (v Verdict) OK() bool { return v.Cause == NoCause }

// Fact is the message without its advice.
func (v Verdict) Fact() string {
	fact, _, _ := strings.Cut(v.Message, "; try ")
	return fact
}

// Status is the number for the log's last line: never 0 for a failure.
func (v Verdict) Status() int {
	if v.Code == 0 && !v.OK() {
		return 1
	}
	return v.Code
}

// Outcome is all that is known of one finished attempt. Zero values mean unknown.
type Outcome struct {
	Verdict
	Task    Task
	Attempt int // from 1
	// Final is false when the task will run again.
	Final bool
	// Began says that the attempt wrote to its log.
	Began bool
	// Superseded says that the scheduler has run the task again, and the log is now that run's.
	Superseded bool
	// Submitted says that a backend had taken the task.
	Submitted bool

	Job, Node              string
	Queued, Started, Ended time.Time
	CPU                    *time.Duration
	Peak                   Size
	Request                Resources
	Granted                Grant
}

// NewOutcome gathers what a run and its scheduler have said of an attempt.
func NewOutcome(task Task, verdict Verdict, result Result, seen Sighting) Outcome {
	return Outcome{
		Verdict: verdict, Task: task, Began: result.Began, Submitted: true,
		Job: cmp.Or(result.Job, seen.Job), Node: cmp.Or(seen.Node, result.Node),
		Started: result.Started, Ended: result.Finished,
		CPU: result.CPU, Peak: max(result.Peak, seen.Peak), Granted: seen.Granted,
	}
}
