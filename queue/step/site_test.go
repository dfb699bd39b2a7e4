package step

import (
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// What the test cluster lacks: hardware threads, default times, and several partitions at once.
func TestHolderSize(t *testing.T) {
	const hour = time.Hour
	config := slurm.Config{WholeCores: true, Memory: slurm.DefaultMemory{PerCPU: queue.GiB}}
	partitions := []slurm.Partition{
		{Name: "main", Default: true, DefaultTime: hour, MaxTime: 24 * hour, NodeCPUs: 16, NodeMemory: 32 * queue.GiB, ThreadsPerCore: 2},
		{Name: "brief", MaxTime: 2 * hour, NodeCPUs: 4, NodeMemory: 64 * queue.GiB, ThreadsPerCore: 1},
	}
	for _, test := range []struct {
		flags []string
		size  slurm.Amount
		limit time.Duration
	}{
		{nil, slurm.Amount{CPUs: 12, Memory: 12 * queue.GiB}, 3 * hour},
		{[]string{"-c3", "-t", "23:00:00"}, slurm.Amount{CPUs: 16, Memory: 16 * queue.GiB}, 24 * hour},
		{[]string{"--mem=10G"}, slurm.Amount{CPUs: 6, Memory: 30 * queue.GiB}, 3 * hour},
		{[]string{"-p", "brief", "--mem-per-cpu=2G"}, slurm.Amount{CPUs: 4, Memory: 8 * queue.GiB}, 2 * hour},
		{[]string{"-p", "main,brief"}, slurm.Amount{CPUs: 4, Memory: 4 * queue.GiB}, 2 * hour},
	} {
		flags := slurm.ParseFlags(test.flags, "")
		s, err := newSite(config, partitions, flags.Value("partition"))
		if err != nil {
			t.Fatal(err)
		}
		need := s.demand(&queue.Job{Tasks: queue.Range(1, 6)}, flags, flags.Request())
		if h := s.newHolder("", need, 6, HoldPolicy{Open: 2 * hour}); h.Size != test.size || h.Limit != test.limit || !h.lasts(need.time) {
			t.Errorf("%q: got %+v for %v, want %+v for %v", test.flags, h.Size, h.Limit, test.size, test.limit)
		}
	}
}

func TestHolderNearItsLimitTakesNoMore(t *testing.T) {
	h := holder{Limit: time.Hour, Capped: true, Open: 2 * time.Hour, Started: time.Now().Add(-20 * time.Minute)}
	if !h.lasts(30*time.Minute) || h.lasts(time.Hour) {
		t.Error("with 40 minutes left, a holder should take a call of 30 and not one of 60")
	}
}
