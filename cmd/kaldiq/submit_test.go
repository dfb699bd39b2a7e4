package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"
)

const timedOut = `echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1`

func TestSubmissionThatTimesOutRunsOnce(t *testing.T) {
	const first = `mkdir "$here/tried" 2>/dev/null || exec $real "$@"; `
	for name, sbatch := range map[string]string{
		"accepted":                  first + `$real "$@" >/dev/null; ` + timedOut,
		"not accepted":              first + timedOut,
		"accepted later":            first + `cat >script; (sleep 2; $real "$@" <script) >/dev/null 2>&1 & ` + timedOut,
		"accepted without a trace":  first + `$real "$@" --comment=rewritten >/dev/null; until [[ -e runs ]]; do sleep 0.1; done; ` + timedOut,
		"accepted, with no id":      first + `$real "$@" >/dev/null`,
		"accepted, and then killed": first + `$real "$@" >/dev/null; kill -KILL $$`,
		"submitted twice":           `cat >script; $real "$@" <script >/dev/null; $real "$@" <script`,
	} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t)
			r.script("sbatch", sbatch)
			call := r.start("JOB=1:3", "log/x.JOB.log", "echo", "JOB", ">>runs", ";", "sleep", "4")
			call.want(0, `!failed`)
			r.await("duplicates to end", func() bool { return len(r.liveJobs()) == 0 })
			r.wantRuns("1 2 3")
		})
	}
}

func TestControllerIsDownAtSubmit(t *testing.T) {
	r := onOwnCluster(t, "MessageTimeout=2")
	r.cluster.Stop(t, "slurmctld")
	patient := r.start("log/x.log", "echo", "1", ">>runs")
	r.start("--submit-patience", "1s", "log/y.log", "echo", "2", ">>runs").want(125, `could not submit in 1s: Unable to contact slurm controller`)
	patient.hear(`cannot submit just now .* trying again for up to 15m`)
	r.cluster.Resume(t, "slurmctld")
	patient.want(0, `!(?s)cannot submit.*cannot submit`)
	r.wantRuns("1")
}

func TestRefusals(t *testing.T) {
	r := onSharedCluster(t)
	r.start("-p", "nosuch", "log/x.log", "true").want(125, `\Akaldiq: sbatch refused the job: .*Invalid partition.*sinfo -s.*\n\z`)
	r.start("--mem", "900G", "log/x.log", "true").want(125, `Memory specification can not be satisfied.*ask for less`)
	r.spawn("slurm.pl", "--sbatch", "--no-such-flag", "log/x.log", "true").want(1, `^slurm.pl: sbatch refused .*no-such-flag`)
	r.script("sbatch", `echo 'sbatch: error: Batch job submission failed: Invalid qos specification' >&2; exit 1`)
	r.start("-q", "all.q", "-l", "ram_free=1G", "log/x.log", "true").want(125, `Slurm reads -q all.q as a QOS.*-p all.q`, `warning: ignoring -l ram_free=1G`)
	r.wantEqual("files", fmt.Sprint(r.glob("q/*"), r.glob("log/*")), "[] []")
}

func TestSlurmWithoutAConfigMeansLocal(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil)
	r.script("scontrol", "exit 1")
	r.script("sbatch", `printf 'sbatch: %s\n' 'error: fetch_config: DNS SRV lookup failed' 'fatal: Could not establish a configuration source' >&2; exit 1`)
	for _, hold := range []string{"off", "5s"} {
		r.start("--hold", hold, "log/x.log", "echo", "1", ">>runs").want(0, `\Akaldiq: sbatch finds no cluster here, so tasks run on this machine.*\n\z`)
	}
	r.wantRuns("1 1")
	r.match("explain", r.start("explain", "log/x.log", "true").want(0, anything).stdout.String(), `^backend +local$`)
	r.start("--sbatch", "-p a", "log/x.log", "true").want(125, `--sbatch asks for Slurm`)
	r.spawn("slurm.pl", "log/x.log", "true").want(1, `Could not establish`)
}

