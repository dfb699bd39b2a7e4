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
	Unfinished []string

	tree  *Tree
	calls []*call // those with a failure
}

// Failures leaves out the tasks that a later call has replaced.
func (t *Tree) Failures() *Failures {
	calls := t.currentCalls()
	all := countTasks(calls...)
	f := &Failures{Experiments: len(groupBy(calls, byExperiment)), Tasks: all.Total, Failed: all.unsuccessful(), Unfinished: unfinishedOf(calls), tree: t}
	for _, c := range calls {
		if countTasks(c).unsuccessful() > 0 {
			maps.DeleteFunc(c.tasks, func(state queue.State, _ queue.TaskSet) bool { return !isFailure(state) })
			f.calls = append(f.calls, c)
		}
	}
	return f
}

// Unsuccessful yields the path of each journal that has such tasks, with those tasks: by experiment, the oldest call first.
func (t *Tree) Unsuccessful() iter.Seq2[string, queue.TaskSet] {
	return func(yield func(string, queue.TaskSet) bool) {
		for _, c := range t.Failures().calls {
			if !yield(c.Path, queue.SetOf(tasksOf(c)...)) {
				return
			}
		}
	}
}

func isFailure(state queue.State) bool {
	return state == queue.Failed || state == queue.Killed || state == queue.Interrupted
}

// All yields each failure: by experiment, step and call.
func (f *Failures) All() iter.Seq[Failure] {
	return func(yield func(Failure) bool) {
		for _, c := range slices.Concat(groupBy(f.calls, byStep)...) {
			reader := failureReader{Failures: f, call: c, yield: yield, seen: taskBits{}}
			reader.read()
			if reader.stopped {
				return
			}
		}
	}
}

// failureReader yields the failures of one call. A journal has them in the
// order that they ended, so they are sorted, a bounded batch at a time.
type failureReader struct {
	*Failures
	call    *call
	yield   func(Failure) bool
	stopped bool

	header     journal.Call
	seen       taskBits
	batch      []*journal.Attempt
	batchBytes int
}

func (r *failureReader) read() {
	for asked, record := range r.tree.records(r.call) {
		r.header, r.CanRerun = *asked.Call, r.CanRerun || record.Setup != nil
		if last := record.Verdict(); last != nil {
			r.add(last)
		}
	}
	// Where an attempt's line is damaged, the last line still knows the state.
	for _, state := range queue.States {
		for task := range r.call.tasks[state].All() {
			r.add(&journal.Attempt{Task: task, State: state})
		}
	}
	r.flush()
}

func (r *failureReader) add(attempt *journal.Attempt) {
	const attemptBytes, maxBatchBytes = 300, 4 << 20
	if r.stopped || !r.call.tasks[attempt.State].Has(attempt.Task) || r.seen.has(attempt.Task) {
		return
	}
	r.seen.add(attempt.Task)
	r.batch = append(r.batch, attempt)
	r.batchBytes += attemptBytes + len(attempt.Command) + len(attempt.Item) + len(attempt.Message)
	if r.batchBytes > maxBatchBytes {
		r.flush()
	}
}

func (r *failureReader) flush() {
	const logsAtOnce = 128
	slices.SortFunc(r.batch, func(a, b *journal.Attempt) int { return cmp.Compare(a.Task, b.Task) })
	for attempts := range slices.Chunk(r.batch, logsAtOnce) {
		failures := make([]Failure, len(attempts))
		inParallel(len(attempts), func(i int) { failures[i] = r.describe(attempts[i]) })
		for _, failure := range failures {
			if r.stopped || !r.yield(failure) {
				r.stopped = true
				return
			}
		}
	}
	r.batch, r.batchBytes = nil, 0
}

func (r *failureReader) describe(attempt *journal.Attempt) Failure {
	c := r.call
	failure := Failure{
		Experiment: c.Experiment, Step: c.step, Log: c.logOf(attempt.Task), Task: attempt.Task, State: attempt.State,
		Cause: Known(cmp.Or(attempt.Message, string(attempt.Cause))), CauseKind: Known(attempt.Cause),
		ExitCode: attempt.ExitCode, SlurmJob: Known(attempt.Job), Node: Known(attempt.Node), Ended: Known(cmp.Or(attempt.Ended, attempt.Judged)),
		Dir:      Known(r.header.Dir),
		Command:  Known(cmp.Or(attempt.Command, queue.Fill(r.header.Command, c.variable, attempt.Task))),
		Attempts: Known(attempt.Attempt), Item: Known(attempt.Item),
		call: c,
	}
	switch {
	case attempt.NeverStarted: // any log of that name is an earlier task's
		failure.NoTrace = "it never started"
	case c.logIsDevice():
		failure.NoTrace = "its output was not kept"
	default:
		failure.readTrace(r.tree.path(failure.Log))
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

// taskBits is a set that, unlike queue.TaskSet, is quick to fill in any order.
type taskBits map[queue.Task]uint64

func (b taskBits) add(task queue.Task)      { b[task>>6] |= 1 << (task & 63) }
func (b taskBits) has(task queue.Task) bool { return b[task>>6]&(1<<(task&63)) != 0 }
