package runner

import (
	"cmp"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue/process"
)

// This file is the signal that comes before a time limit.

// warning is the signal that the job has asked for before its time limit, or 0.
func (r *runner) warning() syscall.Signal {
	if number, err := strconv.Atoi(r.Job.Signal); err == nil {
		return syscall.Signal(number)
	}
	return unix.SignalNum("SIG" + r.Job.Signal)
}

// delivery is the state of giving a task that signal.
type delivery struct {
	// owed says that it has come, and no process has handled it yet. That is tried again at offerAt, by the task's clock.
	owed           bool
	offerAt, pause time.Duration
	told           []process.Member
	// timeIsShort says that it is a warning, and was not sent by hand.
	timeIsShort bool
}

const (
	// byHandMargin is how long before it is due the signal is taken for a user's. Slurm's own may come slurmsTick early.
	byHandMargin = 10 * time.Minute
	slurmsTick   = 30 * time.Second
	// slowestOffer is for a command that runs srun, where each offer is a step.
	slowestOffer = 30 * time.Second
)

// hearWarning passes the signal on before it asks Slurm what it means, since the answer may be slow.
func (t *task) hearWarning() {
	t.offerWarning()
	t.noteUnlessByHand()
}

func (t *task) noteUnlessByHand() {
	if s := t.standing(); !s.running || s.preempted || s.left <= t.Job.SignalLead+byHandMargin {
		t.noteWarning()
	}
}

// warnAhead is for a slot, whose task has a limit that Slurm does not know.
func (t *task) warnAhead() {
	t.offerWarning()
	t.noteWarning()
}

// offerAgain is for a trainer that was still loading when its warning came.
func (t *task) offerAgain() {
	if !t.owed || t.ran < t.offerAt || t.isEnded() {
		return
	}
	t.offerWarning()
	if t.timeIsShort {
		t.noteWarning()
	}
}

func (t *task) offerWarning() {
	to, anywhere := t.send(t.warning(), false)
	t.owed, t.told = !anywhere, to.chosen
	if len(to.sruns) > 0 {
		t.pause = min(t.pause+time.Second, slowestOffer)
	}
	t.offerAt = t.ran + t.pause
}

func (t *task) noteWarning() {
	t.timeIsShort, t.warned = true, true
	for _, m := range t.told { // a shell around it may end before it has saved
		t.finishing[m.PID] = true
	}
	before := t.result
	if t.result.Warned || !t.owed {
		t.result.Warned, t.result.Unheard = true, ""
	} else {
		t.result.Unheard = cmp.Or(unix.SignalName(t.warning()), "signal "+t.Job.Signal)
	}
	if t.result != before {
		t.note()
	}
}

// inferWarning is for a task that has ended, if Slurm warns its steps and not us. Only the time that is left shows that it has.
func (t *task) inferWarning() {
	if !t.Job.SignalToSteps || !t.result.Steps || t.isEnded() {
		return
	}
	if s := t.standing(); s.running && s.left <= t.Job.SignalLead+slurmsTick {
		t.noteWarning()
	}
}
