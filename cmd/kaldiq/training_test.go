package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// trainer is "trainer SIGNAL RUNS [SECONDS]". Each run but the last goes on until the signal, takes those seconds to save, and exits 0.
func (r *recipe) trainer() string {
	r.script("trainer", `echo run >>runs; run=$(wc -l <runs); echo "run $run"
		((run < $2)) || { echo trained; exit 0; }
		trap "trap '' $1; sleep ${3:-0}; echo saved; exit 0" $1
		echo $$ >pid.$run; : >at.$run; while :; do sleep 0.1; done`)
	return "trainer"
}

// runningJob is the id of the one job that is running.
func (r *recipe) runningJob() string {
	r.Helper()
	jobs := r.liveJobs()
	if len(jobs) != 1 {
		r.Fatalf("got the jobs %v, want one", jobs)
	}
	return jobs[0]
}

// warnNow sends what Slurm would, which looks at its limits only twice a minute.
func (r *recipe) warnNow(signal string) {
	r.Helper()
	r.slurm("scancel", "--batch", "--signal="+signal, r.runningJob())
}

func (r *recipe) runOutOfTime() {
	r.Helper()
	r.slurm("scontrol", "update", "JobId="+r.runningJob(), "EndTime=now+1")
}

var warned = []string{"--time", "10", "--warn", "USR1@2m"}

func TestSlurmsOwnWarningAndAContinuation(t *testing.T) {
	r := onSharedCluster(t).with(warned...)
	call := r.start("--continue", "3", "log/x.log", r.trainer(), "USR1", "2", "|", "tee", "copy")
	r.awaitFiles("at.1")
	r.slurm("scontrol", "update", "JobId="+r.job(), "TimeLimit=2")
	call.want(0, `!failed`)
	r.wantAttempts("1:time_limit 1:completed")
	r.wantLog("log/x.log.1", 124, `^run 1\nsaved$`, `after its warning`)
	r.wantLog("log/x.log", 0, `^run 2\ntrained$`)
	if runs := r.attempts(); runs[1].Queued < runs[0].Ended {
		t.Errorf("the second run has waited since %f, and the first ended at %f", runs[1].Queued, runs[0].Ended)
	}
}

func TestATaskThatEndsAfterItsWarningIsOutOfTime(t *testing.T) {
	r := onSharedCluster(t).with(warned...)
	call := r.start("log/x.log", r.trainer(), "USR1", "2")
	r.awaitFiles("at.1")
	r.warnNow("USR1")
	call.want(124, `warning.*--continue`)
	r.wantLog("log/x.log", 124, `^saved$`)
}

func TestAWarningLeavesAloneACommandThatCannotHandleIt(t *testing.T) {
	for _, launcher := range []string{"env", "srun"} {
		t.Run(launcher, func(t *testing.T) {
			r := onSharedCluster(t).with(warned...)
			call := r.start("--continue", "1", "log/x.log", launcher, "bash", "-c", r.gate()+" 1; sleep 3")
			r.awaitFiles("at.1")
			r.warnNow("USR1")
			r.write("open", "")
			call.want(0)
			r.wantAttempts("1:completed")
		})
	}
}

func TestAWarningReachesEveryNodeUnderSrun(t *testing.T) {
	for _, signal := range []string{"USR1", "TERM"} {
		t.Run(signal, func(t *testing.T) {
			r := onSharedCluster(t)
			// An srun would pass the signal to cat too.
			r.script("worker", `saver | cat`)
			r.script("saver", `trap 'echo saved on $SLURMD_NODENAME; exit 0' `+signal+`; : >at.$SLURMD_NODENAME; while :; do sleep 0.1; done`)
			call := r.start("--time", "10", "--warn", signal+"@2m", "--num-nodes", "2", "log/x.log", "srun", "--export=ALL", "--label", "worker")
			r.awaitFiles("at.n1", "at.n2")
			r.warnNow(signal)
			call.want(124, `warning`)
			r.wantLog("log/x.log", 124, `saved on n1$`, `saved on n2$`)
		})
	}
}

func TestASignalThatCanReachNothingDrawsANotice(t *testing.T) {
	r := onSharedCluster(t).with("--time", "60")
	r.start("--sbatch", "--signal=USR1@120", "log/x.log", "true").want(0, `--signal.*--warn`)
	r.start("--sbatch", "--signal=USR1@120", "log/x.log", "srun", "true").want(0)
	r.start("--sbatch", "--signal=B:USR1@120", "log/x.log", "true").want(0)
}

