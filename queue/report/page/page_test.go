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

// pageOf is the page about one call in which name is all the text that users choose.
func pageOf(t *testing.T, name string, tasks queue.Task, exitCode func(queue.Task) int) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(dir, name, "q"), 0o777))
	must(t, os.WriteFile(filepath.Join(dir, name, name+".1.log"), []byte(name), 0o666))
	call := journal.Call{Began: 1000, Tasks: queue.Range(1, tasks), Var: "JOB", Log: "../" + name + ".JOB.log", Command: name}
	writer := journal.NewWriter(call.Job(""), call.Began.Time())
	must(t, writer.Create(filepath.Join(dir, name, "q", "a.jsonl"), call))
	for task := range call.Tasks.All() {
		writer.Append(journal.Record{Attempt: &journal.Attempt{
			Task: task, State: queue.Failed, Message: name, Node: name, Job: name, ExitCode: new(exitCode(task)),
			Queued: 1000, Started: 1000 + journal.Time(task), Ended: 1002 + journal.Time(task),
			PeakMemory: queue.GiB, RequestedMemory: 4 * queue.GiB,
		}})
	}
	writer.End(time.Unix(1002+int64(tasks), 0))
	must(t, writer.Close())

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
