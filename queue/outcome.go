package queue

import "time"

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

// States lists them in that order.
var States = []State{Staged, Pending, Running, Completed, Failed, Killed, Interrupted}

// Final reports whether a task in this state has its verdict.
func (s State) Final() bool { return s == Completed || s == Failed || s == Killed || s == Interrupted }

// Cause is the kind of reason why an attempt did not succeed. Journals store these words.
type Cause string

// NoCause says that nothing is blamed.
const (
	NoCause     Cause = ""
	Exited      Cause = "exit"          // the command's own non-zero status
	Signalled   Cause = "signal"        // the script was killed; nobody says by whom
	MaybeMemory Cause = "sigkill"       // a bare SIGKILL, which is how most memory kills look
	OutOfMemory Cause = "out_of_memory" // the scheduler or the kernel said so
	TimeLimit   Cause = "time_limit"    // the scheduler's
	TaskTimeout Cause = "task_timeout"  // ours
	Stalled     Cause = "stalled"       // it wrote nothing for --stall-timeout
	Preempted   Cause = "preempted"
	NodeFailure Cause = "node_failure"
	Requeued    Cause = "requeued"  // cut short, and run again without using up a retry
	Lost        Cause = "lost"      // no proof of how it ended
	Setup       Cause = "setup"     // its folder, log or result could not be reached
	Stuck       Cause = "stuck"     // the scheduler could never start it
	Cancelled   Cause = "cancelled" // by someone else
	Stopped     Cause = "stopped"   // by this call: a signal, --fail-fast, a refused submission
	// ClientDied is only ever a JobStatus's cause: the attempt counts as Requeued or Stopped.
	ClientDied Cause = "client_died"
)

// Exit statuses that stand for a cause, as timeout(1) and the shells use them.
const (
	StatusOutOfTime   = 124
	StatusOutOfMemory = 137
	StatusSignalBase  = 128
)

// Verdict is how an attempt ended. The zero value is unknown, and so no success.
type Verdict struct {
	OK    bool
	Cause Cause
	// Code is the exit status that stands for the failure, or 0 if there is none (cancelled, lost).
	Code int
	// Fault narrows down a Setup cause, where that is known.
	Fault Fault
	// Fact is the cause in words, with its limit or node, and Advice what to try.
	Fact, Advice string
}

// Success is the verdict of an attempt that is proven to have succeeded.
var Success = Verdict{OK: true}

// State is the state that the attempt ends in.
func (v Verdict) State() State {
	switch {
	case v.OK:
		return Completed
	case v.Cause == Exited:
		return Failed
	case v.Cause == Cancelled || v.Cause == Stopped:
		return Interrupted
	}
	return Killed
}

// Message is the fact with its advice.
func (v Verdict) Message() string {
	if v.Advice == "" {
		return v.Fact
	}
	return v.Fact + "; " + v.Advice
}

// Status is the number for the log's last line: never 0 for a failure.
func (v Verdict) Status() int {
	if v.Code == 0 && !v.OK {
		return 1
	}
	return v.Code
}

// NeverStarted is in the log's last lines of every attempt that is known not to have run.
const NeverStarted = "before it started"

// Again says whether a task runs again after an attempt, and on whose account.
type Again int

// Only a Retry counts against --retries, and only a Continuation against --continue.
const (
	NotAgain Again = iota
	Retry
	Continuation
	Rerun // the attempt was cut short through no fault of the task's
)

// Outcome is all that is known of one finished attempt. Zero values mean unknown.
type Outcome struct {
	Verdict
	RunID
	Attempt int // from 1
	Again   Again
	// Next is what the next attempt asks for. With InPlace, Slurm makes that attempt in the same job.
	Next    Resources
	InPlace bool
	// Began says that the attempt wrote to its log.
	Began bool
	// Superseded says that Slurm has run the task again, and the log is now that run's.
	Superseded bool
	// Submitted says that a backend had taken the task.
	Submitted bool

	Job, Node              string
	Queued, Started, Ended time.Time
	CPU                    *time.Duration
	Peak                   Size
	GPU                    GPUUse
	Request                Resources
	Granted                Grant
}

// Final reports whether this is the task's last attempt.
func (o Outcome) Final() bool { return o.Again == NotAgain }

// Progress counts a call's tasks.
type Progress struct {
	Total, Done, Failed, Running int
	// Why is Slurm's reason for a task that waits.
	Why string
}

// Unfinished counts the tasks that have no verdict.
func (p Progress) Unfinished() int { return p.Total - p.Done - p.Failed }

// Pending counts the tasks that are neither running nor finished.
func (p Progress) Pending() int { return p.Unfinished() - p.Running }
