package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"kaldiq/queue/slurm/slurmtest"
)

// stubborn is a command that answers SIGTERM by exiting 0.
func (r *recipe) stubborn() string {
	r.script("stubborn", `trap 'exit 0' TERM; echo $$ >pid.$1; : >at.$1; while :; do sleep 0.1; done`)
	return "stubborn"
}

// hog is a command that holds 300 MB for a few seconds.
func (r *recipe) hog() string {
	r.script("hog", `dd if=/dev/zero bs=300M count=1 status=none | sleep 4; true`)
	return "hog"
}

// rewriteScontrol passes Slurm's real answers through a sed script, for the states that the test cluster cannot reach.
func (r *recipe) rewriteScontrol(sed string) {
	r.script("scontrol", `set -o pipefail; $real "$@" | sed -E '`+sed+`'`)
}

func TestCancelledTasksFailEvenIfTheyExitZero(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `if (($1 == 2)); then exec stubborn 2; fi; exec gate $1`)
	r.gate()
	r.stubborn()
	call := r.start("--retries", "1", "JOB=1:3", "log/x.JOB.log", "job", "JOB")
	r.awaitFiles("at.1", "at.2", "at.3")
	r.slurm("scancel", r.job()+"_1", r.job()+"_2")
	call.hear(`task 2 .*: cancelled`)
	r.write("open", "")
	call.want(1, `2 / 3 failed`, `!retrying`)
	r.wantAttempts("1:cancelled 2:cancelled 3:completed")
	r.wantLog("log/x.2.log", 1, `error: cancelled$`)
}

func TestCancelledWhilePending(t *testing.T) {
	r := onSharedCluster(t)
	r.write("log/x.3.log", "# Ended (code 0) at some time\n# Finished at some time with status 0\n")
	call := r.start("--max-jobs-run", "1", "JOB=1:4", "log/x.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1")
	r.slurm("scancel", r.job()+"_3")
	r.write("open", "")
	call.want(1, `1 / 4 failed`, `task 3 .*: cancelled .*before it started`)
	r.wantRuns("1 2 4")
	r.wantLog("log/x.3.log", 1)
}

func TestOutOfMemory(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--mem", "50M", "--num-threads", "2", "log/x.log", r.hog()).want(137, `out of memory \(limit 100M, peak \d+M\); try --mem \d00M`)
	r.wantLog("log/x.log", 137, `error: out of memory \(limit 100M`)
}

func TestSlurmContradictsAResultOfZero(t *testing.T) {
	for name, test := range map[string]struct {
		sed, message string
		status       int
	}{
		"cgroup kill":             {`s/COMPLET(ED|ING) Reason=None(.*)ExitCode=0:0/OUT_OF_MEMORY Reason=OutOfMemory\2ExitCode=0:125/`, `out of memory \(limit 500M`, 137},
		"hidden by COMPLETING":    {`s/COMPLET(ED|ING) Reason=None(.*)ExitCode=0:0/COMPLETING Reason=OutOfMemory\2ExitCode=0:125/`, `out of memory`, 137},
		"node failure from 23.02": {`s/COMPLET(ED|ING) Reason=None/NODE_FAIL Reason=NodeDown FailedNode=n7/`, `node failure on n7`, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t)
			r.rewriteScontrol(test.sed)
			r.start("log/x.log", "true").want(test.status, test.message)
			r.wantLog("log/x.log", test.status, test.message)
		})
	}
}

func TestAResultStandsIfSlurmDoesNotContradictIt(t *testing.T) {
	for name, sed := range map[string]string{
		"COMPLETING for ever": `s/JobState=COMPLETED/JobState=COMPLETING/`,
		"an unknown state":    `s/JobState=[A-Z]+/JobState=DREAMING/`,
		"garbage":             `s/.*/welcome to the cluster/`,
	} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t)
			r.rewriteScontrol(sed)
			r.start("log/x.log", "sleep", "3").want(0, `!failed`)
		})
	}
}

