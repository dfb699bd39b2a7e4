package main

import (
	"fmt"
	"strings"
	"testing"
)

// refuse makes sbatch refuse a job that has such a flag, as a site's job_submit plugin would.
func (r *recipe) refuse(flag, why string) {
	r.script("sbatch", fmt.Sprintf(`for word; do [[ $word != %s ]] || { printf 'sbatch: error: %%s\n' '%s' 'Batch job submission failed: Unspecified error' >&2; exit 1; }; done
		exec $real "$@"`, flag, why))
}

func TestSiteCopyThatArrivesAfterItsCallDoesNothing(t *testing.T) {
	r := onSharedCluster(t)
	r.script("sbatch", `[[ -e late ]] && exec $real "$@"; cat >script; printf '%q ' $real "$@" >late; `+timedOut)
	r.start("JOB=1:2", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0, anything)
	log := r.read("log/x.1.log")
	r.shell(`bash late <script`).want(0, anything)
	r.await("the copy to end", func() bool { return len(r.liveJobs()) == 0 })
	r.wantRuns("1 2")
	r.wantEqual("the log", r.read("log/x.1.log"), log)
	r.wantEqual("work folders", fmt.Sprint(r.glob("q/*.work")), "[]")
}

func TestSiteTasksOfARemovedCallLeaveTheNextCallAlone(t *testing.T) {
	r := onSharedCluster(t)
	old := r.start("--max-jobs-run", "1", "JOB=1:3", "exp/log/x.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1")
	r.shell(fmt.Sprintf("kill -STOP %d; rm -r exp", old.process.Process.Pid)).want(0) // or it would cancel them
	r.start("JOB=1:3", "exp/log/x.JOB.log", "echo", "result", "JOB").want(0)
	r.write("open", "")
	r.await("the old jobs to end", func() bool { return len(r.liveJobs()) == 0 })
	r.shell(fmt.Sprint("kill -CONT ", old.process.Process.Pid)).want(0)
	r.await("the old call to end", func() bool { return !old.running() })
	r.match("the old call's message", old.stderr.String(), `removed`)
	r.wantRuns("1")
	for task := 1; task <= 3; task++ {
		r.wantLog(fmt.Sprintf("exp/log/x.%d.log", task), 0, fmt.Sprintf(`^result %d$`, task))
	}
}

func TestSiteRefusalOfAHolderIsToldOnce(t *testing.T) {
	r := onSharedCluster(t).holding()
	r.refuse("*kaldiq-hold*", "no idle jobs here")
	r.start("JOB=1:2", "log/x.JOB.log", "true").want(0, `\Akaldiq: .*no idle jobs here.*\n\z`)
	r.start("log/x.log", "true").want(0)
}

func TestSiteRulesDecideWhatRetriesAndHoldersAskFor(t *testing.T) {
	t.Run("a flag that the rules leave out", func(t *testing.T) {
		r := onSharedCluster(t).with("--retries", "1", "--mem", "1G")
		r.refuse("--mem*", "no memory flags here")
		r.write("conf/slurm.conf", "command sbatch\noption mem=*\n")
		r.script("once", `! mkdir tried 2>/dev/null || kill -KILL $$`)
		r.start("log/x.log", "once").want(0, `\Akaldiq: retrying .*\n\z`, `!--mem`)
		r.holding().start("JOB=1:3", "log/x.JOB.log", "true").want(0)
		r.wantLog("log/x.3.log", 0, asStep)
	})
	t.Run("a rule with arithmetic and a flag of its own", func(t *testing.T) {
		r := onSharedCluster(t)
		r.write("conf/slurm.conf", "command sbatch\noption mem=* --mem=$(($0 * 100)) --comment=units:$0\n")
		r.script("once", `! mkdir tried 2>/dev/null || kill -KILL $$; squeue -h -j $SLURM_JOB_ID -o '%m %k'`)
		r.start("--retries", "1", "--mem", "2", "log/x.log", "once").want(0, `with --mem 4:`)
		r.wantLog("log/x.log", 0, `^400M units:4$`)
	})
}

