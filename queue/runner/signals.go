package runner

import (
	"os"
	"syscall"
	"time"

	"kaldiq/queue/process"
)

// This file is what a task makes of each signal.

// termToGuard is a SIGTERM to the job's or the step's first process.
var termToGuard = process.ToGuard{Number: syscall.SIGTERM}

func (t *task) hear(signal os.Signal) {
	switch relayed, toGuard := signal.(process.ToGuard); {
	case signal == termToGuard:
		t.hearTerm(syscall.SIGTERM)
	case signal == syscall.SIGTERM:
		t.hearTerm(termToGuard)
	case toGuard:
		t.passOn(relayed.Number)
	case signal == t.warning(): // the command has had it too, and may have saved and ended before the guard can pass that on
		t.owed = false
		t.noteUnlessByHand()
	}
}

// termSpread is how long Slurm may take to get round to all of a job's processes.
const termSpread = 300 * time.Millisecond

// comes reports whether a SIGTERM does within that time.
func (r *runner) comes(term os.Signal) bool {
	for late := time.After(termSpread); ; {
		select {
		case signal := <-r.signals:
			if signal == term {
				return true
			}
		case <-late:
			return false
		}
	}
}

// hearTerm acts on a SIGTERM to the guard or to the runner. If the other gets its twin, every process has had one.
func (t *task) hearTerm(twin os.Signal) {
	if t.terminated && t.result.Terminated {
		return
	}
	t.signalled = t.comes(twin)
	if onlyToGuard := twin == syscall.SIGTERM && !t.signalled; onlyToGuard && t.warning() == syscall.SIGTERM {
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
	for len(t.signals) > 0 {
		t.hear(<-t.signals)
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
