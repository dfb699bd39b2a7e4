package tasklog

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"kaldiq/queue"
)

const (
	opening = "# Running on n1\n# Started at some time\n# work\n"
	closing = "# Accounting: time=1 threads=1\n# Ended (code 0) at some time, elapsed time 1 seconds\n# Finished at some time with status 0\n"
)

func TestEndLogLeavesOneEndingWithTheVerdict(t *testing.T) {
	long := strings.Repeat("line\n", tailSize)
	for name, test := range map[string]struct {
		log, kept string
		began     bool
	}{
		"cut off in mid-line":    {opening + "half", opening + "half\n", true},
		"ended, knowing less":    {opening + "out\n" + closing, opening + "out\n", true},
		"last words after that":  {opening + closing + "slurmstepd: bye", opening + "slurmstepd: bye\n", true},
		"longer than we look at": {opening + long + closing, opening + long, true},
		"an earlier call's":      {opening + "old\n" + closing, "# Running on no node\n# Started at (never)\n# work\n", false},
	} {
		job := &queue.Job{Dir: t.TempDir(), Log: "x.log", Command: "work"}
		writeFile(t, job.Path(job.Log), test.log)
		verdict := queue.Verdict{Cause: queue.OutOfMemory, Code: 137, Message: "ERROR in\ntwo lines"}
		if err := EndLog(job, queue.Outcome{Verdict: verdict, Began: test.began}); err != nil {
			t.Fatal(err)
		}
		content, _ := os.ReadFile(job.Path(job.Log))
		ending, found := strings.CutPrefix(string(content), test.kept)
		want := regexp.MustCompile(`\A# kaldiq error: error in two lines\n# Accounting: time=0 threads=1\n# Ended \(code 137\) .*\n# Finished at .* with status 137\n\z`)
		if !found || !want.MatchString(ending) {
			t.Errorf("%s: the log ends %q", name, content[max(len(content)-400, 0):])
		}
	}
}

func TestEarlierStatus(t *testing.T) {
	const incomplete = -1
	for log, want := range map[string]int{
		"":                             incomplete,
		opening:                        incomplete,
		opening + closing:              0,
		"# Ended (code 3) at a time\n": 3,
		"# Ended (code 0) at a time\n# Ended (code 2) at a time\nmore\n":               2,
		"# Ended (code 0; signal 9) at a time\n":                                       137,
		"# Finished at a time with status 4\n\n":                                       4,
		"# Finished at a time with status 0\nand then it went on\n":                    incomplete,
		"# kaldiq error: stopped: interrupted by SIGINT\n# Ended (code 1) at a time\n": incomplete,
		"done with status 0\n":                                                         incomplete,
		"# kaldiq error: cancelled before it started\n# Ended (code 1) at a time\n":    incomplete,
	} {
		path := t.TempDir() + "/x.log"
		writeFile(t, path, log)
		got, complete := EarlierStatus(path)
		if !complete {
			got = incomplete
		}
		if got != want {
			t.Errorf("%q: got %d, want %d", log, got, want)
		}
	}
}
