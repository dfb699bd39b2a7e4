package main

import (
	"strings"
	"testing"
)

func init() {
	conformance["one task is cancelled and run again, beside the others"] = func(r *recipe) {
		r.script("job", `[[ -e again ]] && echo $1 >>runs || exec `+r.gate()+` $1`)
		call := r.start("--retries", "2", "--fail-fast", "true", "--max-jobs-run", "2", "JOB=1:3", "log/x.JOB.log", "job", "JOB")
		r.awaitFiles("at.1", "at.2")
		r.kaldiq("cancel", "--task", "3,2").want(0).wantOutput(".: cancelled task 2-3\n")
		r.awaitDeath(2)
		r.wantLog("log/x.2.log", 1, `cancelled by kaldiq cancel --task`)
		r.kaldiq("cancel", "--task", "2").want(0, `nothing to cancel`)
		r.write("again", "")
		r.kaldiq("rerun").want(125, `still running; --task`)
		r.kaldiq("rerun", "--task", "1-2").want(0, `will run task 2 of`)
		r.write("open", "")
		call.want(1, `2 / 3 failed`)
		r.wantRuns("1 2 2")
		r.match("list", r.kaldiq("list", "--json").want(0).stdout.String(), `"completed":2,"failed":0,"killed":0,"interrupted":1`)
	}
}

func TestTasksOfADetachedCallAreCancelledAlone(t *testing.T) {
	for _, layout := range []string{"--pack 1", "--pack 4", "--pack auto"} {
		t.Run(layout, func(t *testing.T) {
			r := onSharedCluster(t).with(strings.Fields(layout)...)
			r.script("job", `[[ -e again ]] && echo $1 >>runs || exec `+r.gate()+` $1`)
			call := r.start("--retries", "1", "--max-jobs-run", "1", "JOB=1:4", "log/x.JOB.log", "job", "JOB")
			r.awaitFiles("at.1")
			call.hangUp()
			r.kaldiq("cancel", "--task", "1,2,4").want(0).wantOutput(".: cancelled task 1-2,4\n")
			r.awaitDeath(1)
			r.awaitFiles("at.3")
			r.write("again", "")
			r.kaldiq("rerun", "--task", "2").want(0, `\A.*will run task 2 of.*\n.*\n\z`)
			r.write("open", "")
			r.kaldiq("attach").want(1, `3 / 4 failed`, `!retrying`)
			r.wantRuns("1 2 3")
			r.wantAttempts("1:cancelled 2:cancelled 2:completed 3:completed 4:cancelled")
			r.wantLog("log/x.2.log", 0)
		})
	}
}

func TestCancellingAWaitingTaskRemovesItsJob(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--sbatch", "--begin=now+1hour", "JOB=1:2", "log/x.JOB.log", "true").hangUp()
	r.kaldiq("cancel", "--task", "2").want(0)
	r.wantEqual("the jobs", r.slurm("squeue", "-h", "-r", "-j", r.job(), "-o", "%K"), "1")
	r.kaldiq("cancel", "--task", "x").want(125, `--task`)
	r.shell(`cd q/*.work; touch runner.sh; kaldiq cancel --task 1 --dir ../..; status=$?; rm runner.sh; exit $status`).want(125, `an older kaldiq.*scancel`)
	r.kaldiq("cancel", "--task", "1").want(0)
	r.kaldiq("status").want(0, `every call has ended`)
}
