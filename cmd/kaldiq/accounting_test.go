package main

import (
	"fmt"
	"testing"

	"kaldiq/queue"
)

func TestATaskThatRanStepsHasAccountingsFigures(t *testing.T) {
	r := onSharedCluster(t)
	r.script("sacct", `echo '7.0|1|cpu=00:02:00,mem=3G'`) // the shared cluster keeps no accounts
	r.start("log/x.log", "srun", "sleep", "2").want(0)
	attempt := r.attempts()[0]
	if attempt.PeakMemory != 3*queue.GiB || attempt.CPUSeconds == nil {
		t.Fatalf("the attempt is %+v", attempt)
	}
	r.wantEqual("CPU seconds", fmt.Sprint(*attempt.CPUSeconds), "120")
}

func TestARunThatSlurmKillsIsCountedAndEnded(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `mkdir ran || exit 0; trap '' TERM; until grep -qs alive= q/*.work/*.start; do sleep 0.1; done; scontrol requeue $SLURM_JOB_ID; sleep 600`)
	call := r.start("log/x.log", "job")
	job := r.job()
	r.awaitFiles("ran")
	r.await("the requeue", func() bool { return r.slurm("squeue", "-h", "-j", job, "-o", "%T") == "PENDING" })
	r.slurm("scontrol", "update", "JobId="+job, "StartTime=now")
	call.want(0)
	r.wantLog("log/x.log.1", 1, `error: requeued by Slurm`)
	r.match("usage", r.kaldiq("usage", "--json").want(0, anything).stdout.String(), `"attempts":2,"unknown_attempts":0`)
}