func TestSiteWrapperAndOtherCluster(t *testing.T) {
	r := onSharedCluster(t)
	r.write("conf/slurm.conf", "command site-submit --export=PATH\n")
	r.script("site-submit", `echo 'Welcome, 2 jobs ahead'; echo 'sbatch: error: your quota is nearly used' >&2; echo "$(sbatch "$@");far"; echo bye`)
	// Only the other cluster knows the job.
	for _, program := range []string{"scontrol", "scancel"} {
		r.script(program, `[[ "$1 $2" == '-M far' ]] || { echo 'Invalid job id specified' >&2; exit 1; }; exec $real "${@:3}"`)
	}
	r.start("log/x.log", "sleep", "7").want(0)
	call := r.start("log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	call.signal(syscall.SIGTERM).want(143, anything)
	r.awaitDeath(1)
}

func TestWrapperThatPrintsOtherNumbers(t *testing.T) {
	r := onSharedCluster(t)
	r.script("sbatch", `echo 2026; $real "$@"; echo Core-hours left:; echo 420000`)
	r.start("log/x.log", "true").want(0)
}

func TestCancelLeavesTheOriginalOfACopy(t *testing.T) {
	r := onSharedCluster(t)
	call := r.start("exp/a/log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	r.shell("cp -a exp/a exp/copy && kaldiq cancel ./exp/copy/").want(0, `nothing to cancel`)
	r.start("exp/copy/log/x.log", "true").want(0)
	r.write("open", "")
	call.want(0)
}

func TestHostileEnvironment(t *testing.T) {
	r := onSharedCluster(t)
	r.env = append(r.env, "SBATCH_WAIT=1", "SBATCH_ARRAY_INX=1-3", "SBATCH_OUTPUT=stray", "SBATCH_ERROR=stray", "SQUEUE_STATES=F", "SCANCEL_PARTITION=gpu",
		"SLURM_JOB_ID=999999", "SLURM_ARRAY_TASK_ID=77", "SLURM_RESTART_COUNT=3", "SLURM_CPUS_PER_TASK=9", "SLURM_MEM_PER_NODE=7", "SLURM_GET_USER_ENV=1")
	call := r.start("log/x.log", "env", ">env", ";", r.gate(), "1")
	r.awaitFiles("at.1")
	call.signal(syscall.SIGTERM).want(143, anything)
	r.awaitDeath(1)
	r.wantRuns("1")
	r.match("the task's environment", r.read("env"), `^SLURM_JOB_ID=`+r.job()+`$`, `!^SLURM_(ARRAY_TASK_ID|RESTART_COUNT|CPUS_PER_TASK|MEM_PER_NODE|GET_USER_ENV)=`)
	r.wantEqual("files", fmt.Sprint(r.glob("stray")), "[]")
}

func TestCallFromInsideATask(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--mem", "100M", "X=2", "log/outer.X.log", "kaldiq", "--sbatch", "--mem=50M", "log/inner.log", "printenv", "SLURM_MEM_PER_NODE", "SLURM_ARRAY_TASK_ID", "||", "true").want(0, anything)
	r.match("log", r.read("log/inner.log"), `^50\n# kaldiq error`)
}

func TestCommandWithItsOwnSrun(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--num_nodes", "2", "--hold", "5s", "log/x.log", "srun", "--export=ALL", "printenv", "SLURMD_NODENAME").want(0)
	r.wantLog("log/x.log", 0, `^n1$`, `^n2$`)
}

func TestSignalInMidSubmit(t *testing.T) {
	for name, sbatch := range map[string]string{
		"sbatch answers":       `$real "$@" >id; : >submitted; sleep 0.3; cat id`,
		"sbatch never answers": `$real "$@" >id; : >submitted; sleep 100`,
	} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t)
			bystander := r.slurm("sbatch", "--parsable", "--hold", "-J", "x", "--wrap", "true")
			r.script("sbatch", sbatch)
			call := r.start("--sbatch", "--begin=now+1hour", "JOB=1:2", "log/x.JOB.log", "true")
			r.awaitFiles("submitted")
			call.signal(syscall.SIGINT).want(130, `interrupted by SIGINT`)
			r.wantEqual("live jobs", fmt.Sprint(r.liveJobs()), "[]")
			r.wantEqual("the other job", r.slurm("squeue", "-h", "-j", bystander, "-o", "%T"), "PENDING")
			r.slurm("scancel", bystander)
		})
	}
}

func TestSecondSignalExitsAtOnce(t *testing.T) {
	r := onSharedCluster(t)
	r.script("scancel", `: >cancelling; sleep 5`)
	call := r.start("--exit-status", "kaldi", "log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	call.signal(syscall.SIGINT)
	r.awaitFiles("cancelling")
	time.Sleep(2 * echoWindow)
	call.signal(syscall.SIGINT).want(2, `interrupted again; .* kaldiq cancel`)
	r.script("scancel", `exec $real "$@"`)
	r.spawn("kaldiq", "cancel").want(0).wantOutput(".: cancelled job " + r.job() + "\n")
	r.wantLog("log/x.log", 1, `stopped: its client died`)
}

func TestNohup(t *testing.T) {
	r := onSharedCluster(t)
	call := r.spawn("nohup", "kaldiq", "log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	call.signal(syscall.SIGHUP)
	time.Sleep(time.Second)
	r.write("open", "")
	call.want(0)
}

func TestListVerifySettlesADeadClient(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `(($1 == 3)) && exec gate 3; until [[ -e go ]]; do sleep 0.1; done; exit $(($1 - 1))`)
	r.gate()
	client := r.start("JOB=1:3", "log/x.JOB.log", "job", "JOB")
	r.awaitFiles("at.3")
	client.signal(syscall.SIGKILL).want(-1)
	r.write("go", "")
	list := func(flags ...string) *invocation { return r.start(append([]string{"list", "--json"}, flags...)...) }
	list().want(0, `may be stale`)
	r.await("two verdicts", func() bool {
		return strings.Contains(list("--verify").want(0).stdout.String(), `"pending":0,"running":1,"completed":1,"failed":1,`)
	})
	r.write("open", "")
	// The list may count a result that came after it had settled the others.
	r.await("the call to be settled", func() bool {
		counts := list("--verify").want(0).stdout.String()
		return strings.Contains(counts, `"running":0,"completed":2,"failed":1,`) && len(r.glob("q/*.work")) == 0
	})
	r.wantAttempts("1:completed 2:exit 3:completed")
}
