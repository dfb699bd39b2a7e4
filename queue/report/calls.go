package report

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"kaldiq/queue"
	client "kaldiq/queue/call"
	"kaldiq/queue/journal"
	"kaldiq/queue/text"
)

// call is the little that reports keep of every journal at once. Commands,
// which can be long, are read again when they are needed.
type call struct {
	*Journal
	began    journal.Time
	ended    bool
	held     bool   // it had --hold
	log      string // as in journal.Call
	variable string
	step     string
	// tasks has an entry for each state that any task is in.
	tasks []tasksIn
}

type tasksIn struct {
	state queue.State
	set   queue.TaskSet
}

// calls reads each journal's first line and its tasks' states. The result is
// sorted by experiment, and then from the oldest call to the newest.
func (t *Tree) calls() []*call { return t.read(t.Journals) }

func (t *Tree) read(journals []Journal) []*call {
	calls := make([]*call, len(journals))
	problems := make([]error, len(journals))
	inParallel(len(calls), func(i int) { calls[i], problems[i] = readCall(&journals[i]) })
	for i, err := range problems {
		t.warnAbout(&journals[i], err)
	}
	calls = slices.DeleteFunc(calls, func(c *call) bool { return c == nil })
	slices.SortStableFunc(calls, func(a, b *call) int {
		return cmp.Or(cmp.Compare(a.Experiment, b.Experiment), cmp.Compare(a.began, b.began))
	})
	return calls
}

// unasked is the tree for reading journals that the pattern left out, whose faults are of no interest.
func (t *Tree) unasked() *Tree { return &Tree{warn: func(error) {}} }

// readCall may return a call together with a damageError.
func readCall(j *Journal) (*call, error) {
	reader, err := journal.Open(j.Path)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	end, err := reader.End()
	var states map[queue.State]queue.TaskSet
	if end != nil {
		states = end.States
	} else if err == nil {
		var history *journal.History
		history, err = client.Preview(reader, func(journal.Record) {})
		states = history.States()
	}
	if err != nil {
		return nil, err
	}
	header := &reader.Call
	c := &call{
		Journal: j, began: header.Began, ended: end != nil, held: header.Backend == journal.OnHold,
		log: header.Log, variable: header.Var, step: StepOf(header.Log, header.Var),
	}
	for _, state := range journal.States {
		if set := states[state]; len(set) > 0 {
			c.tasks = append(c.tasks, tasksIn{state, set})
		}
	}
	return c, damageIn(reader)
}

// scan visits every record of a call, with the call's first line.
func (t *Tree) scan(c *call, visit func(*journal.Call, journal.Record)) {
	reader, err := journal.Open(c.Path)
	if err == nil {
		defer reader.Close()
		each := func(record journal.Record) { visit(&reader.Call, record) }
		if c.ended {
			err = reader.Scan(each)
		} else {
			_, err = client.Preview(reader, each)
		}
		err = cmp.Or(err, damageIn(reader))
	}
	t.warnAbout(c.Journal, err)
}

// damageError counts the lines of a journal that could not be read.
type damageError int

func (n damageError) Error() string { return Count(int(n), "damaged line") }

func damageIn(reader *journal.Reader) error {
	if reader.Damaged == 0 {
		return nil
	}
	return damageError(reader.Damaged)
}

// warnAbout says nothing of other people's files, or of one that was just deleted.
func (t *Tree) warnAbout(j *Journal, err error) {
	if err == nil || errors.Is(err, journal.ErrNotJournal) || errors.Is(err, fs.ErrNotExist) {
		return
	}
	name := filepath.Join(j.queueDir, filepath.Base(j.Path))
	if damage, ok := errors.AsType[damageError](err); ok {
		t.warn(fmt.Errorf("skipped %w in %s", damage, name))
	} else {
		t.warn(fmt.Errorf("skipped %s: %w", name, text.WithoutPath(err)))
	}
}

// groupBy yields the calls that share a key, in the order that keys first appear.
func groupBy[Key comparable](calls []*call, keyOf func(*call) Key) iter.Seq[[]*call] {
	return func(yield func([]*call) bool) {
		var groups [][]*call
		place := map[Key]int{}
		for _, c := range calls {
			key := keyOf(c)
			if _, known := place[key]; !known {
				place[key], groups = len(groups), append(groups, nil)
			}
			groups[place[key]] = append(groups[place[key]], c)
		}
		slices.Values(groups)(yield)
	}
}

func byExperiment(c *call) string { return c.Experiment }

func byStep(c *call) [2]string { return [2]string{c.Experiment, c.step} }

// inParallel calls work(0) to work(n-1), several at once: on shared storage,
// opening a file is mostly waiting.
func inParallel(n int, work func(i int)) {
	const readers = 8
	var next atomic.Int64
	var group sync.WaitGroup
	for range min(n, readers) {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				work(i)
			}
		})
	}
	group.Wait()
}
