package main

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// These are the tests of --pack auto.

// jobsUsed counts the jobs in which the tasks ran.
func (r *recipe) jobsUsed() int {
	jobs := map[string]bool{}
	for _, log := range r.glob("log/*.log") {
		jobs[regexp.MustCompile(`Slurm job \S+`).FindString(r.read(strings.TrimPrefix(log, r.dir)))] = true
	}
	return len(jobs)
}

func TestPoolRunsShortTasksInFewJobs(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--pack", "auto", "--max-jobs-run", "3", "JOB=1:60", "log/x.JOB.log", "echo", "JOB", ">>runs", ";", "test", "JOB", "!=", "7").want(1, `1 / 60 failed`, `task 7 `)
	r.wantRuns(upTo(60))
	r.wantLog("log/x.60.log", 0)
	if n := r.jobsUsed(); n > 4 {
		t.Errorf("%d jobs ran tasks", n)
	}
	r.wantEqual("work folders", fmt.Sprint(r.glob("q/*.work")), "[]")
}

func TestPoolSlowTaskHoldsUpNoOther(t *testing.T) {
	r := onSharedCluster(t)
	r.gate()
	r.script("job", `(($1 > 1)) || exec gate 1; echo $1 >>runs`)
	call := r.start("--pack", "auto", "--max-jobs-run", "2", "JOB=1:20", "log/x.JOB.log", "job", "JOB")
	r.await("all the others", func() bool { return len(r.attempts()) == 19 })
	r.await("the jobs that wait to be cancelled", func() bool { return r.slurm("squeue", "-h", "-j", r.job(), "-t", "PD") == "" })
	r.write("open", "")
	call.want(0)
	r.wantRuns(upTo(20))
}

func TestPoolWidensForLongTasks(t *testing.T) {
	for name, settings := range map[string][]string{"in one array": nil, "past the array limit": {"MaxArraySize=11"}} {
		t.Run(name, func(t *testing.T) {
			r := onOwnCluster(t, settings...)
			call := r.start("--pack", "auto", "--max-jobs-run", "18", "JOB=1:24", "log/x.JOB.log", r.gate(), "JOB")
			r.await("18 at once", func() bool { return len(r.glob("at.*")) >= 18 })
			r.wantEqual("running", fmt.Sprint(len(strings.Fields(r.slurm("squeue", "-h", "-t", "R", "-o", "%i")))), "18")
			r.write("open", "")
			call.want(0)
			r.wantRuns(upTo(24))
		})
	}
}

func TestPoolNeedsNoClient(t *testing.T) {
	r := onSharedCluster(t)
	client := r.start("--pack", "auto", "--max-jobs-run", "2", "JOB=1:30", "log/x.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1", "at.2")
	client.signal(syscall.SIGKILL).want(-1)
	r.write("open", "")
	r.await("the jobs to end", func() bool { return len(r.liveJobs()) == 0 })
	r.wantRuns(upTo(30))
	r.match("the last job", r.slurm("squeue", "-h", "-r", "-t", "all", "-j", r.job(), "-o", "%K %T"), `!^30 COMPLETED`)
	r.match("list", r.spawn("kaldiq", "list", "--verify", "--json").want(0).stdout.String(), `"completed":30,`)
}

func TestPoolJobThatDiesCostsOneTask(t *testing.T) {
	r := onSharedCluster(t)
	r.hog()
	r.script("job", `echo $1 >>runs; case $1 in 3) scancel --signal=KILL --batch $SLURM_JOB_ID; sleep 100;; 6) exec hog;; esac`)
	call := r.start("--pack", "auto", "--max-jobs-run", "1", "--mem", "100M", "JOB=1:8", "log/x.JOB.log", "job", "JOB")
	r.await("the call to end", func() bool { return !call.running() })
	r.match("stderr", call.stderr.String(), `2 / 8 failed`, `task 3 `, `task 6 .*out of memory`)
	r.wantRuns(upTo(8))
}

func TestPoolRetriesAndIsCancelled(t *testing.T) {
	r := onSharedCluster(t).with("--pack", "auto", "--max-jobs-run", "2")
	r.script("job", `echo $1 >>runs; (($1 % 4)) || ! mkdir tried.$1`)
	r.start("--retries", "1", "JOB=1:9", "log/x.JOB.log", "job", "JOB").want(0, `\A(kaldiq: retrying task [48] .*\n){2}\z`)
	r.wantRuns("1 2 3 4 4 5 6 7 8 8 9")

	r.shell("rm runs").want(0)
	call := r.start("JOB=1:9", "log/y.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1", "at.2")
	call.signal(syscall.SIGINT).want(130, `9 / 9 stopped`)
	r.wantRuns("1 2")
}

func TestPoolThatIsCancelledGetsNoMoreJobs(t *testing.T) {
	r := onOwnCluster(t)
	// A task that is slow to die keeps its job in sight, after those that waited have gone.
	r.script("job", `trap 'sleep 3; exit 1' TERM; : >at.$1; sleep 600 & wait`)
	call := r.start("--pack", "auto", "JOB=1:60", "log/x.JOB.log", "job", "JOB")
	r.awaitFiles("at.8")
	r.slurm("scancel", r.job())
	r.await("the call to end", func() bool { return !call.running() })
	call.want(1, `60 / 60 failed`)
}

func TestPoolStartsNoTaskWithoutItsWholeTime(t *testing.T) {
	// The partition allows 5 minutes, and so no job has time for a second task.
	r := onSharedCluster(t)
	r.start("--pack", "auto", "--max-jobs-run", "2", "-p", "short", "--time", "5", "JOB=1:4", "log/x.JOB.log", "sleep", "1").want(0)
	r.wantEqual("jobs", fmt.Sprint(r.jobsUsed()), "4")
}
