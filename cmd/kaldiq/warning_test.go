package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// These are the tests of warnings that come early, late or by hand, and of trainers that requeue themselves.

func (r *recipe) awaitResultLine(line string) {
	r.Helper()
	r.await("the runner to note "+line, func() bool {
		started := r.glob("q/*/*.start")
		return started != nil && strings.Contains(r.read(strings.TrimPrefix(started[0], r.dir)), line)
	})
}

func TestAWarningWaitsForItsHandler(t *testing.T) {
	for _, launcher := range []string{"env", "srun"} {
		t.Run(launcher, func(t *testing.T) {
			r := onSharedCluster(t).with(warned...)
			r.script("slow", r.gate()+` 0; exec `+r.trainer()+` USR1 9`)
			call := r.start("log/x.log", launcher, "slow")
			r.awaitFiles("at.0")
			r.warnNow("USR1")
			r.awaitResultLine("unheard=")
			r.write("open", "")
			call.want(124, `after its warning`, `!no process`)
			r.wantLog("log/x.log", 124, `^saved$`)
		})
	}
}

func TestAFailureNamesTheWarningThatNothingHandled(t *testing.T) {
	r := onSharedCluster(t).with(warned...)
	call := r.start("log/x.log", r.gate(), "1", ";", "exit", "3")
	r.awaitFiles("at.1")
	r.warnNow("USR1")
	r.awaitResultLine("unheard=")
	r.write("open", "")
	call.want(3, `exit status 3, and no process handled its warning, SIGUSR1`)
}

func TestASignalByHandIsNoWarning(t *testing.T) {
	r := onSharedCluster(t)
	call := r.start("--time", "10:00:00", "--warn", "USR1@5m", "--continue", "3", "log/x.log", r.trainer(), "USR1", "9", ";", "exit", "3")
	r.awaitFiles("at.1")
	r.warnNow("USR1")
	call.want(3, `exit status 3`, `!out of time`)
	r.wantLog("log/x.log", 3, `^saved$`)
	r.wantAttempts("1:exit")
}

func TestARetryThatAttachMakesKnowsWhenItsWarningIsDue(t *testing.T) {
	r := onSharedCluster(t)
	r.script("train", `[[ ! -e failed ]] || exec `+r.trainer()+` USR1 9; `+r.gate()+` 0; : >failed; exit 3`)
	call := r.start("--time", "20", "--warn", "USR1@15m", "--retries", "1", "--detach", "true", "log/x.log", "train")
	r.awaitFiles("at.0")
	r.job()
	call.signal(syscall.SIGKILL)
	r.write("open", "")
	call = r.spawn("kaldiq", "attach")
	r.awaitFiles("at.2")
	r.warnNow("USR1")
	call.want(124, `after its warning`)
}

func TestAWarningToStepsAloneIsOutOfTime(t *testing.T) {
	r := onSharedCluster(t)
	call := r.start("--time", "10", "--sbatch", "--signal=USR1@120", "--continue", "1", "log/x.log", "srun", r.trainer(), "USR1", "2")
	r.awaitFiles("at.1")
	r.awaitResultLine("steps=1")
	r.slurm("scontrol", "update", "JobId="+r.job(), "TimeLimit=2")
	r.await("the requeue", func() bool { return r.slurm("squeue", "-h", "-t", "PD", "-j", r.job()) != "" })
	r.slurm("scontrol", "update", "JobId="+r.job(), "TimeLimit=10")
	call.want(0, `!failed`)
	r.wantAttempts("1:time_limit 1:completed")
}

// requeue is what Lightning runs.
const requeue = `if [[ $SLURM_ARRAY_JOB_ID ]]; then scontrol requeue ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; else scontrol requeue $SLURM_JOB_ID; fi`

func TestATrainersOwnRequeueCountsAgainstContinue(t *testing.T) {
	const onWarning = `scancel --batch --signal=USR1 $SLURM_JOB_ID`
	for name, test := range map[string]struct {
		script, attempts string
		alone            bool
	}{
		"warned":           {`trap requeue USR1; ` + onWarning, "1:time_limit 1:time_limit", false},
		"and gone at once": {`trap 'requeue; exit 0' USR1; ` + onWarning, "1:time_limit 1:time_limit", false},
		"and killed":       {`trap '' TERM; requeue`, "1:requeued 1:time_limit", false},
		"with no client":   {`requeue`, "1:requeued 1:time_limit", true},
	} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t).with(warned...)
			r.script("requeue", requeue)
			r.script("train", r.gate()+" 1; "+test.script+"; while :; do sleep 0.1; done")
			call := r.start("--continue", "1", "log/x.log", "train")
			r.awaitFiles("at.1")
			r.job()
			if test.alone {
				call.signal(syscall.SIGKILL)
			}
			r.write("open", "")
			if test.alone {
				r.await("the job to end", func() bool { return len(r.liveJobs()) == 0 })
				call = r.spawn("kaldiq", "attach")
			}
			call.want(124, `--continue 1 is used up`)
			r.wantAttempts(test.attempts)
			r.wantRuns("1 1")
		})
	}
}

func TestATrainerRequeuesOnlyItself(t *testing.T) {
	for name, test := range map[string]struct {
		pack        string
		first, last int
		runs        string
	}{
		"in an array":         {"1", 1, 2, "1 2 2"},
		"past the last index": {"1", 2001, 2002, "2001 2002 2002"},
		"in a pack":           {"2", 1, 3, "1 2 3 3"},
	} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t).with(warned...)
			r.script("train", fmt.Sprintf(`(($1 == %d)) || exec %s $1
				echo $1 >>runs
				[[ ! $SLURM_RESTART_COUNT ]] || { : >open; exit; }
				until [[ -e at.%d ]]; do sleep 0.1; done
				%s; sleep 100`, test.last, r.gate(), test.first, requeue))
			r.start("--pack", test.pack, fmt.Sprintf("JOB=%d:%d", test.first, test.last), "log/x.JOB.log", "train", "JOB").want(0, anything)
			r.wantRuns(test.runs)
		})
	}
}

func TestATaskThatFailsTwiceOnANodeGoesElsewhere(t *testing.T) {
	const failing = `echo $SLURMD_NODENAME >>runs; (($(wc -l <runs) > 2))`
	t.Run("to another", func(t *testing.T) {
		r := onOwnCluster(t)
		r.script("train", failing)
		r.start("--retries", "2", "log/x.log", "train").want(0, `on another node`)
		r.wantRuns("n1 n1 n2")
	})
	t.Run("unless it can only run there", func(t *testing.T) {
		r := onOwnCluster(t)
		r.script("train", failing)
		r.start("--retries", "2", "-p", "gpu", "log/x.log", "train").want(0, `!refused`)
		r.wantRuns("n2 n2 n2")
	})
	t.Run("or its allocation has no other", func(t *testing.T) {
		r := onSharedCluster(t).inAllocation("-n1")
		r.script("train", failing)
		r.start("--retries", "2", "log/x.log", "train").want(0, `!failed`)
	})
}
