package slurm

import (
	"slices"
	"strings"
	"testing"
	"time"

	"kaldiq/queue"
)

func flagsOf(line string) Flags { return ParseFlags(strings.Fields(line), "test") }

func TestParseFlags(t *testing.T) {
	for line, want := range map[string]string{
		"--time=5 --time 6 -t7 -t 8":         "time=5 time=6 time=7 time=8",
		"--part a --mem-per-c=1G --job x":    "partition=a mem-per-cpu=1G job-name=x",
		"--cluster=east --tasks-per-node 2":  "clusters=east ntasks-per-node=2",
		"--exclusive -W -H --exclusive=user": "exclusive= wait= hold= exclusive=user",
		"--comment --wait -J -a":             "comment=--wait job-name=-a",
		"--gres=gpu:1 --mem":                 "gres=gpu:1 mem=",
		// Flags that only start like one that we know.
		"--mem-bind=local --gres-flags=a --export-file=f --container=c --cluster-constraint=a": "",
	} {
		flags := flagsOf(line)
		var known []string
		for _, flag := range flags.Without("") {
			known = append(known, flag.Name+"="+flag.Value)
		}
		if got := strings.Join(known, " "); got != want || !slices.Equal(flags.Words(), strings.Fields(line)) {
			t.Errorf("%s: got %s from %q, want %s", line, got, flags.Words(), want)
		}
	}
}

func TestRequest(t *testing.T) {
	for line, want := range map[string]queue.Resources{
		"":                              {Threads: 1},
		"-c 2 -c4 -t 4:0:0 --time=30":   {Threads: 4, Time: 30 * time.Minute},
		"--mem=8G --mem-per-cpu 2G":     {Threads: 1, Memory: 2 * queue.GiB, MemoryPerCPU: true},
		"--mem-per-cpu=2G --mem 500":    {Threads: 1, Memory: 500 * queue.MiB},
		"--mem=8G --mem-per-gpu=2G -G1": {Threads: 1, GPUs: 1, Memory: 2 * queue.GiB},
		"--gres=gpu:4 --gres=gpu:2":     {Threads: 1, GPUs: 2},
		"--gpus-per-node=a100:2,v100:1": {Threads: 1, GPUs: 3},
	} {
		if got := flagsOf(line).Request(); got != want {
			t.Errorf("%s: got %+v, want %+v", line, got, want)
		}
	}
}

func TestCountGPUs(t *testing.T) {
	for gres, want := range map[string]int{
		"": 0, "(null)": 0, "none": 0, "gpu:0": 0, "mps:50": 0, "gpumem:8": 0,
		"gpu": 1, "gpu:a100": 1, "gpu:2": 2, "gres:gpu:2": 2, "gres/gpu:2": 2, "mps:50,gpu:a100:2,gpu:v100:1": 3,
		"gpu:a100:4(S:0,1),gpu:t4:1(S:0)": 5, "gpu:2(IDX:0,3)": 2, "gpu(IDX:0-1,3)": 3, "gpu(CNT:2)": 2, "gpu:2080(CNT:4)": 4,
	} {
		if got := CountGPUs(gres); got != want {
			t.Errorf("%s: got %d, want %d", gres, got, want)
		}
	}
}

func TestParseTime(t *testing.T) {
	for value, want := range map[string]string{
		"30": "30m", "30:15": "30m15s", "4:0:0": "4h", "100:00:00": "100h", "2-3": "51h", "2-3:04": "51h4m", "2-3:04:05": "51h4m5s",
		"0": "0s", "UNLIMITED": "0s", "infinite": "0s", "-1": "0s", "1-": "24h", "0-": "0s", "1:99": "2m39s", "9999-0": "0s", "99999999": "0s",
	} {
		if got, ok := ParseTime(value); !ok || queue.Clock(got) != want {
			t.Errorf("%s: got %v, %v; want %s", value, got, ok, want)
		}
	}
	for _, value := range []string{"", "2h", "1.5", "-5", "1:", "1:2:3:4", "1-2:3:4:5", "1-2-3", "1:-2", "-", "1--", "1-:", "1:2-", "+5", "N/A"} {
		if got, ok := ParseTime(value); ok {
			t.Errorf("%q: got %v", value, got)
		}
	}
}

func FuzzParseFlags(f *testing.F) {
	f.Add("--mem-per-gpu 2G -Ga100:2 --gres=gpu:2(IDX:0,3) -t 1-2:3 -N 2-4 --signal=B:USR1@5 --comment")
	f.Fuzz(func(t *testing.T, line string) {
		flags := flagsOf(line)
		if !slices.Equal(flags.Words(), strings.Fields(line)) {
			t.Fatalf("the words have become %q", flags.Words())
		}
		plan, err := NewPlan([]string{"sbatch"}, flags, nil, nil)
		if err != nil {
			return
		}
		// A call's own request needs no flag to change.
		if got, err := plan.flagsFor(plan.Flags.Request()); err != nil || !slices.Equal(got.Words(), plan.Flags.Words()) {
			t.Fatalf("%q has become %q, %v", plan.Flags.Words(), got.Words(), err)
		}
	})
}
