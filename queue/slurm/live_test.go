package slurm

import (
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm/slurmtest"
)

// The other tests have what we believe that Slurm prints. This one checks that belief, on whichever release is here.
func TestARealSlurmIsUnderstood(t *testing.T) {
	dir := t.TempDir() // before the cluster, so that it outlasts the job: Slurm makes a task's output folder anew
	cluster := slurmtest.Start(t)
	t.Setenv("KALDIQ_RUNTIME_DIR", dir+"/private")
	client, ctx := New(Options{Env: cluster.Env(), QueriesPerMinute: 6000}), t.Context()

	site, err := client.Site(ctx, "")
	if short := site.Named("short"); err != nil || len(short) != 1 || short[0].MaxTime != 5*time.Minute || short[0].NodeGPUs != 2 || site.MaxArraySize != 1001 {
		t.Errorf("got %+v, %v", site, err)
	}

	plan := planOf(t, "--comment=theirs --time=7 --mem=300M -c2")
	plan.Dir = dir
	cluster.Run(t, "mkdir", "-p", plan.Dir+"/x.abcd2345.work/slurm")
	order := Order{Name: "acc", Token: testToken.Launch(1), First: 1, Count: 3, Throttle: 1, Output: plan.Dir + "/x.abcd2345.work/slurm/1"}
	job, err := client.Submit(ctx, plan, order, "#!/bin/sh\n[ $SLURM_ARRAY_TASK_ID = 1 ] && exit 3\nsleep 500\n")
	if err != nil {
		t.Fatal(err)
	}
	if found, err := client.Find(ctx, nil, order.Token); err != nil || len(found) != 1 || found[0].JobID != job || !found[0].Live {
		t.Errorf("found %+v, %v", found, err)
	}

	for _, shared := range []bool{false, true} {
		var got map[int]*Record
		for began := time.Now(); len(got) < 3 || got[1].State != "FAILED" || got[2].State != "RUNNING" || got[3].Reason != "JobArrayTaskLimit"; time.Sleep(100 * time.Millisecond) {
			poll := Poll{Jobs: []Watched{{job, []int{1, 2, 3}}}, Who: Identity{Token: testToken, Name: "acc"}, After: time.Now(), Urgent: true, Many: shared}
			if answer := client.Poll(ctx, poll); answer.RetryAt.IsZero() {
				got = answer.Jobs[0].ByIndex
			}
			if time.Since(began) > 3*time.Minute {
				t.Fatalf("shared %v: still %+v, %+v and %+v", shared, got[1], got[2], got[3])
			}
		}
		want := queue.Grant{CPUs: 2, Memory: 300 * queue.MiB, Time: 7 * time.Minute}
		if got[1].Code != 3 || got[2].Granted != want || got[2].Node == "" || got[3].Outlook() != Ordinary {
			t.Errorf("shared %v: got %+v, %+v and %+v", shared, got[1], got[2], got[3])
		}
	}
}
