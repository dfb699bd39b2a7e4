package folder

import (
	"os"
	"testing"

	"kaldiq/queue"
)

func TestSharedLogs(t *testing.T) {
	dir := t.TempDir()
	if err := os.MkdirAll(dir+"/deep/log", 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("deep/log", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	job := func(variable, log string, first, last queue.Task) *queue.Job {
		return &queue.Job{Dir: dir, Var: variable, Log: log, Tasks: queue.Range(first, last)}
	}
	theirs := job("JOB", "deep/log/x.JOB.log", 3, 12)
	for want, all := range map[string][]*queue.Job{
		"3-4":   {job("JOB", "deep/log/x.JOB.log", 1, 4), job("N", "link/x.N.log", 1, 4), job("N", "link/../log//x.N.log", 3, 4)},
		"5":     {job("", "link/x.5.log", 1, 1)},
		"10-12": {job("N", "deep/log/x.1N.log", 0, 9)},
		"": {
			job("JOB", "deep/log/x.JOB.log", 1, 2), job("JOB", "deep/log/y.JOB.log", 3, 12), job("", "link/x.05.log", 1, 1),
			job("JOB", "link/../deep/log/x.JOB.log", 3, 12), // the same only to filepath.Clean
		},
	} {
		for _, ours := range all {
			if _, shared := SharedLogs(ours, theirs); shared.String() != want {
				t.Errorf("%s for %v has the logs of tasks %q, want %q", ours.Log, ours.Tasks, shared, want)
			}
		}
	}
}
