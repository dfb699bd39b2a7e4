package engine

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
)

// Evidence is all that bears on one attempt.
type Evidence struct {
	Result  queue.Result
	Status  queue.JobStatus
	Request queue.Resources
	Policy  queue.Policy
}

// Judge says how an attempt ended, once nothing more will be learnt. Success needs proof:
// the run's own result says 0, nothing was killing it, and Slurm does not contradict it.
func Judge(e Evidence) queue.Verdict {
	verdict := e.verdict()
	if signal := e.Result.Unheard; signal != "" && !verdict.OK {
		verdict.Fact += ", and no process handled its warning, " + signal
	}
	return verdict
}

func (e Evidence) verdict() queue.Verdict {
	if !e.statusConcernsRun() {
		e.Status.Cause, e.Status.Code, e.Status.Signal, e.Status.Detail = queue.NoCause, 0, 0, ""
	}
	result, status := e.Result, e.Status
	switch {
	case result.Spent:
		return queue.Verdict{Cause: queue.TimeLimit, Code: queue.StatusOutOfTime, Fact: "its job was requeued once more", Advice: usedUp(e.Policy.Continue)}
	case result.Warned && !result.Terminated && result.Ended && status.Cause != queue.Cancelled:
		// It may have saved and exited 0 with its work half done.
		return queue.Verdict{
			Cause: queue.TimeLimit, Code: queue.StatusOutOfTime,
			Fact: fmt.Sprintf("out of time (it ended after its warning, with status %d)", result.Code), Advice: "--continue N runs it again",
		}
	case result.Clean() && !result.Unconfirmed && !status.Blames():
		return queue.Success
	case status.Cause == queue.OutOfMemory || result.OutOfMemory:
		return e.withMemory(queue.OutOfMemory, "out of memory")
	case result.Limit == queue.TaskTimeout:
		return queue.Verdict{Cause: queue.TaskTimeout, Code: queue.StatusOutOfTime, Fact: "out of time (--task-timeout " + queue.Clock(e.Policy.TaskTimeout) + ")"}
	case result.Limit == queue.Stalled:
		return queue.Verdict{Cause: queue.Stalled, Code: queue.StatusOutOfTime, Fact: "stalled (it wrote nothing for --stall-timeout " + queue.Clock(e.Policy.StallTimeout) + ")"}
	case result.Limit == queue.TimeLimit:
		e.Status.Granted.Time = cmp.Or(queue.WholeMinutes(e.Request.Time), status.Granted.Time)
		return e.outOfTime()
	case status.Cause != queue.NoCause && status.Cause != queue.Exited:
		return e.blamed()
	case result.Fault != "":
		return e.faulted(result.Fault, result.Code)
	case result.Terminated:
		return e.signalled(syscall.SIGTERM)
	case result.Ended && result.Code != 0:
		verdict := e.exited(result.Code)
		if result.Stage != "" {
			verdict.Fact += " in the pipeline's stage `" + result.Stage + "`"
		}
		return verdict
	case status.Signal != 0:
		return e.signalled(syscall.Signal(status.Signal))
	case result.Ended:
		return queue.Verdict{Cause: queue.Lost, Code: status.Code, Fact: fmt.Sprintf("the command succeeded, but its job failed (status %d)%s", status.Code, e.detail())}
	case status.Code == queue.StatusOutOfMemory:
		return e.signalled(syscall.SIGKILL)
	}
	return e.unproven()
}

// statusConcernsRun reports whether what Slurm says of the job is about this run.
func (e Evidence) statusConcernsRun() bool {
	endedByItself := e.Result.Ended && !e.Result.Terminated && !e.Result.Unconfirmed
	switch e.Status.Cause {
	case queue.OutOfMemory: // under cgroups, one kill marks the whole job
		return e.Status.Phase >= queue.Ending && (!e.Result.EarlierKill || !e.Result.Ended)
	case queue.Preempted: // so is a job that ends within its GraceTime; but its steps get a signal when that starts
		return e.Status.Phase >= queue.Ending && (!endedByItself || e.Result.Steps)
	case queue.ClientDied:
		return !endedByItself
	default: // codes on a live job are left over from an earlier run
		return e.Status.Phase >= queue.Ending
	}
}

func (e Evidence) outcome() queue.Outcome {
	result, status := e.Result, e.Status
	return queue.Outcome{
		Verdict: Judge(e), Began: result.Began, Submitted: true, Request: e.Request,
		Job: cmp.Or(result.Job, status.Job), Node: cmp.Or(status.Node, result.Node),
		Started: result.Started, Ended: cmp.Or(result.Finished, result.Alive),
		CPU: result.CPU, GPU: result.GPU, Peak: max(result.Peak, status.Peak), Granted: status.Granted,
	}
}

func (e Evidence) node() string { return cmp.Or(e.Status.Node, e.Result.Node, "(unknown)") }

func (e Evidence) blamed() queue.Verdict {
	verdict := queue.Verdict{Cause: e.Status.Cause}
	switch e.Status.Cause {
	case queue.TimeLimit:
		return e.outOfTime()
	case queue.Preempted:
		verdict.Fact = "preempted on node " + e.node()
	case queue.NodeFailure:
		verdict.Fact = "node failure on " + e.node()
	case queue.Cancelled:
		verdict.Fact = "cancelled" + e.ifNeverStarted() + e.detail()
	case queue.Requeued:
		verdict.Fact = "requeued" + e.detail()
	case queue.ClientDied:
		verdict.Fact = ClientDied + e.ifNeverStarted()
	case queue.Stuck:
		verdict.Fact = "given up " + queue.NeverStarted + ", because it never could" + e.detail()
	default:
		verdict.Fact, verdict.Fault = "failed"+e.ifNeverStarted()+e.detail(), e.Status.Fault
	}
	return verdict
}

