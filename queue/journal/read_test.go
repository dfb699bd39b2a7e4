package journal_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

const header = `{"version":1,"call":{"tasks":"1-3"}}` + "\n"

func fileOf(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "call.jsonl")
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func open(t *testing.T, path string) *journal.Reader {
	t.Helper()
	reader, err := journal.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reader.Close() })
	return reader
}

func scan(t *testing.T, reader *journal.Reader) []journal.Record {
	t.Helper()
	records := []journal.Record{}
	if err := reader.Scan(func(record journal.Record) { records = append(records, record) }); err != nil {
		t.Fatal(err)
	}
	return records
}

// statesOf returns each task's last known state, and whether the call has ended.
func statesOf(reader *journal.Reader) (map[queue.State]queue.TaskSet, bool, error) {
	if end, err := reader.End(); end != nil || err != nil {
		return cmp.Or(end, &journal.End{}).States, end != nil, err
	}
	history, err := reader.Replay(nil)
	return history.States(), false, err
}

func wantStates(t *testing.T, reader *journal.Reader, want map[queue.State]queue.TaskSet, wantEnded bool) {
	t.Helper()
	states, ended, err := statesOf(reader)
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "states", states, want)
	wantEqual(t, "ended", ended, wantEnded)
}

func asJSON[Value any](value Value) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}

func TestOpenSaysWhyNot(t *testing.T) {
	for content, want := range map[string]error{
		"":                                   journal.ErrEmpty,
		`{"vers`:                             journal.ErrEmpty,
		`{"version":1,"call":{"id":"a`:       journal.ErrEmpty,
		"\x00\x00\x00\x00":                   journal.ErrEmpty,
		`{"version":2,"call":{"tasks":[1]}}`: journal.ErrNewer,
		`{"utt":"a","text":"hello"}`:         journal.ErrNotJournal,
		`{"version":1}`:                      journal.ErrNotJournal,
		"#!/bin/bash\ncd /home\n":            journal.ErrNotJournal,
	} {
		if _, err := journal.Open(fileOf(t, content)); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", content, err, want)
		}
	}
}

func TestOpenDoesNotWaitOnANamedPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe.jsonl")
	if err := syscall.Mkfifo(path, 0o666); err != nil {
		t.Fatal(err)
	}
	if _, err := journal.Open(path); !errors.Is(err, journal.ErrNotJournal) {
		t.Errorf("got %v", err)
	}
}

// A reader may come at any moment of the writing.
func TestEveryPrefixReadsAsItsWholeLines(t *testing.T) {
	text := version1Text(t)
	path := fileOf(t, text)
	for size := len(text); size > strings.IndexByte(text, '\n'); size-- {
		if err := os.Truncate(path, int64(size)); err != nil {
			t.Fatal(err)
		}
		reader, err := journal.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "records", scan(t, reader), version1Records()[:strings.Count(text[:size], "\n")-1])
		_, ended, err := statesOf(reader)
		if err = errors.Join(err, reader.Close()); err != nil || reader.Damaged > 0 || ended != (size >= len(text)-1) {
			t.Fatalf("at %d bytes: error %v, %d damaged lines, ended %v", size, err, reader.Damaged, ended)
		}
	}
}

func TestStatesOfACallUnderWay(t *testing.T) {
	lines := strings.SplitAfter(version1Text(t), "\n")
	for count, want := range map[int]map[queue.State]queue.TaskSet{
		1: {queue.Staged: set("1-5,7")},
		4: {queue.Running: set("1-3"), queue.Pending: set("4-5,7")},
		// A retried task waits to be submitted; a requeued one is with Slurm already.
		7:  {queue.Completed: set("1"), queue.Staged: set("2"), queue.Pending: set("3-5,7")},
		14: version1States(),
	} {
		wantStates(t, open(t, fileOf(t, strings.Join(lines[:count], ""))), want, false)
	}
}

func TestDamageAndNoveltiesAreSkipped(t *testing.T) {
	reader := open(t, fileOf(t, header+`{"attempt":{"task":1,"sta
{"running":{"tasks":"3-2"}}
{"checkpoint":{"tasks":"1"}}
{"attempt":{"task":99,"state":"failed"}}
{"attempt":{"task":3,"state":"paused"}}
{"attempt":{"task":2,"state":"completed","joules":7}}
`))
	wantStates(t, reader, map[queue.State]queue.TaskSet{queue.Staged: set("1,3"), queue.Completed: set("2")}, false)
	wantEqual(t, "damaged lines", reader.Damaged, 2)
}

func TestALongLastLineIsFound(t *testing.T) {
	var odd queue.TaskSet
	for task := range queue.Task(5000) {
		odd.Add(2*task + 1)
	}
	reader := open(t, fileOf(t, header+`{"running":{"tasks":"1"}}`+"\n"+`{"end":{"states":{"failed":"`+odd.String()+`"}}}`+"\n"))
	wantStates(t, reader, map[queue.State]queue.TaskSet{queue.Failed: odd}, true)
}

func TestResumeAfterATornLine(t *testing.T) {
	path := fileOf(t, header+`{"attempt":{"task":1,"state":"completed"}}`+"\n"+`{"attem`)
	torn := open(t, path)
	writer := journal.NewWriter(torn.Call.Job(""), time.Time{})
	if err := errors.Join(writer.Resume(torn), writer.Replay(torn, nil)); err != nil {
		t.Fatal(err)
	}
	writer.Append(journal.Record{Attempt: &journal.Attempt{Task: 2, State: queue.Killed}})
	writer.End(time.Unix(1, 0))
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	reader := open(t, path)
	wantEqual(t, "records", len(scan(t, reader)), 3)
	wantStates(t, reader, map[queue.State]queue.TaskSet{queue.Completed: set("1"), queue.Killed: set("2"), queue.Staged: set("3")}, true)
}

// Whatever a file holds, a call under way has each of its tasks in one state at most.
func FuzzReader(f *testing.F) {
	text := version1Text(f)
	f.Add(text)
	f.Add(text[:len(text)/2])
	f.Add(header + `{"attempt":{"task":-9223372036854775808,"state":"failed"}}` + "\n")
	f.Add(`{"version":1,"call":{"tasks":"0,2147483647"}}` + "\n" + `{"running":{"tasks":"2147483647"}}` + "\n")
	f.Fuzz(func(t *testing.T, content string) {
		reader, err := journal.Open(fileOf(t, content))
		if err != nil {
			return
		}
		defer reader.Close()
		states, ended, err := statesOf(reader)
		if err != nil || ended {
			return
		}
		seen := map[queue.Task]bool{}
		for state, tasks := range states {
			for task := range tasks.All() {
				if seen[task] || !reader.Call.Tasks.Has(task) {
					t.Fatalf("task %d is %s, but is in another state too or not in the call", task, state)
				}
				seen[task] = true
			}
		}
	})
}
