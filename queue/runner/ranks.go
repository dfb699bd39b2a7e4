package runner

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"kaldiq/queue"
	"kaldiq/queue/tasklog"
)

// This file is a command with several ranks, which it starts by itself or with srun.

// forRanks sets what srun and trainers go by, unless the user or the job's flags have.
func (t *task) forRanks(env environment) environment {
	// Or the other ranks would wait for one that has crashed, until the time limit.
	env = env.withDefault("SLURM_KILL_BAD_EXIT", "1")
	// Slurm works this out from the CPUs that it gave, which on a hyperthreaded or whole node are more than were asked for.
	fits := env.get("SLURM_TASKS_PER_NODE")
	severalNodes := strings.ContainsAny(fits, ",x")
	switch {
	case t.role != inJob, slices.ContainsFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "SLURM_NTASKS") }):
	case t.warning() != 0 && t.GPUs <= 1 && !severalNodes:
		// Lightning handles a warning only if it sees SLURM_NTASKS. It then starts no ranks, of which this task has no need.
		env = env.with("SLURM_NTASKS=1", "SLURM_NTASKS_PER_NODE=1")
	case severalNodes, fits != "1" && env.get("SLURM_CPUS_PER_TASK") != "":
		env = env.with("SLURM_NTASKS_PER_NODE=1")
	}
	return env
}

var meetingFile = regexp.MustCompile(`file://(/[^'"]*?/\.dist_init_[0-9a-f-]{36})`)

// clearMeetingFile removes the file at which the ranks of an earlier run of ESPnet met. PyTorch cannot use one twice.
func (t *task) clearMeetingFile() {
	if t.Job.Whole.Len() > 1 { // its tasks may be the ranks
		return
	}
	if found := meetingFile.FindStringSubmatch(t.command); found != nil {
		_ = os.Remove(found[1]) // a first run has none
	}
}

var (
	rankEnded = regexp.MustCompile(`srun: error: \S+: tasks? [\d,-]+: (?:Exited with exit code (\d+))?`)
	stepEnded = regexp.MustCompile(`srun: (?:\S+: )*Terminating (?:StepId|job step)`)
)

// blameFirstRank gives a task the status of the rank for which srun ended the others. srun itself exits with theirs.
func (t *task) blameFirstRank() {
	signal := syscall.Signal(t.result.Code - queue.StatusSignalBase)
	if t.isEnded() || signal != syscall.SIGTERM && signal != syscall.SIGKILL {
		return
	}
	tail, _, _ := tasklog.Tail(t.log, 1<<20) // without it, srun's status stands
	ends := stepEnded.FindAllStringIndex(tail, -1)
	if ends == nil {
		return
	}
	if ranks := rankEnded.FindAllStringSubmatch(tail[:ends[len(ends)-1][0]], -1); ranks != nil {
		if code, _ := strconv.Atoi(ranks[len(ranks)-1][1]); code > 0 {
			t.result.Code = code
		}
	}
}
