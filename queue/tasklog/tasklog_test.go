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
		path := t.TempDir() + "/x.log"
		writeFile(t, path, test.log)
		verdict := queue.Verdict{Cause: queue.OutOfMemory, Code: 137, Fact: "ERROR in\ntwo lines"}
		if err := End(path, "work", queue.Outcome{Verdict: verdict, Began: test.began}); err != nil {
			t.Fatal(err)
		}
		content, _ := os.ReadFile(path)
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
		past := Read(path)
		got := past.Status
		if !past.Complete {
			got = incomplete
		}
		if got != want {
			t.Errorf("%q: got %d, want %d", log, got, want)
		}
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		t.Fatal(err)
	}
}

// However a log is cut as it grows, a follower passes on none of its ending and loses none of its output.
func FuzzOutput(f *testing.F) {
	f.Add("out\n", 3)
	f.Add("# Accounting: time=1 threads=1\n# a comment\n", 50)
	f.Fuzz(func(t *testing.T, output string, cut int) {
		if !strings.HasSuffix(output, "\n") || strings.Contains(output, errorPrefix) {
			return
		}
		body := output + Ending(queue.Outcome{Verdict: queue.Verdict{Fact: "exit status 1"}})
		if got := Output(opening+body, "work"); got != output {
			t.Errorf("the output is %q", got)
		}
		if cut >= 0 && BeforeEnding(body[:cut%(len(body)+1)]) > len(output) {
			t.Errorf("%d bytes in, part of the ending would be passed on", cut%(len(body)+1))
		}
	})
}
