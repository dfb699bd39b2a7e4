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