func TestAWarningThatIsDueAtOnceDrawsANotice(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--time", "2:00", "--warn", "USR1@5m", "log/x.log", "true").want(0, `--warn is due before a run of --time 00:02:00`)
}

// interruptions are what --continue follows. Each has a cluster of its own, since it upsets other jobs.
var interruptions = map[string]struct {
	settings  []string
	interrupt func(*recipe)
	cause     string
}{
	"time limit":               {nil, (*recipe).runOutOfTime, "time_limit"},
	"preemption that cancels":  {preemption("CANCEL"), (*recipe).preemptFirstNode, "preempted"},
	"preemption that requeues": {preemption("REQUEUE"), (*recipe).preemptFirstNode, "preempted"},
	"node failure":             {nil, func(r *recipe) { r.slurm("scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=test") }, "node_failure"},
}

func (r *recipe) preemptFirstNode() {
	r.slurm("sbatch", "--partition=urgent", "--cpus-per-task=16", "--output=/dev/null", "--wrap=true")
}

func TestContinueFollowsEachInterruption(t *testing.T) {
	for name, test := range interruptions {
		t.Run(name, func(t *testing.T) {
			r := onOwnCluster(t, test.settings...).with("--time", "60", "--continue", "1", "--detach", "true")
			// One job may be requeued, and so needs no client. The other may not, and so does.
			alone := newRecipe(t, r.cluster).with(r.cmd[1:]...)
			attended := r.start("--sbatch", "--no-requeue", "log/x.log", r.trainer(), "TERM", "2")
			dead := alone.start("log/x.log", alone.trainer(), "TERM", "2")
			r.awaitFiles("at.1")
			alone.awaitFiles("at.1")
			alone.job()
			dead.signal(syscall.SIGKILL)
			test.interrupt(r)
			if test.cause == "time_limit" {
				test.interrupt(alone)
			}

			attended.want(0, `!failed`)
			r.wantAttempts("1:" + test.cause + " 1:completed")
			alone.await("the second run", func() bool { return strings.Contains(alone.read("log/x.log"), "trained") })
			alone.spawn("kaldiq", "attach").want(0, anything)
			alone.wantEqual("attempts", fmt.Sprint(len(alone.attempts())), "2")
			for _, each := range []*recipe{r, alone} {
				each.match("the first log", each.read("log/x.log.1"), `^run 1$`, `^saved$`, `!status 0$`)
				each.wantLog("log/x.log", 0, `^run 2\ntrained$`)
			}
		})
	}
}

// Slurm signals the steps when the grace begins, and the job ends before anything kills it.
func TestContinueFollowsAPreemptionThatOnlySrunHears(t *testing.T) {
	r := onOwnCluster(t, preemption("CANCEL", "PartitionName=shared Nodes=n1,n2 Default=YES GraceTime=100")...)
	call := r.start("--continue", "3", "log/x.log", "srun", r.trainer(), "TERM", "2", ";", "sleep", "1")
	r.awaitTraining()
	r.await("the runner to see srun", func() bool {
		return strings.Contains(r.read(strings.TrimPrefix(r.glob("q/*/*.start")[0], r.dir)), "steps=1")
	})
	call.signal(syscall.SIGKILL)
	r.preemptFirstNode()
	r.await("the second run", func() bool { return strings.Contains(r.read("log/x.log"), "trained") })
	r.await("Slurm's word on that", func() bool { return r.slurm("squeue", "-h") == "" })
	r.spawn("kaldiq", "attach").want(0, anything)
	r.wantAttempts("1:preempted 1:completed")
	r.match("the first log", r.read("log/x.log.1"), `^saved$`, `!status 0$`)
}