// All in one test, because Slurm's shortest limit is a minute.
func TestTimeLimits(t *testing.T) {
	r := onOwnCluster(t)
	r.stubborn()
	r.script("once", `if mkdir tried.$1; then exec sleep 200; fi; squeue -h -j $SLURM_JOB_ID -o 'limit %l'`)
	plain := r.start("--time", "1", "a/x.log", "stubborn", "1")
	retried := r.start("--time", "1", "--retries", "1", "b/x.log", "once", "2")

	held := newRecipe(t, r.cluster).holding()
	held.script("once", `if mkdir tried; then exec sleep 200; fi`)
	step := held.start("--time", "1", "c/x.log", "sleep", "200")
	expired := held.start("-p", "short", "log/x.log", "once")
	held.awaitFiles("tried")
	r.slurm("scontrol", "update", "JobId="+held.holderOf("log/x.log"), "EndTime=now+1")

	plain.want(124, `out of time \(time limit 00:01:00\); try --time 00:02:00`)
	r.wantLog("a/x.log", 124)
	retried.want(0, `retrying task 1 .* with --time 00:02:00: out of time`)
	r.wantLog("b/x.log", 0, `^limit 2:00$`)
	step.want(124, `Slurm job \d+\.\d+, .*out of time \(time limit 00:01:00\)`)
	expired.want(0)
	held.wantAttempts("1:requeued 1:completed")
	held.wantLog("log/x.log.1", 1, `held allocation ran out of time`)
}

