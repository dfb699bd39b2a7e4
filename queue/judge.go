package queue

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Evidence is all that bears on one attempt.
type Evidence struct {
	Result   Result
	Sighting Sighting
	Request  Resources
	// Timeout is the call's --task-timeout.
	Timeout time.Duration
}

// NeverStarted is in the message of every attempt that is known not to have run.
const NeverStarted = "before it started"

// Judge says how an attempt ended, once nothing more will be learnt. Success
// needs proof: the run's own result says 0, and the scheduler does not contradict it.
func Judge(e Evidence) Verdict {
	result, seen := e.Result, e.Sighting
	if seen.Phase < Ending {
		// Codes on a live job are left over from an earlier run.
		seen.Cause, seen.Code, seen.Signal, seen.Detail = NoCause, 0, 0, ""
	}
	switch {
	case result.Clean() && !seen.contradicts():
		return Verdict{}
	case seen.Cause == OutOfMemory || result.OutOfMemory:
		return Verdict{OutOfMemory, StatusOutOfMemory, "out of memory" + e.memoryAdvice()}
	case result.TimedOut:
		return Verdict{TaskTimeout, StatusOutOfTime, "out of time (--task-timeout " + Clock(e.Timeout) + ")"}
	case seen.Cause != NoCause && seen.Cause != Exited:
		return e.blamed(seen)
	case result.Fault != "":
		return Verdict{Setup, result.Code, result.Fault}
	case result.Terminated:
		return e.signalled(syscall.SIGTERM)
	case result.Ended && result.Code != 0:
		return e.exited(result.Code)
	case seen.Signal != 0:
		return e.signalled(syscall.Signal(seen.Signal))
	case result.Ended:
		return Verdict{Lost, seen.Code, fmt.Sprintf("the command succeeded, but its job failed (status %d)%s", seen.Code, detail(seen))}
	case seen.Code == StatusOutOfMemory:
		return e.signalled(syscall.SIGKILL)
	}
	return e.unproven(seen)
}

func (e Evidence) blamed(seen Sighting) Verdict {
	verdict, node := Verdict{Cause: seen.Cause}, cmp.Or(seen.Node, e.Result.Node, "(unknown)")
	switch seen.Cause {
	case TimeLimit:
		verdict.Code, verdict.Message = StatusOutOfTime, "out of time (time limit reached); ask for more with --time"
		if limit := cmp.Or(seen.Granted.Time, e.Request.Time); limit > 0 {
			verdict.Message = fmt.Sprintf("out of time (time limit %s); try --time %s",
				SlurmTime(limit), SlurmTime(doubledTime(e.Request, seen.Granted)))
		}
	case Preempted:
		verdict.Message = "preempted on node " + node
	case NodeFailure:
		verdict.Message = "node failure on " + node
	case Cancelled:
		verdict.Message = "cancelled" + e.ifNeverStarted() + detail(seen)
	case Requeued:
		verdict.Message = "requeued" + detail(seen)
	case Stuck:
		verdict.Message = "given up " + NeverStarted + ", because it never could" + detail(seen)
	default:
		verdict.Message = "failed" + e.ifNeverStarted() + detail(seen)
	}
	return verdict
}

func (e Evidence) exited(code int) Verdict {
	if code == StatusOutOfMemory {
		return e.signalled(syscall.SIGKILL)
	}
	message := fmt.Sprintf("exit status %d", code)
	if name := unix.SignalName(syscall.Signal(code - statusSignalBase)); name != "" {
		message += " (" + name + ")"
	}
	return Verdict{Exited, code, message}
}

func (e Evidence) signalled(signal syscall.Signal) Verdict {
	code := statusSignalBase + int(signal)
	if signal == syscall.SIGKILL {
		return Verdict{MaybeMemory, code, "killed, possibly out of memory" + e.memoryAdvice()}
	}
	return Verdict{Signalled, code, "killed by " + cmp.Or(unix.SignalName(signal), fmt.Sprint("signal ", int(signal)))}
}

// unproven covers a run that left no result, with nobody to blame.
func (e Evidence) unproven(seen Sighting) Verdict {
	switch {
	case seen.Phase == Gone && !e.Result.Began:
		return Verdict{Cause: Cancelled, Message: "cancelled or lost " + NeverStarted + ": Slurm has no record of it"}
	case seen.Phase == Gone:
		return Verdict{Cause: Lost, Message: "lost: it left no result, and Slurm has no record of it"}
	case !e.Result.Began:
		return Verdict{Cause: Setup, Message: "ended " + NeverStarted + ", with no result" +
			cmp.Or(detail(seen), "; can the node write in this folder, and is the disk full?")}
	}
	return Verdict{Cause: Lost, Message: "lost: it ended but left no result" + cmp.Or(detail(seen), "; is the disk full, or was q/ removed?")}
}

func (e Evidence) ifNeverStarted() string {
	if e.Result.Began {
		return ""
	}
	return " " + NeverStarted
}

func detail(seen Sighting) string {
	if seen.Detail == "" {
		return ""
	}
	return ": " + seen.Detail
}

// memoryAdvice names the limit that was granted, the peak, and a --mem to try.
func (e Evidence) memoryAdvice() string {
	var facts []string
	granted := e.Sighting.Granted
	if granted.Memory > 0 {
		facts = append(facts, "limit "+granted.Memory.String())
	}
	peak := max(e.Result.Peak, e.Sighting.Peak)
	if peak > 0 {
		facts = append(facts, "peak "+peak.String())
	}
	if len(facts) == 0 {
		return ""
	}
	advice := " (" + strings.Join(facts, ", ") + ")"
	if granted.Memory > 0 {
		more := doubledMemory(e.Request, granted)
		for perTask(e.Request, granted, more) <= peak {
			more *= 2
		}
		advice += "; try --mem " + more.Flag()
	}
	return advice
}

// SlurmTime writes a time limit as --time takes it.
func SlurmTime(d time.Duration) string {
	s := int64((d + time.Second - 1) / time.Second)
	if days := s / 86400; days > 0 {
		return fmt.Sprintf("%d-%02d:%02d:%02d", days, s/3600%24, s/60%60, s%60)
	}
	return fmt.Sprintf("%02d:%02d:%02d", s/3600, s/60%60, s%60)
}

// Clock writes a duration as people type it: 2m, not 2m0s.
func Clock(d time.Duration) string {
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}
