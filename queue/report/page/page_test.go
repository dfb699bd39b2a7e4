package page

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/report"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeCall writes the journal of a call whose tasks are numbered from 1, and began when the first was queued.
func writeCall(t *testing.T, dir, name string, attempts ...journal.Attempt) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Join(dir, "q"), 0o777))
	call := journal.Call{Began: attempts[0].Queued, Tasks: queue.Range(1, queue.Task(len(attempts))), Var: "JOB", Log: "../" + name + ".JOB.log", Command: name}
	writer := journal.NewWriter(call.Job(""), call.Began.Time())
	must(t, writer.Create(filepath.Join(dir, "q", "a.jsonl"), call))
	for _, attempt := range attempts {
		writer.Append(journal.Record{Attempt: &attempt})
	}
	writer.End(attempts[len(attempts)-1].Ended.Time())
	must(t, writer.Close())
}

// pageOf is the page about one call in which name is all the text that users choose.
func pageOf(t *testing.T, name string, tasks queue.Task, exitCode func(queue.Task) int) string {
	t.Helper()
	dir := t.TempDir()
	var attempts []journal.Attempt
	for task := range queue.Range(1, tasks).All() {
		attempts = append(attempts, journal.Attempt{
			Task: task, State: queue.Failed, Message: name, Node: name, Job: name, ExitCode: new(exitCode(task)),
			Queued: 1000, Started: 1000 + journal.Time(task), Ended: 1002 + journal.Time(task),
			PeakMemory: queue.GiB, RequestedMemory: 4 * queue.GiB,
		})
	}
	writeCall(t, filepath.Join(dir, name), name, attempts...)
	must(t, os.WriteFile(filepath.Join(dir, name, name+".1.log"), []byte(name), 0o666))

	tree, err := report.Find(dir, nil, func(err error) { t.Error(err) })
	must(t, err)
	var page strings.Builder
	must(t, Write(&page, name, tree.Usage(), tree.Failures()))
	return page.String()
}

func TestUsersTextStaysText(t *testing.T) {
	page := pageOf(t, "\"><img src=x>\x1b[2J", 3, func(queue.Task) int { return 1 })
	// ZgotmplZ is what html/template leaves of a value that it distrusts.
	for _, unwanted := range []string{"<img", "\x1b", "<script", "http:", "https:", "ZgotmplZ", "NaN"} {
		if strings.Contains(page, unwanted) {
			t.Errorf("the page has %q", unwanted)
		}
	}
	for _, wanted := range []string{"<pre>&#34;&gt;&lt;img src=x&gt;</pre>", `<path class="run"`, `<i class="run" style="width:25.00%">`} {
		if !strings.Contains(page, wanted) {
			t.Errorf("the page lacks %q", wanted)
		}
	}
}

func TestNamesMayBreakBetweenTheirWords(t *testing.T) {
	const want = "a&amp;b_c/<wbr>make_<wbr>mfcc_<wbr>train_<wbr>clean.<wbr>log"
	if got := breakable("a&b_c/make_mfcc_train_clean.log"); got != want {
		t.Errorf("got %s", got)
	}
	page := pageOf(t, "make_mfcc_train_clean", 1, func(queue.Task) int { return 1 })
	for _, place := range []string{"<h3>", "<dt>command<dd><code>", "<pre>"} {
		if !strings.Contains(page, place+"make_<wbr>mfcc") {
			t.Errorf("a name cannot break after %s", place)
		}
	}
}

func TestThePageDoesNotGrowWithTheTasks(t *testing.T) {
	const tasks = 10_000
	page := pageOf(t, "x", tasks, func(task queue.Task) int { return int(task) })
	if len(page) > 200_000 {
		t.Errorf("the page has %d bytes", len(page))
	}
	if unshown := fmt.Sprintf("%d more tasks", tasks-maxGroups); !strings.Contains(page, unshown) {
		t.Errorf("the page does not say %q", unshown)
	}
}

func TestTimelineCutsIdleTime(t *testing.T) {
	const epoch = 1_800_000_000
	timed := func(task queue.Task, state queue.State, queued, started, ended journal.Time) journal.Attempt {
		return journal.Attempt{Task: task, State: state, Queued: epoch + queued, Started: epoch + started, Ended: epoch + ended}
	}
	dir := t.TempDir()
	writeCall(t, dir+"/b", "x", timed(1, queue.Completed, 0, 100, 300), timed(2, queue.Failed, 0, 100, 150), timed(3, queue.Completed, 0, 100, 101))
	writeCall(t, dir+"/a", "y", timed(1, queue.Completed, 90000, 90000, 90300))
	tree, err := report.Find(dir, nil, nil)
	must(t, err)

	got := timelineOf(tree.Usage(), 2) // 600 s remain: a second to a bin
	x, y := got.Steps[0], got.Steps[1]
	for what, pair := range map[string][2]any{
		"cuts":               {got.Cuts, "M300.0 0v24"},
		"time after the cut": {got.Ticks[3], time.Unix(epoch+90150, 0).Format("Jan 2 15:04")},
		"x": {x.Lane, lane{
			Running: "M0 16H100V1H101V6H150V11H300V16H600V16Z", MostRunning: 3,
			Waiting: "M0 16H0V23H100V16H600V16Z", MostWaiting: 3, Failures: "M150.5 0v3",
		}},
		"y":    {y.Lane, lane{Running: "M0 16H300V1H600V16Z", MostRunning: 1}},
		"bars": {fmt.Sprintf("%d: %s %s", len(x.Bars), x.Bars[0].Log, x.Bars[1].Log), "2: x.2.log x.1.log"},
	} {
		if pair[0] != pair[1] {
			t.Errorf("%s:\n got %v\nwant %v", what, pair[0], pair[1])
		}
	}
}

func TestTheTimelineMarksNoContinuedRunAndDrawsNoUnknownTime(t *testing.T) {
	dir := t.TempDir()
	writeCall(t, dir, "x",
		journal.Attempt{Task: 1, State: queue.Killed, Again: true, Continued: true, Queued: 1000, Started: 1001, Ended: 1101},
		journal.Attempt{Task: 2, State: queue.Completed, Queued: 1000, Started: 1e300, Ended: 2e300},
		journal.Attempt{Task: 3, State: queue.Completed, Started: 1009, Ended: 1003},
		journal.Attempt{Task: 1, State: queue.Completed},
	)
	tree, err := report.Find(dir, nil, nil)
	must(t, err)
	if got := timelineOf(tree.Usage(), 10); got.All.Failures != "" || len(got.Steps[0].Bars) != 1 {
		t.Errorf("marks %q, and bars %+v", got.All.Failures, got.Steps[0].Bars)
	}
}
