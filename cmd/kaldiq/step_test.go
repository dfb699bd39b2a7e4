package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestStepsFillAnUnevenAllocation(t *testing.T) {
	r := onOwnCluster(t)
	r.slurm("salloc", "--no-shell", "-w", "n2", "-n12")
	r.inAllocation("-w", "n1,n2", "-n20")
	call := r.start("--num-threads", "4", "JOB=1:7", "log/x.JOB.log", "echo", "$SLURMD_NODENAME", "$SLURM_CPUS_PER_TASK", ">>where", ";", r.gate(), "JOB")
	r.awaitFiles("at.1", "at.2", "at.3", "at.4", "at.5")
	time.Sleep(time.Second) // for a sixth to show, if it were to
	r.wantEqual("nodes", strings.Join(slices.Sorted(strings.Lines(r.read("where"))), ""), "n1 4\nn1 4\nn1 4\nn1 4\nn2 4\n")
	r.write("open", "")
	call.want(0)
	r.wantEqual("files", fmt.Sprint(r.glob(".kaldiq")), "[]")
}

func TestStepsHaveTheirOwnGPUsAndMemory(t *testing.T) {
	r := onOwnCluster(t).inAllocation("-p", "gpu", "--gres=gpu:2", "-n4", "--mem=1000M")
	call := r.start("--gpu", "1", "JOB=1:2", "log/x.JOB.log", "echo", "$CUDA_VISIBLE_DEVICES", ">>gpus", ";", r.gate(), "JOB")
	r.awaitFiles("at.1", "at.2")
	r.start("--mem", "100M", "log/hog.log", r.hog()).want(137, `out of memory \(limit 100M`)
	r.write("open", "")
	call.want(0)
	r.match("GPUs", r.read("gpus"), `^0$`, `^1$`)

	for _, tooMuch := range [][]string{{"--gpu", "3"}, {"--num-threads", "5"}, {"--mem", "2G"}} {
		r.start(append(tooMuch, "log/x.log", "true")...).want(125, `can never fit: the nodes of job \d+ have 4 CPUs, 1000M and 2 GPUs`)
	}
	r.spawn("SLURM_JOB_ID=999", "kaldiq", "--backend", "step", "log/x.log", "true").want(125, `cannot run steps in job 999`)
}

func TestStepsFromABatchScriptOrAStep(t *testing.T) {
	r := onSharedCluster(t)
	const call = "kaldiq --backend step JOB=1:3 log/x.JOB.log echo JOB \\>\\>runs"
	r.spawn("sbatch", "--wait", "-n2", "--wrap", call).want(0)
	r.spawn("srun", "-c2", "bash", "-c", call).want(0, `!kaldiq`)
	r.wantRuns("1 1 2 2 3 3")
	r.wantLog("log/x.3.log", 0, `Slurm job \d+\.\d+$`)
	r.spawn("srun", "--gres=gpu:2", "kaldiq", "--backend", "step", "--gpu", "1", "log/x.log", "true").want(125, `the same GPU`)
}

func TestTasksMayStartStepsOfTheirOwn(t *testing.T) {
	r := onSharedCluster(t).inAllocation("-n1")
	r.script("job", `srun echo 1 >>runs && kaldiq --backend step log/inner.log echo 2 \>\>runs`)
	r.start("log/x.log", "job").want(0)
	r.wantRuns("1 2")
}

// holderOf returns the job in which a task ran as a step.
func (r *recipe) holderOf(log string) string {
	r.Helper()
	job, _, _ := strings.Cut(r.stepOf(log), ".")
	return job
}

// holderFor makes a call, and returns the holder that served it.
func (r *recipe) holderFor(options ...string) string {
	r.Helper()
	r.start(append(options, "log/x.log", "true")...).want(0)
	return r.holderOf("log/x.log")
}

func TestCallsShareAHolderIfTheyFit(t *testing.T) {
	r := onOwnCluster(t).holding()
	first := r.holderFor("--num-threads", "4", "--time", "30")
	r.wantEqual("the holder", r.slurm("squeue", "-h", "-j", first, "-o", "%j %C %l"), "kaldiq-hold 4 2:30:00")

	r.script("scontrol", "exit 1")
	r.script("sbatch", "exit 1")
	r.wantEqual("with less", r.holderFor("--name", "other", "--mem", "100M", "--time", "60"), first)
	r.shell("rm bin/*").want(0)

	for _, options := range [][]string{{"--mem", "3G", "--time", "30"}, {"--time", "5:00:00"}, {"-p", "short", "--time", "1"}} {
		if r.holderFor(options...) == first {
			t.Errorf("a call with %q ran in a holder that does not fit it", options)
		}
	}
	for _, options := range [][]string{{"--gpu", "1"}, {"--sbatch", "--begin=now"}} {
		r.start(append(options, "log/x.log", "true")...).want(0)
		r.wantLog("log/x.log", 0, `Slurm job \d+$`)
	}
	r.match("holders", r.slurm("squeue", "-h", "-n", "kaldiq-hold", "-o", "%b"), `!gpu`)
}