func (e Evidence) outOfTime() queue.Verdict {
	granted := e.Status.Granted
	verdict := queue.Verdict{Cause: queue.TimeLimit, Code: queue.StatusOutOfTime, Fact: "out of time (time limit reached)", Advice: "ask for more with --time"}
	limit := cmp.Or(granted.Time, e.Request.Time)
	if limit == 0 {
		return verdict
	}
	verdict.Fact = "out of time (time limit " + queue.SlurmTime(limit) + ")"
	verdict.Advice = "the site allows no more here, so save as it goes and add --continue N"
	if more := e.Request.SuggestTime(granted); more > 0 {
		verdict.Advice = "try --time " + queue.SlurmTime(more)
	}
	return verdict
}

func usedUp(continuations int) string { return fmt.Sprintf("--continue %d is used up", continuations) }

func (e Evidence) faulted(fault queue.Fault, code int) queue.Verdict {
	verdict := queue.Verdict{Cause: queue.Setup, Code: code, Fault: fault}
	switch fault {
	case queue.NoFolder:
		verdict.Fact, verdict.Advice = "cannot enter the folder on "+e.node(), "is it on shared storage?"
	case queue.NoLog:
		verdict.Fact, verdict.Advice = "cannot write its log on "+e.node(), "is that a file that you may write, and is the disk full?"
	case queue.NoCommand:
		verdict.Fact, verdict.Advice = "cannot read its command or open its files on "+e.node(), "was the work folder removed, or is the disk full?"
	case queue.NoProcess:
		verdict.Fact, verdict.Advice = "cannot start bash on "+e.node(), "its log says why; with too many processes, try a lower --max-jobs-run"
	case queue.PathShExited:
		verdict.Fact = fmt.Sprintf("path.sh exited (status %d) before the command ran", code)
	case queue.NotWrapped:
		verdict.Fact, verdict.Advice = "the wrapper exited 0 without running the command", "--wrapper must end in a program that runs the words after it"
	default: // a sentence, as the first release's results have
		verdict.Fact = string(fault)
	}
	return verdict
}

func (e Evidence) exited(code int) queue.Verdict {
	if code == queue.StatusOutOfMemory {
		return e.signalled(syscall.SIGKILL)
	}
	fact := fmt.Sprintf("exit status %d", code)
	if name := unix.SignalName(syscall.Signal(code - queue.StatusSignalBase)); name != "" {
		fact += " (" + name + ")"
	}
	return queue.Verdict{Cause: queue.Exited, Code: code, Fact: fact}
}

func (e Evidence) signalled(signal syscall.Signal) queue.Verdict {
	if signal == syscall.SIGKILL {
		return e.withMemory(queue.MaybeMemory, "killed, possibly out of memory")
	}
	name := cmp.Or(unix.SignalName(signal), fmt.Sprint("signal ", int(signal)))
	return queue.Verdict{Cause: queue.Signalled, Code: queue.StatusSignalBase + int(signal), Fact: "killed by " + name}
}

// unproven covers a run that left no result, with nobody to blame.
func (e Evidence) unproven() queue.Verdict {
	gone := e.Status.Phase == queue.Gone
	switch {
	case gone && !e.Result.Began:
		return queue.Verdict{Cause: queue.Cancelled, Fact: "cancelled or lost " + queue.NeverStarted + ": Slurm has no record of it"}
	case gone:
		return queue.Verdict{Cause: queue.Lost, Fact: "lost: it left no result, and Slurm has no record of it"}
	case !e.Result.Began:
		return queue.Verdict{Cause: queue.Setup, Fault: e.Status.Fault, Fact: "ended " + queue.NeverStarted + ", with no result" +
			cmp.Or(e.detail(), "; can the node write in this folder, and is the disk full?")}
	}
	return queue.Verdict{Cause: queue.Lost, Fact: "lost: it ended but left no result" + cmp.Or(e.detail(), "; is the disk full, or was q/ removed?")}
}

func (e Evidence) ifNeverStarted() string {
	if e.Result.Began {
		return ""
	}
	return " " + queue.NeverStarted
}

func (e Evidence) detail() string {
	if e.Status.Detail == "" {
		return ""
	}
	return ": " + e.Status.Detail
}

// withMemory names the limit that was granted, the peak, and a --mem to try.
func (e Evidence) withMemory(cause queue.Cause, fact string) queue.Verdict {
	verdict := queue.Verdict{Cause: cause, Code: queue.StatusOutOfMemory, Fact: fact}
	granted, peak := e.Status.Granted, max(e.Result.Peak, e.Status.Peak)
	var figures []string
	if granted.Memory > 0 {
		figures = append(figures, "limit "+granted.Memory.String())
	}
	if peak > 0 {
		figures = append(figures, "peak "+peak.String())
	}
	if len(figures) > 0 {
		verdict.Fact += " (" + strings.Join(figures, ", ") + ")"
	}
	if granted.Memory > 0 && !e.Request.MemRule.Ignored {
		verdict.Advice = "try --mem " + e.Request.SuggestMem(cpusOf(e.Request, granted), peak, granted.Memory)
	}
	return verdict
}
