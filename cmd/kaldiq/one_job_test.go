package main

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// These are the tests of a recipe that runs as one job, and holds that for its calls.

// jobOf returns the job in which a task ran, as a step or not.
func (r *recipe) jobOf(log string) string {
	return strings.TrimPrefix(regexp.MustCompile(`Slurm job \d+`).FindString(r.read(log)), "Slurm job ")
}

func TestARecipeInOneJobWaitsOnce(t *testing.T) {
	r := onOwnCluster(t)
	r.delayJobs(0)
	r.script("run.sh", `set -e; cmd="kaldiq --hold 5m -p shared"
		$cmd JOB=1:4 exp/log/narrow.JOB.log sleep 1
		$cmd --num-threads 4 --time 60 exp/log/wide.log echo '$SLURM_CPUS_PER_TASK'
		$cmd --mem 100M exp/log/hog.log `+r.hog()+` || echo "status $?"
		$cmd -x 'n[2-3]' JOB=1:2 exp/log/placed.JOB.log true
		srun -c4 echo its own srun`)
	r.start("--num-threads", "4", "--mem", "1G", "--time", "30", "-w", "n1", "run.log", "run.sh").want(0)
	r.match("the recipe's log", r.read("run.log"), `out of memory \(limit 100M`, `^status 137$`, `^its own srun$`, `with status 0$`)
	r.wantLog("exp/log/wide.log", 0, `^4$`)
	for _, log := range []string{"narrow.1", "narrow.4", "wide", "hog", "placed.2"} {
		r.wantEqual("the job of "+log, r.holderOf("exp/log/"+log+".log"), r.jobOf("run.log"))
	}
	r.wantEqual("submissions", r.read("submitted"), "\n")
	r.await("the keeper's files to go", func() bool { return len(r.keeperFiles()) == 0 })
}

func TestWhatARecipesJobCannotGiveGoesElsewhere(t *testing.T) {
	r := onOwnCluster(t)
	r.gate()
	r.script("run.sh", `set -e; cmd="kaldiq --hold 5m"
		$cmd --gpu 1 exp/log/gpu.log printenv CUDA_VISIBLE_DEVICES
		$cmd -p short exp/log/partition.log true
		$cmd -x n1 exp/log/excluded.log true
		$cmd --mem 3G exp/log/memory.log true
		$cmd JOB=1:4 exp/log/wide.JOB.log gate JOB`)
	call := r.start("--num-threads", "2", "-w", "n1", "run.log", "run.sh")
	r.awaitFiles("at.1", "at.2", "at.3", "at.4")
	r.write("open", "")
	call.want(0)
	own := r.jobOf("run.log")
	for _, log := range []string{"gpu", "partition", "excluded", "memory"} {
		if job := r.jobOf("exp/log/" + log + ".log"); job == own || job == "" {
			t.Errorf("%s ran in job %q, and the recipe in %s", log, job, own)
		}
	}
	inOwn := 0
	for task := 1; task <= 4; task++ {
		if r.jobOf(fmt.Sprintf("exp/log/wide.%d.log", task)) == own {
			inOwn++
		}
	}
	r.wantEqual("tasks of the wide call in the recipe's job", fmt.Sprint(inOwn), "2")
}

// startRecipe returns once its one call has two tasks running.
func (r *recipe) startRecipe(options ...string) *invocation {
	r.gate()
	r.script("run.sh", `exec kaldiq --hold 5m JOB=1:2 exp/log/x.JOB.log gate JOB`)
	call := r.start(append(options, "--num-threads", "2", "run.log", "run.sh")...)
	r.awaitFiles("at.1", "at.2")
	return call
}

func TestARecipeInOneJobIsSeenAndCancelledOnBothLevels(t *testing.T) {
	for name, pattern := range map[string][]string{"the recipe": nil, "its call": {"^exp"}} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t)
			r.startRecipe().signal(syscall.SIGKILL).want(-1)
			r.match("status", r.kaldiq("status").want(0).stdout.String(), `: run, 1 running`, `^exp: x, 2 running`, `!held allocation`)
			r.kaldiq(append([]string{"cancel"}, pattern...)...).want(0, anything)
			r.awaitDeath(1)
			r.awaitDeath(2)
			r.await("the job to end", func() bool { return len(r.liveJobs()) == 0 })
			r.match("list", r.kaldiq("list", "--verify", "--json").want(0, anything).stdout.String(), `"running":0`, `!"running":[1-9]|"completed":[1-9]`)
		})
	}
}

func TestARecipeInOneJobSurvivesALogout(t *testing.T) {
	r := onSharedCluster(t)
	<-r.startRecipe().signal(syscall.SIGHUP).done
	r.write("open", "")
	r.kaldiq("attach", "--dir", "q").want(0, anything)
	r.wantRuns("1 2")
	r.wantLog("run.log", 0, `!srun|keep-slots`)
}

func TestARecipeInOneJobIsContinued(t *testing.T) {
	r := onOwnCluster(t)
	call := r.startRecipe("--time", "60", "--continue", "1")
	r.runOutOfTime()
	r.awaitDeath(1)
	r.awaitDeath(2)
	r.write("open", "")
	call.want(0, anything)
	r.wantRuns("1 1 2 2")
	r.wantEqual("the job", r.holderOf("exp/log/x.2.log"), r.jobOf("run.log"))
}

func TestASharedJobIDDrawsOneNoticeForEachHolder(t *testing.T) {
	r := onSharedCluster(t).holding()
	r.write("path.sh", "# not $SLURM_JOB_ID\n")
	r.holderFor()
	r.write("path.sh", "export SCRATCH=/tmp/${SLURM_JOB_ID}\n")
	r.start("log/x.log", "true").want(0, `\Akaldiq: warning: path.sh uses \$SLURM_JOB_ID.*\n\z`)
	r.start("log/x.log", "true").want(0)
	r.start("--hold", "off", "JOB=1:2", "log/x.JOB.log", "true").want(0)
	r.start("--hold", "off", "--pack", "2", "N=1:2", "log/x.N.log", "echo", "$SLURM_JOB_ID").want(0, `the command uses \$SLURM_JOB_ID`)
}

func TestAShortageDoesNotTurnHoldOff(t *testing.T) {
	r := onSharedCluster(t).holding()
	r.script("srun", `echo 'srun: fatal: pthread_create error Resource temporarily unavailable' >&2; exit 1`)
	r.start("log/x.log", "true").want(0, `cannot start a step just now`, `!--hold is off`)
	r.shell("rm bin/srun").want(0)
	r.await("a slot to run a task", func() bool {
		r.start("log/x.log", "true").want(0, `!--hold is off`) // an srun that had already failed may still send it to sbatch
		return regexp.MustCompile("(?m)" + asStep).MatchString(r.read("log/x.log"))
	})
}

func TestASuccessfulPoolMailsOfNoCancelledJob(t *testing.T) {
	site := newRecipe(t, nil)
	site.script("mail", `echo "$*" >>$here/mail`)
	r := onOwnCluster(t, "MailProg="+site.dir+"/bin/mail")
	r.start("--pack", "auto", "--max-jobs-run", "2", "--sbatch", "--mail-type=END,FAIL", "JOB=1:12", "log/x.JOB.log", "true").want(0)
	r.await("the mail", func() bool { return site.read("mail") != "" })
	r.match("the mail", site.read("mail"), `Ended, COMPLETED`, `!Mixed|CANCELLED|Failed`)
}