func TestWideCallsAreNotSlowedByTheCap(t *testing.T) {
	r := onOwnCluster(t).holding().with("--hold-cpus", "20")
	call := r.start("JOB=1:24", "log/x.JOB.log", r.gate(), "JOB")
	r.await("all 24 to run at once", func() bool { return len(r.glob("at.*")) == 24 })
	r.wantEqual("holders", r.slurm("squeue", "-h", "-n", "kaldiq-hold", "-S", "i", "-o", "%C"), "16\n4")
	r.write("open", "")
	call.want(0)
	r.wantRuns(upTo(24))

	// This needs a whole node, and each has an idle holder on it.
	r.start("--sbatch", "--exclusive", "log/x.log", "true").want(0)
	r.start("JOB=1:41", "log/x.JOB.log", "true").want(0)
	r.holderOf("log/x.1.log")
}

func TestACallBehindAnothersLongTasksGoesToSbatch(t *testing.T) {
	r := onOwnCluster(t).holding().with("--hold-cpus", "2")
	first := r.start("JOB=1:2", "log/a.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1", "at.2")
	r.start("log/b.log", "true").want(0)
	r.wantLog("log/b.log", 0, `Slurm job \d+$`)
	r.write("open", "")
	first.want(0)
}

// delayJobs has every job wait in the queue.
func (r *recipe) delayJobs(seconds int) {
	r.script("sbatch", fmt.Sprintf(`echo >>$here/submitted; exec $real --begin=now+%d "$@"`, seconds))
}

func TestTheWaitForAHolderIsOneJobAndCountsAsQueueTime(t *testing.T) {
	r := onSharedCluster(t).holding()
	r.delayJobs(12)
	r.holderFor()
	r.wantEqual("submissions", r.read("submitted"), "\n")
	r.match("usage", r.kaldiq("usage", "--json").want(0, anything).stdout.String(), `"queue_seconds":\d\d`)
}

func TestHolderEndsByItself(t *testing.T) {
	r := onSharedCluster(t).with("--hold", "1s")
	r.start("log/x.log", "sleep", "1", ";", "rm", "-r", ".kaldiq", ";", "sleep", "2").want(0)
	r.holderOf("log/x.log")

	for task := 1; task <= 2; task++ {
		call := r.start(fmt.Sprint("JOB=", task), "log/x.JOB.log", r.gate(), "JOB")
		r.pidOf(task)
		keeper, sruns := r.keeper()
		call.signal(syscall.SIGKILL).want(-1)
		if task == 2 {
			r.killAll(keeper)
		}
		r.awaitDeath(task)
		r.awaitGone("the keeper and its sruns", append(sruns, keeper)...)
		r.await("the holder to end", func() bool { return len(r.liveJobs()) == 0 })
		r.wantEqual("its state", r.slurm("squeue", "-h", "-t", "all", "-j", r.holderOf(fmt.Sprintf("log/x.%d.log", task)), "-o", "%T"), "COMPLETED")
		r.wantEqual("folders", fmt.Sprint(r.glob(".kaldiq/hold*")), "[]")
	}
}

func TestAHolderWithNoRoomDoesNotDelayItsTasks(t *testing.T) {
	// With no backfill to come to the rescue.
	for _, setting := range []string{"SchedulerType=sched/builtin", "SchedulerParameters=bf_interval=-1"} {
		t.Run(setting, func(t *testing.T) {
			r := onOwnCluster(t, setting).holding()
			for _, node := range []string{"n1", "n2"} {
				r.slurm("salloc", "--no-shell", "-w", node, "-n14")
			}
			// No node has room for a holder of four, and Slurm would keep batch jobs waiting behind that.
			for range 2 {
				r.start("JOB=1:4", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0)
			}
			r.wantRuns("1 1 2 2 3 3 4 4")
		})
	}
}

func TestHeldTaskOutlivesItsNode(t *testing.T) {
	r := onOwnCluster(t).holding()
	// The first attempt computes on, as it would on a node that only the controller cannot reach.
	r.script("job", `[[ -e pid.1 ]] || { trap '' TERM; exec gate 1; }; ! grep -s VmRSS /proc/$(<pid.1)/status`)
	r.gate()
	call := r.start("log/x.log", "job")
	r.awaitFiles("at.1")
	r.slurm("scontrol", "update", "NodeName="+r.slurm("squeue", "-h", "-j", r.holderOf("log/x.log"), "-o", "%N"), "State=DOWN", "Reason=test")
	call.want(0)
	r.wantAttempts("1:requeued 1:completed")
}

