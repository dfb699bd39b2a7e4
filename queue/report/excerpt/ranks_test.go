package excerpt

import (
	"fmt"
	"strings"
	"testing"
)

func rankError(rank int, exception string) string {
	stack := strings.Repeat("  File \"train.py\", line 7, in step\n    step()\n", 20)
	return strings.ReplaceAll("\n"+tracebackTitle+"\n"+stack+exception, "\n", fmt.Sprintf("\n[rank%d]: ", rank))[1:] + "\n"
}

func torchrunSummary(rank int, exit string) string {
	return fmt.Sprintf(`E1229 23:56:23.950000 19663 api.py:1002] failed
Traceback (most recent call last):
  File "api.py", line 386, in launch_agent
    raise ChildFailedError(
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
=======================================================
train.py FAILED
-------------------------------------------------------
Failures:
  <NO_OTHER_FAILURES>
-------------------------------------------------------
Root Cause (first observed failure):
[0]:
  time      : 2026-12-29_23:56:23
  host      : localhost
  rank      : %d (local_rank: 0)
  exitcode  : %s
  error_file: <N/A>
=======================================================
`, rank, exit)
}

func TestTheFirstRankToFailIsShown(t *testing.T) {
	const lost, exited, crashed = "RuntimeError: Connection closed by peer", "1 (pid: 7)", "-11 (pid: 7)  (SIGSEGV)"
	for name, test := range map[string]struct {
		log          string
		want, absent []string
	}{
		"a signal, reported after its victim": {
			rankError(0, lost) + torchrunSummary(0, exited) + torchrunSummary(1, crashed),
			[]string{"rank      : 1", "SIGSEGV"}, []string{"rank      : 0", "by peer", "ChildFailedError"},
		},
		"an exception": {
			rankError(1, "ValueError: bad batch") + rankError(0, lost) + torchrunSummary(0, exited) + torchrunSummary(1, exited),
			[]string{"[rank1]: ValueError: bad batch", "rank      : 1"}, []string{"rank      : 0", "by peer", "ChildFailedError"},
		},
		"nothing but a lost peer": {rankError(0, lost), []string{lost}, nil},
	} {
		found := Of(header+test.log+footer, command)
		for _, shown := range []string{found.Text, found.Brief} {
			for _, want := range test.want {
				if !strings.Contains(shown, want) {
					t.Errorf("%s: no %q in:\n%s", name, want, shown)
				}
			}
			for _, absent := range test.absent {
				if strings.Contains(shown, absent) {
					t.Errorf("%s: %q is in:\n%s", name, absent, shown)
				}
			}
		}
		if lines := strings.Count(found.Brief, "\n"); lines > 25 {
			t.Errorf("%s: the brief form has %d lines", name, lines)
		}
	}
}
