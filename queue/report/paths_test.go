package report

import (
	"regexp"
	"slices"
	"testing"

	"kaldiq/queue/journal"
)

func TestEverySpellingOfALogIsTheSameLog(t *testing.T) {
	type spelling struct{ queueDir, log string }
	for name, test := range map[string]struct {
		first, second spelling
		left          int
	}{
		"a linked log folder":    {spelling{"a/q", "../log/x.JOB.log"}, spelling{"b/q", "../log/x.JOB.log"}, 0},
		"the other way round":    {spelling{"b/q", "../log/x.JOB.log"}, spelling{"a/q", "../log/x.1.log"}, 0},
		"a folder for each task": {spelling{"e/q", "../JOB/log/x.log"}, spelling{"e/1/q", "../log/x.log"}, 0},
		"one task's folder":      {spelling{"e/1/q", "../log/x.log"}, spelling{"e/q", "../JOB/log/x.log"}, 0},
		"a task's linked folder": {spelling{"f/q", "../JOB/log/x.log"}, spelling{"a/q", "../log/x.log"}, 0},
		".. after a link":        {spelling{"f/q", "../JOB/../x.log"}, spelling{"q", "../x.log"}, 0},
		"not what it looks like": {spelling{"f/q", "../JOB/../x.log"}, spelling{"f/q", "../x.log"}, 1},
		"another experiment":     {spelling{"a/q", "../log/x.JOB.log"}, spelling{"e/q", "../log/x.JOB.log"}, 1},
	} {
		r := newRecipe(t)
		r.write("a/log/other", "")
		r.link("b/log", "../a/log")
		r.link("f/1", "../a")
		r.call(test.first.queueDir, journal.Call{Var: "JOB", Log: test.first.log}, failed(1))
		r.call(test.second.queueDir, journal.Call{Var: "JOB", Log: test.second.log}, completed(1))
		wantEqual(t, name, r.tree().Failures().Failed, test.left)

		narrow, err := Find(r.dir, regexp.MustCompile("^"+experimentOf(test.first.queueDir)+"$"), nil)
		r.must(err)
		wantEqual(t, name+", with a pattern", narrow.Failures().Failed, test.left)
	}
}

func TestLogsAreFoundPastLinks(t *testing.T) {
	r := newRecipe(t)
	r.write("disk/journals/other", "")
	r.link("disk/exp/q", "../journals")
	r.call("disk/exp/q", logged("x.JOB.log"), failed(1))
	r.write("disk/exp/log/x.1.log", "the cause\n")
	r.link("home/alias", "../disk/exp")
	for _, from := range [][2]string{{".", "disk"}, {"home", "alias/.."}, {"home/alias", ".."}, {".", r.dir + "/home/alias/../"}} {
		t.Chdir(r.path(from[0]))
		tree, err := Find(from[1], nil, func(err error) { t.Error(err) })
		r.must(err)
		var got []string
		for _, failure := range slices.Collect(tree.Failures().All()) {
			got = append(got, failure.Log, Show(failure.Trace))
		}
		wantEqual(t, from[1]+" from "+from[0], got, []string{"exp/log/x.1.log", "the cause"})
	}
}
