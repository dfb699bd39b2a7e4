package queue

import (
	"strings"
	"testing"
)

func TestQueueDirAndName(t *testing.T) {
	for _, c := range []struct{ variable, log, dir, name string }{
		{"JOB", "exp/mono/log/acc.3.JOB.log", "/r/exp/mono/q", "acc.3"},
		{"JOB", "exp/LOG//make_mfcc_JOB.log", "/r/exp/q", "make_mfcc"},
		{"JOB", "exp/logs/JOB.align.log", "/r/exp/logs/q", "align"},
		{"JOB", "exp/catalog/JOB.log", "/r/exp/catalog/q", "task"},
		{"JOB", "exp/log/JOB/x.log", "/r/exp/q", "x"},
		{"JOB", "exp/splitJOB/log/x.log", "/r/exp/q", "x"},
		{"", "exp/log/7/JOB.txt", "/r/exp/log/7/q", "JOB.txt"},
		{"", "x.log", "/r/q", "x"},
		{"", "log/x.log", "/r/q", "x"},
		{"", "/log/x.log", "/q", "x"},
		{"", "link/../log/x.log", "/r/link/../q", "x"}, // cleaned, it could be another folder
		{"JOB", "/dev/null", "/r/q", "null"},
		{"", "/dev/shm/x.log", "/dev/shm/q", "x"},
		{"", "-é 5% JobState=X\n.log", "/r/q", "5__JobState_X"},
		{"", strings.Repeat("a", 200), "/r/q", strings.Repeat("a", 60)},
	} {
		job := Job{Dir: "/r", Var: c.variable, Log: c.log}
		if job.UsualQueueDir() != c.dir || job.Name() != c.name {
			t.Errorf("%q: got %s and %s, want %s and %s", c.log, job.UsualQueueDir(), job.Name(), c.dir, c.name)
		}
	}
}

func TestFill(t *testing.T) {
	for variable, want := range map[string]string{"JOB": "12/'12S'.job", "": "JOB/'JOBS'.job"} {
		if got := Fill("JOB/'JOBS'.job", variable, 12); got != want {
			t.Errorf("%q: got %s, want %s", variable, got, want)
		}
	}
}
