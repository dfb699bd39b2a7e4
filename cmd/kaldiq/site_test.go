package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"kaldiq/queue/slurm/slurmtest"
)

// These tests are on clusters that are set up as real sites are.

// asOrdinaryUser makes kaldiq run as Debian's user "games". Whoever runs a cluster is exempt from its limits.
func (r *recipe) asOrdinaryUser() *recipe {
	r.Helper()
	slurmtest.Need(r, "setpriv")
	const become = "setpriv --reuid=games --regid=games --clear-groups"
	r.mustBePossible("root, to become another user", append(strings.Fields(become), "true")...)
	r.spawn("chmod", "go+rx", filepath.Dir(r.dir), filepath.Dir(r.cluster.Conf)).want(0)
	r.spawn("chown", "games:", r.dir).want(0)
	r.env = append(r.env, "USER=games", "HOME="+r.dir)
	r.script("kaldiq", fmt.Sprintf(`((UID)) || exec %s "$0" "$@"; exec %s/kaldiq "$@"`, become, binDir))
	return r
}

// onSite runs tests side by side on one cluster, each as an ordinary user.
func onSite(t *testing.T, tests map[string]func(*recipe), settings ...string) {
	t.Helper()
	t.Parallel()
	cluster := slurmtest.Start(t, settings...)
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRecipe(t, cluster).asOrdinaryUser())
		})
	}
}

var accountsLock sync.Mutex

// administer makes one change at a time. Of two that come together, slurmdbd may lose one.
func (r *recipe) administer(args ...string) {
	r.Helper()
	accountsLock.Lock()
	defer accountsLock.Unlock()
	r.slurm("sacctmgr", append([]string{"-i"}, args...)...)
}

// underQOS makes calls use a new QOS with these limits.
func (r *recipe) underQOS(name string, limits ...string) *recipe {
	r.Helper()
	r.administer(append([]string{"add", "qos", name}, limits...)...)
	r.administer("add", "account", name, "qos="+name)
	r.administer("add", "user", "games", "account="+name)
	r.awaitAccount(name)
	return r.with("--sbatch", "--account="+name, "--sbatch", "--qos="+name)
}

func (r *recipe) awaitAccount(name string) {
	r.Helper()
	r.await("the controller to learn of "+name, func() bool {
		return strings.Contains(r.slurm("scontrol", "-o", "show", "assoc_mgr", "flags=assoc", "users=games"), " Account="+name+" UserName=games")
	})
}

// occupy has root's own job take some of the cluster, until it is cancelled.
func (r *recipe) occupy(flags ...string) (cancel func()) {
	r.Helper()
	job := r.slurm("sbatch", append([]string{"--parsable", "-o", "/dev/null", "--wrap", "sleep 1000"}, flags...)...)
	cancel = func() { _, _ = r.cluster.Output("scancel", job) }
	r.Cleanup(cancel)
	return cancel
}

const asStep = `Slurm job \d+\.\d+$`

// untilHeld repeats a call until a slot has written this log. On a busy cluster, sbatch may be quicker at first.
func (r *recipe) untilHeld(log string, args ...string) {
	r.Helper()
	r.await("a slot to write "+log, func() bool {
		r.start(args...).want(0)
		return regexp.MustCompile("(?m)" + asStep).MatchString(r.read(log))
	})
}

func (r *recipe) wantAHolderOfHalfAnHour() {
	r.Helper()
	// Until the holder runs, a call may use sbatch.
	r.await("a call to use the holder", func() bool {
		r.start("--time", "10", "log/x.log", "true").want(0)
		return !strings.Contains(r.read("log/x.log"), "Slurm job "+r.lastBatchJob()+"\n")
	})
	r.wantEqual("its limit", r.slurm("squeue", "-h", "-j", r.holderOf("log/x.log"), "-o", "%l"), "30:00")
}

func (r *recipe) lastBatchJob() (job string) {
	for _, queued := range r.submissions() {
		job = queued.Job
	}
	return job
}

const minutePartition = "PartitionName=minute Nodes=n1 MaxTime=1"

func retryAtThePartitionsLimit(r *recipe) {
	r.script("once", `if mkdir tried; then exec sleep 200; fi; squeue -h -j $SLURM_JOB_ID -o 'limit %l'`)
	call := r.start("--sbatch", "--account=lab", "-p", "minute", "--time", "1", "--retries", "3", "log/x.log", "once")
	r.awaitFiles("tried")
	r.slurm("scontrol", "update", "JobId="+r.job(), "EndTime=now+1")
	call.want(0, `retrying task 1 .*out of time`)
	r.wantLog("log/x.log", 0, `^limit 1:00$`)
}