// A job that requeued itself within its GraceTime stays marked, and 24.11 requeues it once more when it ends.
func TestARunAfterAPreemptionEndsOnce(t *testing.T) {
	r := onOwnCluster(t, preemption("REQUEUE", "PartitionName=shared Nodes=n1,n2 Default=YES GraceTime=100")...)
	type training struct {
		*recipe
		status   int
		attended bool
		attempts string
		call     *invocation
	}
	trainings := []*training{
		{status: 0, attempts: "1:preempted 1:completed"}, {status: 0, attempts: "1:preempted 1:completed", attended: true},
		{status: 3, attempts: "1:preempted 1:exit"}, {status: 3, attempts: "1:preempted 1:exit", attended: true},
	}
	for _, each := range trainings {
		each.recipe = newRecipe(t, r.cluster)
		each.script("finish", `srun bash -c 'until grep -qs steps=1 q/*/1.1.${SLURM_RESTART_COUNT:-0}.start; do sleep 0.1; done'; exit $1`)
		each.call = each.start("--continue", "1", "--sbatch", "--nodelist=n1", "log/x.log", "srun", each.trainer(), "TERM", "2", ";", "finish", fmt.Sprint(each.status))
		each.awaitFiles("at.1")
		each.job()
		if !each.attended {
			each.call.signal(syscall.SIGKILL)
		}
	}
	r.preemptFirstNode()
	r.await("the last run", func() bool { return r.slurm("squeue", "-h") == "" })
	for _, each := range trainings {
		if !each.attended {
			each.call = each.spawn("kaldiq", "attach")
		}
		each.call.want(each.status, anything)
		each.wantAttempts(each.attempts)
		each.wantLog("log/x.log", each.status, `^run 2\ntrained$`)
	}
}

func TestAStepHasItsWarningAndContinues(t *testing.T) {
	r := onSharedCluster(t).inAllocation("-n1")
	r.start("--time", "1", "--warn", "USR1@50s", "--continue", "1", "log/x.log", r.trainer(), "USR1", "2").want(0, `!failed`)
	r.wantAttempts("1:time_limit 1:completed")
	r.wantLog("log/x.log.1", 124, `^run 1\nsaved$`)
}

func TestGraceIsGivenUnderSrun(t *testing.T) {
	r := onSharedCluster(t)
	call := r.start("--grace", "2m", "log/x.log", "srun", r.trainer(), "TERM", "9", "7")
	r.awaitTraining()
	call.signal(syscall.SIGINT).want(130, `stopped`)
	r.match("the log", r.read("log/x.log"), `^saved$`)
}

func TestContinueIsUsedUp(t *testing.T) {
	for _, requeue := range []string{"--requeue", "--no-requeue"} {
		t.Run(requeue, func(t *testing.T) {
			r := onSharedCluster(t).with(warned...)
			call := r.start("--sbatch", requeue, "--continue", "1", "JOB=3:3", "log/x.JOB.log", r.trainer(), "USR1", "9")
			for _, run := range []string{"at.1", "at.2"} {
				r.awaitFiles(run)
				r.warnNow("USR1")
			}
			call.want(124, `--continue 1 is used up`)
			r.wantAttempts("3:time_limit 3:time_limit")
			r.wantLog("log/x.3.log", 124, `^run 2\nsaved$`, `used up`)
		})
	}
}

func TestACrashOrACancelIsNotContinued(t *testing.T) {
	r := onSharedCluster(t).with(warned...).with("--continue", "5")
	r.start("log/crash.log", "exit", "3").want(3, `exit status 3`)
	r.await("its job to end", func() bool { return len(r.liveJobs()) == 0 })
	call := r.start("log/x.log", r.trainer(), "TERM", "9")
	r.awaitFiles("at.1")
	r.slurm("scancel", r.runningJob())
	call.want(1, `cancelled`)
	r.wantAttempts("1:exit 1:cancelled")
}

func TestRetriesAndContinuationsAreCountedApart(t *testing.T) {
	r := onSharedCluster(t).with(warned...)
	r.script("job", r.trainer()+` USR1 3; (($(wc -l <runs) != 3))`)
	call := r.start("--continue", "2", "--retries", "1", "log/x.log", "job")
	for _, run := range []string{"at.1", "at.2"} {
		r.awaitFiles(run)
		r.warnNow("USR1")
	}
	call.want(0, `retrying`)
	r.wantAttempts("1:time_limit 1:time_limit 1:exit 1:completed")
	for run, log := range []string{"x.log.1", "x.log.2", "x.log.3", "x.log"} {
		r.match(log, r.read("log/"+log), fmt.Sprintf(`^run %d$`, run+1))
	}
	r.match("usage", r.spawn("kaldiq", "usage", "--json").want(0, anything).stdout.String(), `"attempts":4\b`)
}

func TestSlurmsGraceIsNotCutShort(t *testing.T) {
	r := onOwnCluster(t, "KillWait=60")
	call := r.start("log/x.log", r.trainer(), "TERM", "9", "5")
	r.awaitFiles("at.1")
	r.slurm("scancel", r.job())
	call.want(1, `cancelled`)
	r.wantLog("log/x.log", 1, `^saved$`)
}