func TestHolderIsReplacedUnseen(t *testing.T) {
	r := onOwnCluster(t, "MaxStepCount=8").holding()
	first := r.holderFor()
	r.slurm("scancel", "--signal=KILL", "--full", first)
	r.await("the holder to end", func() bool { return !slices.Contains(r.liveJobs(), first) })
	second := r.holderFor()
	last := second
	for megabytes := 491; megabytes < 500; megabytes++ { // each takes another step
		last = r.holderFor("--mem", fmt.Sprint(megabytes, "M"))
	}
	if second == first || last == second {
		t.Errorf("the holders were %s, %s and %s", first, second, last)
	}

	r.suspend(r.holderFor())
	r.start("log/x.log", "true").want(0)

	brief := r.holderFor("--hold-time", "2s", "--num-threads", "2")
	time.Sleep(2 * time.Second)
	if r.holderFor("--num-threads", "2") == brief {
		t.Error("a holder took a call after --hold-time")
	}
	r.await("the old holder to end", func() bool { return !slices.Contains(r.liveJobs(), brief) })
}

func TestHeldTaskFailsAsUnderSbatch(t *testing.T) {
	r := onOwnCluster(t).holding()
	holder := r.holderFor("--mem", "1G")
	r.start("--mem", "100M", "log/x.log", r.hog()).want(137, `out of memory \(limit 100M, peak \d+M\); try --mem \d00M`)
	call := r.start("log/x.log", r.stubborn(), "1")
	r.awaitFiles("at.1")
	r.wantEqual("the holder", r.holderOf("log/x.log"), holder)
	r.slurm("scancel", holder)
	call.want(1, `: cancelled; log`)
}

func TestHeldTaskHasTheEnvironmentOfABatchJob(t *testing.T) {
	r := onOwnCluster(t).holding()
	r.write("conf/slurm.conf", "command sbatch --export=PATH,PASSED\n")
	const show = ` log/x.log env \| grep -Pv "'^(SLURM(?!_JOB_NAME|_SUBMIT_DIR)|SRUN|PMI|_=|SHLVL)'" \| sort \>`
	r.shell(`export UNLISTED=1; PASSED=old $cmd log/first.log true && export PASSED=new && $cmd --hold off` + show + `batch && $cmd` + show + `held`).want(0)
	r.wantEqual("the holder", r.holderOf("log/x.log"), r.holderOf("log/first.log"))
	r.match("the environment", r.read("held"), `^PASSED=new$`, `!UNLISTED`)
	r.wantEqual("the environment", r.read("held"), r.read("batch"))
}

func TestSiteForbidsSteps(t *testing.T) {
	r := onOwnCluster(t).holding()
	r.script("srun", `[[ $1 == --version ]] && exec $real "$@"; echo 'srun: error: Unable to create step for job 1: Access/permission denied' >&2; exit 1`)
	r.start("JOB=1:2", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0, `\Akaldiq: cannot run job steps from this host \(.*permission denied\).*using sbatch\n\z`)
	r.start("log/x.log", "echo", "3", ">>runs").want(0)
	r.wantRuns("1 2 3")
	r.await("the holder to end", func() bool { return len(r.liveJobs()) == 0 })
}

func TestCancelPassesOverAHolderThatIsEnding(t *testing.T) {
	site := newRecipe(t, nil)
	site.script("epilog", "while [[ -e "+site.dir+"/bin/epilog ]]; do sleep 0.1; done")
	r := onOwnCluster(t, "Epilog="+site.dir+"/bin/epilog").holding()
	r.start("log/x.log", "true").want(0)
	r.match("cancel", r.kaldiq("cancel").want(0).stdout.String(), `cancelled held allocation`)
	r.match("the holder", r.slurm("squeue", "-h", "-o", "%T"), `^COMPLETING$`)
	r.kaldiq("cancel").want(0, `\Akaldiq: nothing to cancel\n\z`).wantOutput("")
	site.shell("rm bin/epilog").want(0)
}

func TestCancelEndsOnlyTheMatchingHolders(t *testing.T) {
	r := onOwnCluster(t).holding()
	r.start("a/log/x.log", "true").want(0)
	holder := r.holderOf("a/log/x.log")
	other := r.start("b/log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	r.spawn("kaldiq", "cancel", "^a").want(0, `left held allocation `+holder).wantOutput("")
	r.write("open", "")
	other.want(0)
	r.spawn("kaldiq", "cancel", "--json", "^a").want(0).wantOutput(`{"experiment":"a","kind":"holder","id":"` + holder + `"}` + "\n")
	r.spawn("kaldiq", "cancel").want(0, anything)
}