func TestSiteWithAccounting(t *testing.T) {
	slurmtest.Need(t, "slurmdbd", "mariadbd")
	onSite(t, map[string]func(*recipe){
		"a holder fits a MaxWall that would keep it waiting": func(r *recipe) {
			r.underQOS("waits", "MaxWall=30").holding().wantAHolderOfHalfAnHour()
		},
		"a holder fits a MaxWall that would refuse it": func(r *recipe) {
			r.underQOS("denies", "MaxWall=30", "Flags=DenyOnLimit").holding().wantAHolderOfHalfAnHour()
		},
		"a job over MaxWall is given up": func(r *recipe) {
			r.underQOS("brief", "MaxWall=30").start("--stuck-after", "1s", "--time", "60", "log/x.log", "true").want(1, `Slurm says QOSMaxWallDurationPerJobLimit`)
		},
		"an account that takes no jobs is named at once": func(r *recipe) {
			r.administer("add", "account", "shut")
			r.administer("add", "user", "games", "account=shut", "MaxSubmitJobs=0")
			r.administer("modify", "user", "games", "set", "DefaultAccount=shut") // the other tests name theirs
			r.await("the new default", func() bool {
				return strings.Contains(r.slurm("scontrol", "show", "assoc_mgr", "flags=users", "users=games"), "DefAccount=shut")
			})
			for _, hold := range []string{"off", "5s"} {
				r.start("--hold", hold, "JOB=1:3", "log/x.JOB.log", "true").want(125, `sbatch refused .*the account "shut" may have no jobs.*--account=NAME`, `!no room`)
			}
			r.start("--sbatch", "--account=lab", "log/x.log", "true").want(0)
		},
		"so is a QOS": func(r *recipe) {
			r.underQOS("closed", "MaxSubmitJobsPerUser=0").start("log/x.log", "true").want(125, `\Akaldiq: sbatch refused .*the QOS "closed" .*\n\z`)
		},
		"an array goes through a quota in waves": func(r *recipe) {
			r.underQOS("four", "MaxSubmitJobsPerUser=4")
			r.start("JOB=1:14", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0, `\Akaldiq: .*QOSMaxSubmitJobPerUserLimit.* in waves.*\n\z`)
			r.wantRuns(upTo(14))
		},
		"a quota that another call fills is waited for": func(r *recipe) {
			first := r.underQOS("one", "MaxSubmitJobsPerUser=1").start("a/x.log", r.gate(), "1")
			r.awaitFiles("at.1")
			r.start("--submit-patience", "2s", "b/x.log", "true").want(125, `could not submit in 2s`)
			second := r.start("c/x.log", "true")
			second.hear(`no room`)
			r.write("open", "")
			first.want(0)
			second.want(0, anything)
		},
		"a pool fits a quota and a MaxWall": func(r *recipe) {
			r.underQOS("tight", "MaxSubmitJobsPerUser=3", "MaxWall=4")
			r.start("--pack", "auto", "--time", "2", "JOB=1:40", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0, `!cannot start`)
			r.wantRuns(upTo(40))
		},
		"a retry asks for no more time than the partition allows": retryAtThePartitionsLimit,
	}, "AccountingStorageEnforce=limits,qos", minutePartition)
}

// saver is a command that needs 5 s to save on SIGTERM, which is more than kaldiq's own grace.
func (r *recipe) saver() string {
	r.script("saver", `trap 'sleep 5; echo saved; exit 0' TERM; : >at.1; while :; do sleep 0.1; done`)
	return "saver"
}

func TestSiteWithStrictSettings(t *testing.T) {
	onSite(t, map[string]func(*recipe){
		"a task has all of KillWait": func(r *recipe) {
			call := r.start("log/x.log", r.saver())
			r.awaitFiles("at.1")
			r.slurm("scancel", r.job())
			call.want(1, `cancelled`)
			r.wantLog("log/x.log", 1, `^saved$`)
		},
		"so has a held task": func(r *recipe) {
			call := r.holding().start("log/x.log", r.saver())
			r.awaitFiles("at.1")
			r.slurm("scancel", r.holderOf("log/x.log"))
			call.want(1, `cancelled`)
			r.wantLog("log/x.log", 1, `^saved$`)
		},
		"hold works with private data": func(r *recipe) {
			r.holding().untilHeld("log/x.4.log", "JOB=1:4", "log/x.JOB.log", "true")
			r.untilHeld("log/gpu.log", "--hold-gpus", "2", "--gpu", "1", "--mem", "1G", "log/gpu.log", "printenv", "CUDA_VISIBLE_DEVICES")
			r.wantLog("log/gpu.log", 0, `^\d$`)
		},
		"init and check work with private data": func(r *recipe) {
			r.spawn("kaldiq", "init").want(0, anything)
			r.match("the rules", r.read("conf/slurm.conf"), `^command sbatch`)
			r.spawn("kaldiq", "check").want(0, anything)
		},
		"a task fits a small max_script_size": func(r *recipe) {
			r.start("log/x.log", "echo", strings.Repeat("long ", 4000), ">out").want(0)
			r.wantEqual("the output's length", fmt.Sprint(len(r.read("out"))), "20001")
		},
		"a retry asks for no more time than a hidden partition allows": retryAtThePartitionsLimit,
	}, "KillWait=30", "PrivateData=accounts,jobs,nodes,partitions,reservations,usage,users", "SchedulerParameters=max_script_size=8192",
		minutePartition)
}