func TestNodeFailureIsNamedAndAvoided(t *testing.T) {
	r := onOwnCluster(t)
	call := r.start("--sbatch", "--no-requeue", "--retries", "1", "log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	r.slurm("scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=test")
	call.hear(`retrying task 1 .* with --exclude n1: node failure on n1`)
	r.write("open", "")
	call.want(0, anything)
	r.wantLog("log/x.log", 0, `^# Running on n2`)
}

func TestPreemption(t *testing.T) {
	r := onOwnCluster(t, preemption("CANCEL")...)
	call := r.start("--sbatch", "-w n1", "log/x.log", r.stubborn(), "1")
	r.awaitFiles("at.1")
	r.start("-p", "urgent", "--num-threads", "16", "log/urgent.log", "true").want(0)
	call.want(1, `preempted on node n1`)
}

func TestPurgedRecords(t *testing.T) {
	r := onOwnCluster(t, "MinJobAge=2")
	r.script("job", `case $1 in 1) ;; 2) until [[ -e kill ]]; do sleep 0.1; done; kill -KILL $2;; 3) exec gate 3;; esac`)
	r.gate()
	call := r.start("JOB=1:3", "log/x.JOB.log", "job", "JOB", "$PPID")
	r.awaitFiles("at.3", "log/x.2.log")
	call.signal(syscall.SIGSTOP)
	r.write("kill", "")
	r.await("the purge", func() bool { return strings.Count(r.slurm("squeue", "-h", "-r", "-t", "all"), "\n") == 0 })
	call.signal(syscall.SIGCONT).hear(`task 2 .*: lost: it left no result, and Slurm has no record`)
	r.write("open", "")
	call.want(1, `1 / 3 failed`)
	r.wantAttempts("1:completed 2:lost 3:completed")
}

func TestCompletedWithoutAResult(t *testing.T) {
	r := onSharedCluster(t)
	r.script("sbatch", `printf '#!/bin/sh\n' | $real "$@"`)
	r.start("log/x.log", "true").want(1, `ended before it started, with no result`)
	r.wantLog("log/x.log", 1)
}

func TestRequeue(t *testing.T) {
	r := onSharedCluster(t)
	call := r.start("--pack", "3", "JOB=1:3", "log/x.JOB.log", "test", "JOB", "=", "1", "&&", "echo", "1", ">>runs", "||", r.gate(), "JOB")
	r.awaitFiles("at.2")
	r.slurm("scontrol", "requeue", r.job())
	r.awaitDeath(2)
	r.write("open", "")
	call.want(0)
	r.wantRuns("1 2 2 3")
	r.wantAttempts("1:completed 2:requeued 2:completed 3:completed")
	r.wantLog("log/x.2.log", 0)
	r.match("the first log", r.read("log/x.2.log.1"), `error`)
}

func TestRequeueLeavesFinishedTasksAlone(t *testing.T) {
	r := onSharedCluster(t)
	call := r.start("JOB=1:2", "log/x.JOB.log", "test", "JOB", "=", "1", "&&", "echo", "1", ">>runs", "||", r.gate(), "JOB")
	r.await("a verdict", func() bool { return len(r.attempts()) == 1 })
	r.awaitFiles("at.2", "q/*/slurm/1.done")
	call.signal(syscall.SIGSTOP) // or it would cancel the finished one before that could start
	r.slurm("scontrol", "requeue", r.job())
	r.await("the second runs", func() bool {
		return strings.Count(r.read("runs"), "2") == 2 && r.slurm("squeue", "-h", "-t", "all", "-j", r.job()+"_1", "-o", "%T") == "COMPLETED"
	})
	r.write("open", "")
	call.signal(syscall.SIGCONT).want(0)
	r.wantRuns("1 2 2")
}

func TestRequeueThenCancelKeepsTheFirstLog(t *testing.T) {
	r := onSharedCluster(t)
	call := r.start("log/x.log", "echo", "precious", ";", r.gate(), "1")
	r.awaitFiles("at.1")
	r.slurm("scontrol", "requeuehold", r.job())
	call.hear(`on hold`)
	r.slurm("scancel", r.job())
	call.want(1, `cancelled before it started`)
	r.wantLog("log/x.log.1", 1, `^precious$`, `requeued`)
}

func TestWarningSignalReachesTheCommand(t *testing.T) {
	for name, test := range map[string]struct{ signal, whom string }{
		"to the script":  {"USR1", "--batch"},
		"to everything":  {"USR1", "--full"},
		"real-time":      {"35", "--batch"},
		"also Go's own":  {"URG", "--batch"},
		"asked for TERM": {"TERM", "--batch"},
	} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t)
			// Slurm signals a job's processes one by one, so saving must outlast that.
			r.script("job", `(($1 == 1)) || exit 0; trap 'echo saved; sleep 2; exit 0' `+test.signal+`; : >at.1; while :; do sleep 0.1; done`)
			command := map[string]string{"--batch": "|cat"}[test.whom]
			call := r.start("--sbatch", "--signal=B:"+test.signal+"@120", "--time", "5", "--pack", "2", "JOB=1:2", "log/x.JOB.log", "job", "JOB", command)
			r.awaitFiles("at.1")
			r.slurm("scancel", test.whom, "--signal="+test.signal, r.job())
			call.want(124, `1 / 2 failed`, `after its warning`)
			r.wantLog("log/x.1.log", 124, `^saved$`)
			r.wantLog("log/x.2.log", 0, `!Slurm job `+r.job()+`\b`) // too little time was left for it
		})
	}
}

