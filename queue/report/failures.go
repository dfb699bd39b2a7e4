package report

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/report/excerpt"
	"kaldiq/queue/text"
)

// Failure is a task that ended failed, killed or interrupted. Nil is unknown.
type Failure struct {
	Experiment string       `json:"experiment"`
	Step       string       `json:"step"`
	Log        string       `json:"log"`
	Task       queue.Task   `json:"task"`
	State      queue.State  `json:"state"`
	Cause      *string      `json:"cause"`
	CauseKind  *queue.Cause `json:"cause_kind"`
	ExitCode   *int         `json:"exit_code"`
	SlurmJob   *string      `json:"slurm_job"`
	Node       *string      `json:"node"`
	// Ended is by the node's clock, if the task left a result.
	Ended *journal.Time `json:"ended"`
	// Dir is where Command ran.
	Dir      *string `json:"dir"`
	Command  *string `json:"command"`
	Attempts *int    `json:"attempts"`
	// Trace is the part of the log that matters, safe to print.
	Trace *string `json:"trace"`
	// Item is what a task of a map was given.
	Item *string `json:"item"`
	// NoTrace says why Trace is nil or empty.
	NoTrace string `json:"-"`

	call       *call
	recognised bool // Trace is an error of a known form, not just the last lines
}

// Failures is the failed tasks of a Tree. It reads them as they are asked for.
type Failures struct {
	// Experiments and Tasks count all that was read, and Failed what went wrong.
	Experiments, Tasks, Failed int
	// CanRerun says that some failure that has been read has its call's options on record. The first release kept none.
	CanRerun bool
	// Unfinished is as in List.
	Unfinished []Journal

	tree  *Tree
	calls []*call // those with a failure
}

// Failures leaves out the tasks that a later call has replaced.
func (t *Tree) Failures() *Failures {
	calls := t.currentCalls()
	all := countTasks(calls...)
	f := &Failures{Experiments: len(groupBy(calls, (*call).experiment)), Tasks: all.Total, Failed: all.unsuccessful(), Unfinished: unfinishedOf(calls), tree: t}
	for _, c := range calls {
		if countTasks(c).unsuccessful() > 0 {
			maps.DeleteFunc(c.tasks, func(state queue.State, _ queue.TaskSet) bool { return !isFailure(state) })
			f.calls = append(f.calls, c)
		}
	}
	return f
}

// Unsuccessful yields the path of each journal that has such tasks, with those tasks: the oldest call first.
func (t *Tree) Unsuccessful() iter.Seq2[string, queue.TaskSet] {
	return func(yield func(string, queue.TaskSet) bool) {
		for _, c := range slices.SortedStableFunc(slices.Values(t.Failures().calls), byAge) {
			if !yield(c.Path, queue.SetOf(tasksOf(c)...)) {
				return
			}
		}
	}
}

func isFailure(state queue.State) bool {
	return state == queue.Failed || state == queue.Killed || state == queue.Interrupted
}

// All yields each failure: by experiment, step, call and task.
func (f *Failures) All() iter.Seq[Failure] {
	const logsAtOnce = 128
	return func(yield func(Failure) bool) {
		for _, c := range slices.Concat(groupBy(f.calls, byStep)...) {
			for tasks := range slices.Chunk(tasksOf(c), failuresAtOnce) {
				header, last := f.lastAttempts(c, tasks)
				for attempts := range slices.Chunk(last, logsAtOnce) {
					failures := make([]Failure, len(attempts))
					queue.InParallel(len(attempts), filesAtOnce, func(i int) { failures[i] = f.describe(c, &header, attempts[i]) })
					if slices.ContainsFunc(failures, func(failure Failure) bool { return !yield(failure) }) {
						return
					}
				}
			}
		}
	}
}

// failuresAtOnce bounds the memory. A journal has attempts in the order that they ended, so it is read again for each batch.
const failuresAtOnce = 50_000

// lastAttempts has one for each of these tasks, which are in order.
func (f *Failures) lastAttempts(c *call, tasks []queue.Task) (header journal.Call, last []*journal.Attempt) {
	last = make([]*journal.Attempt, len(tasks))
	// Where an attempt's line is damaged, the last line still knows the state.
	for state, inState := range c.tasks {
		for task := range inState.All() {
			if i, found := slices.BinarySearch(tasks, task); found {
				last[i] = &journal.Attempt{Task: task, State: state}
			}
		}
	}
	for asked, record := range f.tree.records(c) {
		header, f.CanRerun = *asked.Call, f.CanRerun || record.Setup != nil
		if attempt := record.Verdict(); attempt != nil {
			if i, found := slices.BinarySearch(tasks, attempt.Task); found && last[i].State == attempt.State {
				last[i] = attempt
			}
		}
	}
	return header, last
}

func (f *Failures) describe(c *call, header *journal.Call, attempt *journal.Attempt) Failure {
	failure := Failure{
		Experiment: c.Experiment, Step: c.step, Log: c.logOf(attempt.Task), Task: attempt.Task, State: attempt.State,
		Cause: Known(cmp.Or(attempt.Message, string(attempt.Cause))), CauseKind: Known(attempt.Cause),
		ExitCode: attempt.ExitCode, SlurmJob: Known(attempt.Job), Node: Known(attempt.Node), Ended: Known(cmp.Or(attempt.Ended, attempt.Judged)),
		Dir:      Known(header.Dir),
		Command:  Known(cmp.Or(attempt.Command, queue.Fill(header.Command, c.variable, attempt.Task))),
		Attempts: Known(attempt.Attempt), Item: Known(attempt.Item),
		call: c,
	}
	switch {
	case attempt.NeverStarted: // any log of that name is an earlier task's
		failure.NoTrace = "it never started"
	case c.logIsDevice():
		failure.NoTrace = "its output was not kept"
	default:
		failure.readTrace(f.tree.path(failure.Log))
	}
	return failure
}

func (f *Failure) readTrace(path string) {
	found, err := excerpt.Read(path, Show(f.Command))
	if err != nil {
		f.NoTrace = "cannot read the log: " + text.WithoutPath(err).Error()
		return
	}
	f.Trace, f.recognised = &found.Text, found.Recognised
	if found.Text == "" {
		f.NoTrace = "it printed nothing"
	}
}
