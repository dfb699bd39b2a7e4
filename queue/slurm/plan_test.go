package slurm

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"kaldiq/queue"
)

func planOf(t *testing.T, line string) Plan {
	t.Helper()
	plan, err := NewPlan([]string{"sbatch"}, flagsOf(line), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestNewPlan(t *testing.T) {
	for line, want := range map[string]string{
		"--mem 8G -p gpu --mem-per-cpu 4G":         "-p gpu --mem-per-cpu 4G",
		"--mem-per-cpu=1G --mem-per-g 2G --mem=3G": "--mem=3G",
		"-W --wait -Q --qui -A a":                  "-A a",
		"-o x --err=y -i z --open-mode append":     "",
	} {
		if got := strings.Join(planOf(t, line).Flags.Words(), " "); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
	for _, flag := range []string{"--array=1-2", "-a1", "--arr=1", "--wrap=x", "--test-only", "--test"} {
		if _, err := NewPlan(nil, flagsOf(flag), nil, nil); err == nil || !strings.HasPrefix(err.Error(), flag+" (from test)") {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}

func TestPlanSpellsOutTheEnvironment(t *testing.T) {
	env := []string{"SBATCH_MEM_PER_CPU=2G", "SBATCH_TIMELIMIT=5", "SBATCH_EXPORT=NONE", "SBATCH_EXCLUSIVE=1", "SLURM_CLUSTERS=east"}
	plan, err := NewPlan(nil, flagsOf("--mem=1G --export=ALL"), nil, env)
	if got := strings.Join(plan.Flags.Words(), " "); err != nil || got != "--exclusive --time=5 --mem=1G --export=ALL --clusters=east" {
		t.Errorf("the environment counts only where no flag does: got %s, %v", got, err)
	}
}

func TestSplitProgram(t *testing.T) {
	for line, want := range map[string]int{"": 0, "sbatch -p a": 1, "submit -p a": 1, "nice -n 5 /opt/bin/sbatch -n 1": 4} {
		if program, flags := SplitProgram(strings.Fields(line)); len(program) != want {
			t.Errorf("%s: got %q and %q", line, program, flags)
		}
	}
}

func TestCommandLine(t *testing.T) {
	order := Order{Name: "acc", Token: "kaldiq:a:1:", First: 1, Count: 8, Throttle: 2, Output: "/r/50% é/1"}
	want := "-p|a|--job-name=acc|--comment=kaldiq:a:1:|--array=1-8%2|--output=/r/50%% é/1.%a.out|--error=/r/50%% é/1.%a.out|" +
		"--input=/dev/null|--open-mode=truncate|--ignore-pbs|--parsable"
	flags, err := planOf(t, "-p a").Submit(order)
	if got := strings.Join(flags.Words(), "|"); got != want || err != nil {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestSubmitFlags(t *testing.T) {
	for _, c := range []struct {
		plan       string
		order      Order
		flag, want string
	}{
		{"-J mine", Order{Name: "acc"}, "job-name", "mine"},
		{"--comment=bill", Order{Token: "kaldiq:a:"}, "comment", "bill"},
		{"", Order{}, "array", ""},
		{"", Order{Count: 4, Throttle: 4}, "array", "0-3"},
		{"", Order{Output: "/r/1"}, "output", "/r/1.out"},
		{"", Order{Output: `/r\s/1`}, "output", "/dev/null"},
		{"-t 10", Order{Request: queue.Resources{Time: 10 * time.Minute}}, "time", "10"},
		{"-t 10", Order{Request: queue.Resources{Time: 25 * time.Hour}}, "time", "1-01:00:00"},
		{"--mem=1G", Order{Request: queue.Resources{Memory: 2 * queue.GiB}}, "mem", "2G"},
		{"", Order{Request: queue.Resources{Memory: 2 * queue.GiB, MemoryPerCPU: true}}, "mem-per-cpu", "2G"},
		{"--mem-per-gpu=1G -G2", Order{Request: queue.Resources{Memory: 4 * queue.GiB, GPUs: 2}}, "mem-per-gpu", "2G"},
		{"-x n[1-2]", Order{Request: queue.Resources{Avoid: "n7"}}, "exclude", "n[1-2],n7"},
	} {
		plan := planOf(t, c.plan)
		flags, err := plan.Submit(c.order)
		if got := flags.Value(c.flag); got != c.want || err != nil {
			t.Errorf("%s with %+v: --%s is %q, want %q", c.plan, c.order, c.flag, got, c.want)
		}
		if got := strings.Join(plan.Flags.Words(), " "); got != c.plan {
			t.Errorf("%s: the plan has become %s", c.plan, got)
		}
	}
}

func TestDescribe(t *testing.T) {
	for line, want := range map[string]string{
		"": " 1m0s false", "--signal=B:USR1@120": "USR1 2m0s false", "--signal=B:34": "34 1m0s false",
		"--signal 15": "TERM 1m0s true", "--signal=RB:sigterm": "TERM 1m0s false", "--signal=R:USR2@5": "USR2 5s true",
	} {
		var job queue.Job
		planOf(t, line).Describe(&job)
		if got := fmt.Sprint(job.Signal, " ", job.SignalLead, job.SignalToSteps); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
