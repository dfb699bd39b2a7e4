package journal_test

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// The fixture is frozen: users keep such journals for years. If a test here
// fails, change the reader, never the file or the values below.
const version1 = "testdata/version1.jsonl"

func set(text string) queue.TaskSet {
	var tasks queue.TaskSet
	if err := tasks.UnmarshalText([]byte(text)); err != nil {
		panic(err)
	}
	return tasks
}

func version1Call() journal.Call {
	return journal.Call{
		ID: "acc.3-k7f2q9", Began: 1798173526.25, Host: "login1", PID: 4242, Dir: "/home/ada/s5", Home: "/home/ada/s5/exp/mono/q", Backend: "hold",
		Tasks: queue.TaskSet{{First: 1, Last: 5}, {First: 7, Last: 7}}, Var: "JOB", Log: "../log/acc.3.JOB.log",
		Command: `gmm-acc-stats-ali exp/mono/3.mdl "ark:gunzip -c ali.JOB.gz|" 3.JOB.acc && echo é >&2`,
		Threads: 4, GPUs: 1, MemoryPerCPU: true, Pack: 2,
	}
}

func version1Records() []journal.Record {
	return []journal.Record{
		{Holder: &journal.Holder{Job: "4100", Cluster: "north", Token: "h3x8"}},
		{Queued: &journal.Queued{Time: 1798173526.5, Tasks: set("1-5,7"), Launch: 1, Job: "4127", Cluster: "north", FirstIndex: new(0)}},
		{Running: &journal.About{Tasks: set("1-3")}},
		{Attempt: &journal.Attempt{
			Task: 1, Attempt: 1, State: queue.Completed, ExitCode: new(0), Job: "4127_0", Node: "n1",
			Queued: 1798173526.5, Started: 1798173529.125, Ended: 1798173541.75, CPUSeconds: new(11.5),
			PeakMemory: 700 * queue.MiB, RequestedMemory: 4 * queue.GiB, GrantedMemory: 5 * queue.GiB,
		}},
		{Attempt: &journal.Attempt{
			Task: 2, Attempt: 1, State: queue.Killed, Again: true, Cause: queue.OutOfMemory,
			Message: "out of memory (limit 5G)", ExitCode: new(137), Job: "4127_0", Node: "n1",
		}},
		{Attempt: &journal.Attempt{Task: 3, Attempt: 1, State: queue.Killed, Again: true, Cause: queue.Requeued, Message: "requeued by Slurm"}},
		{Staged: &journal.About{Tasks: set("5,7")}},
		{Queued: &journal.Queued{Time: 1798173545, Tasks: set("2"), Launch: 2, Job: "4128"}},
		{Attempt: &journal.Attempt{
			Task: 2, Attempt: 2, State: queue.Failed, Cause: queue.Exited, Message: "exit status 3",
			ExitCode: new(3), Command: "false 2", CPUSeconds: new(0.0),
		}},
		{Attempt: &journal.Attempt{Task: 3, Attempt: 2, State: queue.Killed, Cause: queue.Lost, Message: "lost"}},
		{Running: &journal.About{Tasks: set("4")}},
		{Attempt: &journal.Attempt{Task: 5, Attempt: 1, State: queue.Interrupted, Cause: queue.Stopped, Message: "stopped", NeverStarted: true}},
		{Attempt: &journal.Attempt{Task: 4, Attempt: 1, State: queue.Completed, ExitCode: new(0)}},
		{End: &journal.End{Time: 1798173560.000001, States: version1States()}},
	}
}

func version1States() map[queue.State]queue.TaskSet {
	return map[queue.State]queue.TaskSet{
		queue.Completed: set("1,4"), queue.Failed: set("2"), queue.Killed: set("3"), queue.Interrupted: set("5"), queue.Staged: set("7"),
	}
}

func TestVersion1IsRead(t *testing.T) {
	reader := open(t, version1)
	wantEqual(t, "call", reader.Call, version1Call())
	wantEqual(t, "records", scan(t, reader), version1Records())
	wantEqual(t, "damaged lines", reader.Damaged, 0)
	wantEqual(t, "log", reader.Call.Job("/exp/q").LogFile(7), "/exp/log/acc.3.7.log")
	wantStates(t, reader, version1States(), true)
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "call.jsonl")
	writer := journal.NewWriter(&queue.Job{Tasks: version1Call().Tasks}, time.Time{})
	if err := writer.Create(path, version1Call()); err != nil {
		t.Fatal(err)
	}
	records := version1Records()
	for _, record := range records[:len(records)-1] {
		writer.Append(record)
	}
	writer.End(time.Unix(1798173560, 1000))
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	reader := open(t, path)
	wantEqual(t, "call", reader.Call, version1Call())
	wantEqual(t, "records", scan(t, reader), records)
}

// This fixture is frozen too. It has every key with which a later client carries a call on.
func TestNoKeyOfASetupIsLost(t *testing.T) {
	const fixture = "testdata/version1-setup.jsonl"
	content, err := os.ReadFile(fixture)
	if err != nil {
		t.Fatal(err)
	}
	lines, records := slices.Collect(strings.Lines(string(content)))[1:], scan(t, open(t, fixture))
	wantEqual(t, "records", len(records), len(lines))
	for i, record := range records {
		wantEqual(t, "the line, written again", string(asJSON(record))+"\n", lines[i])
	}
}

// The words are in users' journals, whatever the constants come to be called.
func TestVersion1Words(t *testing.T) {
	wantEqual(t, "states", queue.States, []queue.State{"staged", "pending", "running", "completed", "failed", "killed", "interrupted"})
	wantEqual(t, "causes",
		[]queue.Cause{
			queue.Exited, queue.Signalled, queue.MaybeMemory, queue.OutOfMemory, queue.TimeLimit, queue.TaskTimeout, queue.Preempted,
			queue.NodeFailure, queue.Requeued, queue.Lost, queue.Setup, queue.Stuck, queue.Cancelled, queue.Stopped,
		},
		[]queue.Cause{
			"exit", "signal", "sigkill", "out_of_memory", "time_limit", "task_timeout", "preempted",
			"node_failure", "requeued", "lost", "setup", "stuck", "cancelled", "stopped",
		})
}

func version1Text(t testing.TB) string {
	t.Helper()
	content, err := os.ReadFile(version1)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func wantEqual[Value any](t *testing.T, what string, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %s\nwant %s", what, asJSON(got), asJSON(want))
	}
}