func TestSiteEnvironmentDoesNotSteerOurOwnCode(t *testing.T) {
	for name, env := range map[string][]string{
		"Slurm's": {"SBATCH_EXPORT=NONE", "SLURM_EXPORT_ENV=NONE", "SRUN_EXPORT_ENV=NONE", "SLURM_LABELIO=1", "SLURM_NTASKS=3", "SRUN_OUTPUT=stray", "SBATCH_IGNORE_PBS=0"},
		"bash's":  {"SHELLOPTS=errexit:nounset:noclobber", "TMOUT=1", "POSIXLY_CORRECT=1", "CDPATH=/", "BASH_FUNC_read%%=() { exit 9; }", "BASH_FUNC_printf%%=() { exit 9; }"},
	} {
		for _, hold := range []string{"off", "5m"} {
			t.Run(name+" with hold "+hold, func(t *testing.T) {
				r := onSharedCluster(t).holding().with("--hold", hold)
				r.write("bin/tool", "#!/bin/sh\nsleep 2; echo $1 >>runs")
				r.cmd = append(env[:len(env):len(env)], r.cmd...)
				r.start("JOB=1:2", "log/x.JOB.log", "tool", "JOB").want(0)
				r.wantRuns("1 2")
				r.wantEqual("files", fmt.Sprint(r.glob("stray")), "[]")
			})
		}
	}
}

func TestSiteCommentIsSentUnchanged(t *testing.T) {
	r := onSharedCluster(t).with("--sbatch", `--comment='{"idle":90}'`)
	r.script("sbatch", `echo >>submitted; $real "$@" --begin=now+2 >/dev/null; `+timedOut) // so the job has to be found
	r.start("log/x.log", "squeue", "-h", "-j", "$SLURM_JOB_ID", "-o", "%k", ">comment").want(0)
	r.wantEqual("the comment", strings.TrimSpace(r.read("comment")), `{"idle":90}`)
	r.wantEqual("submissions", r.read("submitted"), "\n")
}

func TestSiteMistakesInTheRulesAreNamed(t *testing.T) {
	r := onSharedCluster(t)
	r.write("conf/slurm.conf", "command sbatch\noption --mem=* --mem=$0\n")
	r.start("--mem", "100M", "log/x.log", "true").want(0, `conf/slurm.conf:2 is no rule for --mem.*"option mem="`)
	r.write("conf/site_queue.conf", "command qsub -cwd\noption mem=* -l mem_free=$0\n")
	r.spawn("queue.pl", "--mem", "2G", "--config", "conf/site_queue.conf", "log/x.log", "true").want(1, `site_queue.conf.*Grid Engine.*kaldiq init`)
}

func TestSiteRangeMayHaveAnyName(t *testing.T) {
	r := onSharedCluster(t)
	for _, backend := range []string{"local", "slurm"} {
		r.start("--backend", backend, "n=1:2", backend+"/x.n.log", "echo", "got", "n").want(0)
		r.wantLog(backend+"/x.2.log", 0, `^got 2$`)
	}
}

// As from "srun --pty bash". The lab binds nothing, so this looks at what Slurm would bind each step to.
func TestSiteStepsFromAStepDoNotShareOneCore(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `scontrol -o show step $SLURM_JOB_ID.$SLURM_STEP_ID; echo "each has $SLURM_CPUS_PER_TASK, bound by [$SLURM_CPU_BIND]"`)
	r.spawn("srun", "-c4", "env", "SLURM_CPU_BIND=quiet,mask_cpu:0x1", "kaldiq", "--backend", "step", "JOB=1:2", "log/x.JOB.log", "job").want(0, `!kaldiq`)
	r.wantLog("log/x.2.log", 0, ` CPUs=4 `, `^each has 1, bound by \[\]$`)
}

func TestSiteInnerSrunHasTheTasksCPUs(t *testing.T) {
	r := onSharedCluster(t).with("--num-threads", "3")
	r.script("job", `srun --exact bash -c 'scontrol -o show step $SLURM_JOB_ID.$SLURM_STEP_ID; echo "each has $SLURM_CPUS_PER_TASK"'`)
	r.start("log/x.log", "job").want(0)
	r.wantLog("log/x.log", 0, ` CPUs=3 `, `^each has 3$`)
}
