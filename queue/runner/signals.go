package runner

import (
	"syscall"
	"time"

	"kaldiq/queue/process"
)

// This file is what a task makes of each signal.

// hear acts on a signal to the job's or the step's first process.
func (t *task) hear(signal syscall.Signal) {
	if signal == syscall.SIGTERM {
		t.hearTerm(true)
	} else {
		t.passOn(signal)
	}
}

// termSpread is how long Slurm may take to get round to all of a job's processes.
const termSpread = 300 * time.Millisecond

// hearTerm acts on a SIGTERM to the guard or to the runner. If both get one, so has every process.
func (t *task) hearTerm(toGuard bool) {
	if t.terminated && t.result.Terminated {
		return
	}
	if toGuard {
		select {
		case <-t.direct:
			t.signalled = true
		case <-time.After(termSpread):
		}
	} else {
		select {
		case signal := <-t.signals:
			t.signalled = signal == syscall.SIGTERM
		case <-time.After(termSpread):
		}
	}
	if toGuard && !t.signalled && t.warning() == syscall.SIGTERM {
		t.passOn(syscall.SIGTERM)
		return
	}
	t.terminated, t.result.Terminated = true, true
	if t.onKill != nil {
		t.onKill() // the command may use all of its grace, so this cannot wait for it
	}
}

// hearLastSignals is for those that came as the command ended, and may be why it did.
func (t *task) hearLastSignals() {
	for len(t.toAll) > 0 {
		t.hearWithAll(<-t.toAll)
	}
	select {
	case signal := <-t.signals:
		t.hear(signal)
	case <-t.direct:
		t.hearTerm(false)
	default:
	}
}

// passOn gives a signal to the processes that handle it, so that it does not kill a tee beside them.
// If none does it goes to all, unless it is the warning.
func (t *task) passOn(signal syscall.Signal) {
	if signal == t.warning() {
		t.hearWarning()
	} else if _, anywhere := t.send(signal, false); !anywhere {
		t.send(signal, true)
	}
}

// terminate is kaldiq's own SIGTERM. It returns the processes that it has left to their managers.
func (t *task) terminate() (spared []process.Member) {
	to, _ := t.send(syscall.SIGTERM, true)
	for _, m := range t.tree.Members() {
		m.Signal(syscall.SIGCONT)
	}
	return to.spared
}

// terminateOrphans gives those their SIGTERM whose manager has gone, and returns the others.
func terminateOrphans(spared, members []process.Member) (rest []process.Member) {
	parents := map[int]int{}
	for _, m := range members {
		parents[m.PID] = m.Parent
	}
	for _, m := range spared {
		if parent, lives := parents[m.PID]; parent == m.Parent {
			rest = append(rest, m)
		} else if lives {
			m.Signal(syscall.SIGTERM)
		}
	}
	return rest
}
