package runner

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue/process"
)

// This file is who gets which signal.

// warning is the signal that the job has asked for before its time limit, or 0.
func (r *runner) warning() syscall.Signal {
	if number, err := strconv.Atoi(r.Job.Signal); err == nil {
		return syscall.Signal(number)
	}
	return unix.SignalNum("SIG" + r.Job.Signal)
}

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
	select {
	case signal := <-t.signals:
		t.hear(signal)
	case <-t.direct:
		t.hearTerm(false)
	default:
	}
}

// passOn gives a signal to the processes that handle it, so that it does not kill a tee beside them.
func (t *task) passOn(signal syscall.Signal) {
	t.warned = true
	reached, anywhere := t.send(signal, false)
	// --warn is only for those. Any other signal goes to all, if none does.
	if !anywhere && (signal != t.warning() || t.Job.Warn.Before == 0) {
		reached, anywhere = t.send(signal, true)
	}
	if !anywhere || signal != t.warning() {
		return
	}
	for _, m := range reached { // a shell around it may end before it has saved
		t.finishing[m.PID] = true
	}
	t.result.Warned = true
	t.note()
}

// terminate is kaldiq's own SIGTERM.
func (t *task) terminate() {
	t.send(syscall.SIGTERM, true)
	for _, m := range t.tree.Members() {
		m.Signal(syscall.SIGCONT)
	}
}

// send signals the task's processes on every node, and returns those on this one.
func (t *task) send(signal syscall.Signal, toAll bool) (reached []process.Member, anywhere bool) {
	reached, sruns := choose(t.tree.Members(), signal, toAll)
	if len(sruns) > 0 && t.role != onHost {
		// An srun would pass it to every process of its step, or for SIGTERM kill them. So a step of ours chooses on each node.
		if said, _ := t.askSteps(signal, toAll); said != "" {
			anywhere, sruns = strings.Contains(said, reachedReply), nil
		}
	}
	reached = append(reached, sruns...)
	for _, m := range reached {
		m.Signal(signal)
	}
	return reached, anywhere || len(reached) > 0
}

// choose keeps parents first: a shell that saw its child die could end before its own trap had run.
func choose(members []process.Member, signal syscall.Signal, toAll bool) (chosen, sruns []process.Member) {
	for _, m := range members {
		words, handles := process.Arguments(m.PID), m.Handles(signal)
		var gets bool
		switch preludeAt := slices.IndexFunc(words, isPrelude); {
		case m.Name == "srun":
			sruns = append(sruns, m)
		case preludeAt == 3: // the command's own shell always handles a warning, but means to only if the command has a trap
			gets = toAll || handles && strings.Contains(words[len(words)-1], "trap")
		case preludeAt > 0: // a wrapper that died would take the command with it, and leave it no time to save
			gets = toAll && handles
		default:
			gets = toAll || handles
		}
		if gets {
			chosen = append(chosen, m)
		}
	}
	return chosen, sruns
}

func isPrelude(word string) bool { return strings.HasSuffix(word, `builtin eval -- "$__kaldiq_line"`) }

// What signalSteps prints.
const reachedReply, missedReply = "reached", "missed"

// stepsFormat is its argument: the signal, whether it is for all, the runner's own step, and the run's marker.
const stepsFormat = "%d %t %q %q"

func (t *task) askSteps(signal syscall.Signal, toAll bool) (string, bool) {
	nodes := t.env.withDefault("SLURM_JOB_NUM_NODES", "1").get("SLURM_JOB_NUM_NODES")
	argument := fmt.Sprintf(stepsFormat, int(signal), toAll, t.env.get("SLURM_STEP_ID"), t.marker())
	return t.ask(time.Minute, t.env.with("SLURM_OVERLAP=1"), "srun", "--nodes="+nodes, "--ntasks="+nodes, "--ntasks-per-node=1",
		"--cpus-per-task=1", "--mem=0", "--gres=none", "--mpi=none", "--input=none", "--immediate=20", "--export=NONE", "--job-name=kaldiq-signal",
		Bash, "--norc", "-p", "-c", t.Programs.script(inSteps, argument))
}

// signalSteps runs on each node of a job, and signals what the task's sruns have started there.
func signalSteps(argument string) error {
	var signal int
	var toAll bool
	var ownStep, marker string
	if _, err := fmt.Sscanf(argument, stepsFormat, &signal, &toAll, &ownStep, &marker); err != nil {
		return err
	}
	members := process.Marked(func(pairs []string) bool {
		env := environment(pairs)
		step := env.get("SLURM_STEP_ID")
		return slices.Contains(pairs, marker) && env.get("SLURMD_NODENAME") == os.Getenv("SLURMD_NODENAME") && step != "" && step != ownStep
	})
	chosen, _ := choose(members, syscall.Signal(signal), toAll)
	reply := missedReply
	for _, m := range chosen {
		m.Signal(syscall.Signal(signal))
		reply = reachedReply
	}
	_, err := fmt.Println(reply)
	return err
}