func TestSiteWithSubmitPlugins(t *testing.T) {
	r := onOwnCluster(t, "JobSubmitPlugins=require_timelimit,throttle", "SchedulerParameters=jobs_per_user_per_hour=1").asOrdinaryUser()
	r.start("log/x.log", "true").want(125, `\Akaldiq: sbatch refused the job: .*add --time .*\n\z`)
	r.start("--time", "5", "log/x.log", "true").want(0)
	call := r.start("--time", "5", "JOB=1:2", "log/y.JOB.log", "echo", "JOB", ">>runs")
	call.hear(`cannot submit just now \(Reached jobs per hour limit`)
	// The plugin forgets its count, as it would within the hour.
	r.cluster.Stop(t, "slurmctld")
	r.cluster.Resume(t, "slurmctld")
	call.want(0, anything)
	r.wantRuns("1 2")
}

func TestSiteWithPreemption(t *testing.T) {
	// Each part has a cluster, since it needs a whole node.
	preempting := func(t *testing.T, mode string, grace int) *recipe {
		r := onOwnCluster(t, preemption(mode, fmt.Sprintf("PartitionName=low Nodes=n1,n2 GraceTime=%d", grace))...).asOrdinaryUser()
		r.slurm("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test")
		return r.with("-p", "low")
	}
	t.Run("a task that finishes within GraceTime has succeeded", func(t *testing.T) {
		r := preempting(t, "CANCEL", 600)
		call := r.start("log/x.log", r.gate(), "1")
		r.awaitFiles("at.1")
		r.occupy("-p", "urgent", "--exclusive")
		r.await("the job to be picked", func() bool { return strings.Contains(r.slurm("scontrol", "show", "job", r.job()), "PreemptTime=2") })
		r.write("open", "")
		call.want(0)
		r.wantAttempts("1:completed")
	})
	t.Run("a held task is preempted", func(t *testing.T) {
		r := preempting(t, "CANCEL", 600).holding()
		call := r.start("log/x.log", r.stubborn(), "1")
		r.awaitFiles("at.1")
		r.occupy("-p", "urgent", "--exclusive")
		call.want(1, `preempted on node n1`)
		r.wantAttempts("1:preempted")
	})
	t.Run("and runs again where a batch job would", func(t *testing.T) {
		r := preempting(t, "REQUEUE", 0).holding()
		call := r.start("log/x.log", r.gate(), "1")
		r.awaitFiles("at.1")
		r.occupy("-p", "urgent", "--exclusive")
		r.awaitDeath(1)
		r.write("open", "")
		r.slurm("scontrol", "update", "NodeName=n2", "State=RESUME")
		call.want(0, anything)
		r.wantAttempts("1:requeued 1:completed")
	})
}

func TestSiteThatIsBusy(t *testing.T) {
	r := onOwnCluster(t, "PartitionName=narrow Nodes=n1,n2 MaxNodes=1").asOrdinaryUser().with("--stuck-after", "1s")
	free := r.occupy("-w", "n1", "--exclusive")
	r.slurm("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test")
	waiting := []*invocation{
		r.start("-p", "short,shared", "--time", "60", "a/x.log", "true"),
		r.start("-p", "shared,short", "--time", "60", "b/x.log", "true"),
		r.start("--num-nodes", "2", "c/x.log", "true"),
		r.start("-p", "narrow,shared", "--num-nodes", "2", "f/x.log", "true"),
	}
	r.start("-p", "narrow", "--num-nodes", "2", "d/x.log", "true").want(1, `never could: Slurm says Partition(NodeLimit|Config)`)
	r.start("-p", "short", "--time", "60", "e/x.log", "true").want(1, `never could: Slurm says PartitionTimeLimit`)
	time.Sleep(2 * time.Second) // for the others to give up, if they were to
	free()
	r.slurm("scontrol", "update", "NodeName=n2", "State=RESUME")
	for _, call := range waiting {
		call.want(0, `!giving up`)
	}
}
