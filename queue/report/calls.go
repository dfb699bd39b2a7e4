package report

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"path/filepath"
	"slices"

	"kaldiq/queue"
	client "kaldiq/queue/call"
	"kaldiq/queue/journal"
	"kaldiq/queue/text"
)

// filesAtOnce are read together: on shared storage, opening a file is mostly waiting.
const filesAtOnce = 8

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
	tasks    map[queue.State]queue.TaskSet
}

// tasksOf lists the tasks of some calls, in order.
func tasksOf(calls ...*call) (tasks []queue.Task) {
	for _, c := range calls {
		for _, set := range c.tasks {
			tasks = slices.AppendSeq(tasks, set.All())
		}
	}
	slices.Sort(tasks)
	return tasks
}

// calls reads each journal's first line and its tasks' states. The result is
// sorted by experiment, and then from the oldest call to the newest.
func (t *Tree) calls() []*call {
	calls := make([]*call, len(t.Journals))
	problems := make([]error, len(t.Journals))
	queue.InParallel(len(calls), filesAtOnce, func(i int) { calls[i], problems[i] = readCall(&t.Journals[i]) })
	for _, err := range problems {
		t.warnIf(err)
	}
	calls = slices.DeleteFunc(calls, func(c *call) bool { return c == nil })
	slices.SortStableFunc(calls, func(a, b *call) int {
		return cmp.Or(cmp.Compare(a.Experiment, b.Experiment), byAge(a, b))
	})
	return calls
}

// readCall may return a call together with an error, for its damaged lines.
func readCall(j *Journal) (*call, error) {
	reader, err := journal.Open(j.Path)
	if err != nil {
		return nil, skipped(j.name(), err)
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
		return nil, skipped(j.name(), err)
	}
	maps.DeleteFunc(states, func(state queue.State, _ queue.TaskSet) bool { return !slices.Contains(queue.States, state) })
	header := &reader.Call
	return &call{
		Journal: j, began: header.Began, ended: end != nil, held: header.Backend == journal.OnHold,
		log: header.Log, variable: header.Var, step: StepOf(header.Log, header.Var), tasks: states,
	}, j.damageIn(reader)
}

// records yields every record of a call, with the call's terms as they then were.
func (t *Tree) records(c *call) iter.Seq2[*terms, journal.Record] {
	return func(yield func(*terms, journal.Record) bool) {
		reader, err := journal.Open(c.Path)
		if err != nil {
			t.warnIf(skipped(c.name(), err))
			return
		}
		defer reader.Close()
		asked := &terms{Call: &reader.Call, tasks: countTasks(c).Total, request: reader.Call.Job("").Request}
		wanted := true
		each := func(record journal.Record) {
			if record.Setup != nil {
				asked.request, asked.policy = record.Setup.Request, record.Setup.Settings.Policy
			}
			wanted = wanted && yield(asked, record)
		}
		if c.ended {
			err = reader.Scan(each)
		} else {
			_, err = client.Preview(reader, each)
		}
		t.warnIf(cmp.Or(skipped(c.name(), err), c.damageIn(reader)))
	}
}

func (j *Journal) name() string { return filepath.Join(j.queueDir, filepath.Base(j.Path)) }

func (j *Journal) damageIn(reader *journal.Reader) error {
	if reader.Damaged == 0 {
		return nil
	}
	return fmt.Errorf("skipped %s in %s", Count(reader.Damaged, "damaged line"), j.name())
}

// skipped is nil for other people's files, and for what has just been deleted.
func skipped(what string, err error) error {
	if err == nil || errors.Is(err, journal.ErrNotJournal) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fmt.Errorf("skipped %s: %w", what, text.WithoutPath(err))
}

func (t *Tree) warnIf(err error) {
	if err != nil && t.warn != nil {
		t.warn(err)
	}
}

// groupBy returns the values that share a key, in the order that keys first appear.
func groupBy[Value any, Key comparable](values []Value, keyOf func(Value) Key) (groups [][]Value) {
	place := map[Key]int{}
	for _, value := range values {
		key := keyOf(value)
		if _, known := place[key]; !known {
			place[key], groups = len(groups), append(groups, nil)
		}
		groups[place[key]] = append(groups[place[key]], value)
	}
	return groups
}

func byAge(a, b *call) int { return cmp.Compare(a.began, b.began) }

func byStep(c *call) [2]string { return [2]string{c.Experiment, c.step} }
