package main

import (
	"strings"
	"testing"
)

func TestTasksAndLogsNeedNoClient(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `echo "begun $1"; `+r.gate()+` $1; echo "ended $1"; [[ $1 == 1 ]] || { echo broken >&2; exit 3; }`)
	sweep := r.start("map", "--dir", ".", "-j", "1", "--over", "n=1,2", "--", "job")
	r.awaitFiles("at.1")
	sweep.hangUp()
	job := r.job()
	r.await("the task's stdout", func() bool { return r.read("map.data/out/1") != "" })
	r.match("tasks", r.kaldiq("tasks").want(0, anything).stdout.String(),
		`^ +1  n=1 +running +\S+  `+job+`_1  n\d +begun 1$`, `^ +2  n=2 +pending +`+job+`_2$`)
	follower := r.kaldiq("logs", "--follow", "--task", "2")
	r.write("open", "")
	r.match("logs", follower.want(0).stdout.String(), `\Abegun 2\n`, `^ended 2$`, `^broken$`, `!1|#`)
	r.awaitNoJobs()
	r.match("tasks", r.kaldiq("tasks").want(0).stdout.String(), `^ +1  n=1 +completed .* ended 1$`, `^ +2  n=2 +exit status 3 .*`+job+`_2 .* broken$`)
	r.match("list", r.kaldiq("list", "--json").want(0).stdout.String(), `"completed":1,"failed":1`)
	r.kaldiq("clean", "--older", "0").want(0, `left 1 call that had not ended`).wantOutput("")
}

func TestFollowingEndsWhenNobodyIsLeftToWrite(t *testing.T) {
	r := onSharedCluster(t)
	first := r.start("--sbatch", "--hold", "log/train.log", "true")
	first.hangUp()
	r.slurm("scancel", strings.TrimSpace(r.job()))
	r.awaitNoJobs()
	r.kaldiq("logs", "--follow").want(0, `Slurm has no job for them`)
}
