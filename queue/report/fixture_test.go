package report

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// epoch is when the calls in tests begin.
const epoch = journal.Time(1_800_000_000)

// recipe is a folder that a test fills with journals and logs.
type recipe struct {
	*testing.T
	dir      string
	calls    int
	warnings []string
}

func newRecipe(t *testing.T) *recipe { return &recipe{T: t, dir: t.TempDir()} }

func (r *recipe) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// path makes the folders above name.
func (r *recipe) path(name string) string {
	path := filepath.Join(r.dir, name)
	r.must(os.MkdirAll(filepath.Dir(path), 0o777))
	return path
}

func (r *recipe) write(name, content string) {
	r.must(os.WriteFile(r.path(name), []byte(content), 0o666))
}

func (r *recipe) link(name, target string) { r.must(os.Symlink(target, r.path(name))) }

// call writes an ended call's journal in queueDir, later than those before it.
// Journals' names run backwards, so that only their times give the order.
func (r *recipe) call(queueDir string, call journal.Call, attempts ...journal.Attempt) {
	r.callWith(queueDir, call, nil, attempts...)
}

// callWith has other records before the attempts. If the first is a setup for a call that grows, the header has no tasks.
func (r *recipe) callWith(queueDir string, call journal.Call, first []journal.Record, attempts ...journal.Attempt) {
	r.calls++
	if call.Began == 0 {
		call.Began = epoch + journal.Time(r.calls)
	}
	for _, attempt := range attempts {
		call.Tasks.Add(attempt.Task)
	}
	if len(first) > 0 && first[0].Setup != nil && first[0].Setup.Growing {
		first, call.Tasks = append(first, journal.Record{Added: &journal.Added{Tasks: call.Tasks}}), nil
	}
	writer := journal.NewWriter(call.Job(""), call.Began.Time())
	r.must(writer.Create(r.path(fmt.Sprintf("%s/%d.jsonl", queueDir, 9999-r.calls)), call, first...))
	end := call.Began
	for _, attempt := range attempts {
		writer.Append(journal.Record{Attempt: &attempt})
		end = max(end, attempt.Ended)
	}
	writer.End(end.Time())
	r.must(writer.Close())
}

func (r *recipe) tree() *Tree {
	tree, err := Find(r.dir, nil, func(err error) { r.warnings = append(r.warnings, err.Error()) })
	r.must(err)
	return tree
}

// logged is a batch call whose log is in the log folder beside q.
func logged(name string) journal.Call {
	return journal.Call{Backend: journal.OnSlurm, Var: "JOB", Log: "../log/" + name, Command: "work JOB", Threads: 1}
}

func setUp(request queue.Resources, policy queue.Policy) []journal.Record {
	setup := &journal.Setup{}
	setup.Request, setup.Settings.Policy = request, policy
	return []journal.Record{{Setup: setup}}
}

func completed(task queue.Task) journal.Attempt {
	return journal.Attempt{Task: task, Attempt: 1, State: queue.Completed}
}

func failed(task queue.Task) journal.Attempt {
	return journal.Attempt{Task: task, Attempt: 1, State: queue.Failed, Cause: queue.Exited, Message: "exit status 1", ExitCode: new(1)}
}

func wantEqual[Value any](t *testing.T, what string, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		gotJSON, _ := json.Marshal(got)
		wantJSON, _ := json.Marshal(want)
		t.Errorf("%s:\n got %s\nwant %s", what, gotJSON, wantJSON)
	}
}