func TestJobsThatCannotStart(t *testing.T) {
	t.Run("partition limit", func(t *testing.T) {
		r := onSharedCluster(t)
		r.start("--stuck-after", "1s", "-p", "short", "--time", "60", "JOB=1:2", "log/x.JOB.log", "true").want(1, `2 / 2 failed`, `Slurm says PartitionTimeLimit`)
	})
	t.Run("broken dependency", func(t *testing.T) {
		r := onSharedCluster(t)
		failing := r.slurm("sbatch", "--parsable", "-o", "/dev/null", "--wrap", "false")
		r.start("--stuck-after", "1s", "--sbatch", "-d afterok:"+failing, "log/x.log", "true").want(1, `Slurm says DependencyNeverSatisfied`)
	})
	t.Run("QOS limit", func(t *testing.T) {
		r := onSharedCluster(t)
		r.rewriteScontrol(`s/Reason=BeginTime/Reason=QOSMaxWallDurationPerJobLimit/`)
		r.start("--stuck-after", "1s", "--sbatch", "--begin=now+1hour", "log/x.log", "true").want(1, `Slurm says QOSMaxWallDurationPerJobLimit`)
	})
	t.Run("held by a person", func(t *testing.T) {
		r := onSharedCluster(t)
		call := r.start("--stuck-after", "1s", "--sbatch", "--hold", "log/x.log", "true")
		call.hear(`on hold .* scontrol release`)
		time.Sleep(3 * time.Second) // past --stuck-after
		r.slurm("scontrol", "release", r.job())
		call.want(0, `\A.*\n\z`)
	})
	t.Run("a reason that may clear", func(t *testing.T) {
		r := onOwnCluster(t, "PartitionName=off Nodes=n1 State=DOWN")
		call := r.start("--stuck-after", "1s", "-p", "off", "log/x.log", "true")
		call.hear(`cannot start for now \(PartitionDown\)`)
		time.Sleep(3 * time.Second)
		r.slurm("scontrol", "update", "PartitionName=off", "State=UP")
		call.want(0, `\A.*\n\z`)
	})
}

func TestControllerGoesDownWhileWaiting(t *testing.T) {
	r := onOwnCluster(t, "MessageTimeout=2")
	call := r.start("log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	r.cluster.Stop(t, "slurmctld")
	call.hear(`cannot reach Slurm's controller`)
	r.write("open", "")
	call.want(0, `\A.*\n\z`)
	r.cluster.Resume(t, "slurmctld")
	r.slurm("scancel", r.job()) // its node may take minutes to report again
}

func TestJobNameStaysText(t *testing.T) {
	r := onSharedCluster(t)
	for _, name := range []string{"x JobState=COMPLETED ExitCode=0:0", "x JobState=FAILED; touch y"} {
		r.start("--name", name, "log/x.log", "sleep", "2", ";", "printenv", "SLURM_JOB_NAME").want(0)
		r.wantLog("log/x.log", 0, "^"+name+"$")
	}
	r.wantEqual("files", fmt.Sprint(r.glob("y")), "[]")
}

// remote makes calls see their folder as an NFS client would: with no inotify events, and with cached names and sizes.
func (r *recipe) remote() *recipe {
	r.Helper()
	slurmtest.Need(r, "bindfs", "unshare")
	r.script("remote", `exec unshare --mount --propagation private bash -ec '
		real=$(mktemp -d); mount --bind "$PWD" "$real"
		cached=attr_timeout=30,entry_timeout=30,negative_timeout=30
		bindfs -o $cached "$real" "$PWD" 2>/dev/null || bindfs -o nonempty,$cached "$real" "$PWD" # for libfuse2
		trap "cd /; umount -l $PWD $real; rmdir $real" EXIT
		cd "$PWD"; "$@"' - "$@"`)
	r.mustBePossible("mounting, which takes root and /dev/fuse", "remote", "true")
	r.cmd = append([]string{"remote"}, r.cmd...)
	return r
}

// mustBePossible skips the test if a command fails, or with CI=true fails it.
func (r *recipe) mustBePossible(what string, argv ...string) {
	r.Helper()
	probe := r.spawn(argv...)
	if <-probe.done; probe.status != 0 && os.Getenv("CI") == "true" {
		r.Fatalf("needs %s: %s", what, &probe.stderr)
	} else if probe.status != 0 {
		r.Skipf("needs %s: %s", what, &probe.stderr)
	}
}

func TestNoInotifyWatchesLeft(t *testing.T) {
	r := onSharedCluster(t)
	// The limit is that of a new user namespace, and ends with it.
	r.script("starved", `exec unshare --map-current-user --keep-caps sh -c 'echo 0 >/proc/sys/user/max_inotify_watches && exec "$@"' - "$@"`)
	r.mustBePossible("user namespaces", "starved", "true")
	r.spawn("starved", "kaldiq", "JOB=1:2", "log/x.JOB.log", "exit", "$((JOB-1))").want(1, `\Akaldiq: .*failed`, `1 / 2 failed`)
}

func TestSettleWaitsAfterTheLastTask(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil)
	call := r.start("--backend", "local", "--settle", "1h", "log/x.log", "true")
	r.await("the call to end", func() bool { return len(r.attempts()) == 1 && len(r.glob("q/*.work")) == 0 })
	time.Sleep(200 * time.Millisecond)
	call.signal(syscall.SIGTERM).want(143)
}

