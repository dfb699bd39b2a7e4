package runner

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"kaldiq/queue/process"
)

// This file is which of a task's processes get a signal, on each of its nodes.

// recipients are those on one node. The spared are left to the process that manages them.
type recipients struct{ chosen, spared, sruns []process.Member }

// send signals those that handle the signal or, with toAll, those too that it would end.
func (t *task) send(signal syscall.Signal, toAll bool) (to recipients, anywhere bool) {
	to = choose(t.tree.Members(), signal, toAll)
	said := ""
	if len(to.sruns) > 0 && t.role != onHost {
		// An srun would pass it to every process of its step, or for SIGTERM kill them. So a step of ours chooses on each node.
		said, _ = t.askSteps(signal, toAll)
	}
	if said == "" {
		to.chosen = append(to.chosen, to.sruns...)
	}
	for _, m := range to.chosen {
		m.Signal(signal)
	}
	return to, len(to.chosen) > 0 || strings.Contains(said, reachedReply)
}

// choose keeps parents first: a shell that saw its child die could end before its own trap had run.
func choose(members []process.Member, signal syscall.Signal, toAll bool) (to recipients) {
	manages := map[int]bool{}
	for _, m := range members {
		words, handles := process.Arguments(m.PID), m.Handles(signal)
		var gets bool
		switch preludeAt := slices.IndexFunc(words, isPrelude); {
		case m.Name == "srun":
			to.sruns = append(to.sruns, m)
		case preludeAt == 3: // the command's own shell always handles a warning, but means to only if the command has a trap
			gets = toAll || handles && strings.Contains(words[len(words)-1], "trap")
		case preludeAt > 0: // a wrapper that died would take the command with it, and leave it no time to save
			gets = toAll && handles
		case manages[m.Parent] && isWorker(m, words, handles):
			manages[m.PID] = true
			to.spared = append(to.spared, m)
		default:
			manages[m.PID], gets = handles, toAll || handles
		}
		if gets {
			to.chosen = append(to.chosen, m)
		}
	}
	return to
}

// isWorker reports whether a process is its parent's to manage. With the parent's handler it would
// save a stale state over the checkpoint, and by dying it would crash a parent that is saving.
func isWorker(m process.Member, words []string, handles bool) bool {
	runs := func(code string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(word, code) })
	}
	// Python has two more ways to start one. Ranks are spawned too, and have a handler; PyTorch's workers have one, and a name.
	return m.Fork || runs("from multiprocessing.forkserver import") ||
		runs("from multiprocessing.spawn import") && (!handles || m.Name == "pt_data_worker")
}

func isPrelude(word string) bool { return strings.HasSuffix(word, `builtin eval -- "$__kaldiq_line"`) }

// What signalSteps prints.
const reachedReply, missedReply = "reached", "missed"

// stepsFormat is its argument: the signal, whether it is for all, the runner's own step, and the run's marker.
const stepsFormat = "%d %t %q %q"

func (t *task) askSteps(signal syscall.Signal, toAll bool) (string, bool) {
	nodes := cmp.Or(t.env.get("SLURM_JOB_NUM_NODES"), "1")
	argument := fmt.Sprintf(stepsFormat, int(signal), toAll, t.env.get("SLURM_STEP_ID"), t.marker())
	return t.ask(t.env.with("SLURM_OVERLAP=1"), "srun", "--nodes="+nodes, "--ntasks="+nodes, "--ntasks-per-node=1",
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
	reply := missedReply
	for _, m := range choose(members, syscall.Signal(signal), toAll).chosen {
		m.Signal(syscall.Signal(signal))
		reply = reachedReply
	}
	_, err := fmt.Println(reply)
	return err
}