func TestOverACachingFileSystem(t *testing.T) {
	r := onOwnCluster(t).remote()
	r.start("JOB=1:4", "log/x.JOB.log", "sleep", "JOB", ";", "echo", "last words", ";", "exit", "$((JOB==3))").want(1, `1 / 4 failed`, `^    last words$`)
	r.wantAttempts("1:completed 2:completed 3:exit 4:completed")
	r.shell(`remote bash -c 'for i in 1 2; do kaldiq --pick failed log/once.log echo 1 \>\>runs; done'`).want(0)
	r.wantRuns("1")
	r.shell(`remote bash -c 'cat log/once.log; kaldiq --task-timeout 1s log/once.log seq 5000 \; sleep 60'`).want(124, `^    5000$`)
	r.wantLog("log/once.log", 124, `^5000$`)
	r.shell(`seq 3 | remote kaldiq map -- echo`).want(0).wantOutput("1\n2\n3\n")
	r.holding().start("held/x.log", "true").want(0)
	r.wantLog("held/x.log", 0, `Slurm job \d+\.0$`)
}

func TestLogFolderSharedWithAnotherUser(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil).with("--backend", "local")
	if os.Getuid() == 0 { // who may write anywhere
		slurmtest.Need(t, "setpriv")
		r.shell("chmod 755 .. " + filepath.Dir(binDir) + "; chmod 777 .").want(0)
		r.cmd = append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, r.cmd...)
	}
	r.shell(`mkdir -m 555 q && mkdir -m 0 no-config && $cmd x.log true`).want(0)
	r.match("list", r.spawn("kaldiq", "list", "--json").want(0, anything).stdout.String(), `"completed":1`)
	r.start("q/x.log", "true").want(125, `cannot write the log q/x.log: permission denied`)
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil).with("--backend", "local")
	if err := os.Mkdir(r.dir+"/log", 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("/dev/full", r.dir+"/log/x.log"); err != nil {
		t.Fatal(err)
	}
	r.start("log/x.log", "true").want(1, `cannot write its log .*is the disk full`)

	// A file size limit fails writes as a quota does.
	r.shell(`trap '' XFSZ; ulimit -f 0; exec $cmd other/x.log touch ran`).want(125, `cannot keep this call's journal in .*other/q`)
	r.wantEqual("files", fmt.Sprint(r.glob("ran"), r.glob("other/q/*")), "[] []")
	r.shell(`trap '' XFSZ; ulimit -f 16; exec $cmd JOB=1:150 other/x.JOB.log true`).want(0, `cannot write the journal.*reports may lack this call`)
}

// Not in parallel, because it takes all that the machine has.
func TestTwoHundredClients(t *testing.T) {
	r := newRecipe(t, slurmtest.Start(t))
	r.shell(`for i in $(seq 200); do { $cmd log/$i.log exit $((i % 4)) 2>/dev/null; echo $(($? - i % 4)); } & done | sort | uniq -c | xargs`).
		want(0).wantOutput("200 0\n")
}
