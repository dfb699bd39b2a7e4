package report

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/mapping"
	"kaldiq/queue/tasklog"
	"kaldiq/queue/text"
)

// TaskRow is where one task stands. Nil is unknown.
type TaskRow struct {
	Experiment string        `json:"experiment"`
	Step       string        `json:"step"`
	Task       queue.Task    `json:"task"`
	Item       *mapping.Item `json:"item"`
	State      queue.State   `json:"state"`
	Cause      *string       `json:"cause"`
	CauseKind  *queue.Cause  `json:"cause_kind"`
	ExitCode   *int          `json:"exit_code"`
	// Attempts counts the one that is running, and not one that waits.
	Attempts int           `json:"attempts"`
	Started  *journal.Time `json:"started"`
	// Seconds is how long the last attempt ran, or has run so far.
	Seconds  *Seconds `json:"seconds"`
	SlurmJob *string  `json:"slurm_job"`
	Node     *string  `json:"node"`
	Log      string   `json:"log"`
	// LastLine is safe to print.
	LastLine *string `json:"last_line"`

	// Run is the attempt whose output is in the task's files. It is nil if any that are there are an earlier one's.
	Run *queue.RunID `json:"-"`

	command string // as its log's header has it
}

// Series is the tasks that have one pattern for their logs, whichever calls last ran them.
type Series struct {
	Experiment, Step string
	// Log is that pattern, from the folder searched.
	Log string
	// Job says where the tasks' files are, from the current folder. Its Whole spans the tasks that were chosen.
	Job queue.Job

	tree   *Tree
	calls  []*call
	stored *mapping.Stored
}

// Tasks is the tasks of a Tree, without those that a later call has replaced.
type Tasks struct {
	// Series is by experiment, and then as they were first called.
	Series []*Series
	// Unfinished is as in List.
	Unfinished []Journal
}

// Tasks reads no more than List does.
func (t *Tree) Tasks() Tasks {
	calls := slices.DeleteFunc(t.currentCalls(), func(c *call) bool { return countTasks(c).Total == 0 })
	tasks := Tasks{Unfinished: unfinishedOf(calls)}
	for _, calls := range groupBy(calls, bySeries) {
		last := calls[len(calls)-1]
		tasks.Series = append(tasks.Series, &Series{Experiment: last.Experiment, Step: last.step, Log: last.logPattern(), tree: t, calls: calls})
	}
	return tasks
}

// bySeries keeps apart the calls whose log is a device, since none of them replaces another.
func bySeries(c *call) [3]string {
	if c.logIsDevice() {
		return [3]string{c.Path}
	}
	return [3]string{c.Experiment, c.logPattern(), c.variable}
}

// Len counts the tasks.
func (s *Series) Len() int { return countTasks(s.calls...).Total }

// Rows yields each task in order, without its last line. Job is set by the time of the first.
func (s *Series) Rows() iter.Seq[TaskRow] {
	// A journal has attempts in the order that they ended, so it is read again for each batch.
	const tasksAtOnce = 100_000
	return func(yield func(TaskRow) bool) {
		tasks := tasksOf(s.calls...)
		s.Job = queue.Job{Var: s.calls[0].variable, Whole: queue.Span{First: tasks[0], Last: tasks[len(tasks)-1]}}
		s.Job.Files, s.stored = mapping.FilesOf(s.tree.path(s.Log), s.Job.Var)
		defer func() { s.stored = nil }() // and with it, its tables' blocks
		for some := range slices.Chunk(tasks, tasksAtOnce) {
			b := batch{tasks: some, standings: make([]standing, len(some))}
			for _, c := range s.calls {
				s.read(c, b)
			}
			for i, task := range some {
				if !yield(s.row(task, &b.standings[i])) {
					return
				}
			}
		}
	}
}

// standing is the little that is kept of each task while journals are read.
type standing struct {
	call           *call
	state          queue.State
	job            string
	words          unique.Handle[taskWords]
	exitCode       *int
	started, ended journal.Time
	attempts       int
	// run has no task unless the attempt began.
	run queue.RunID
}

// taskWords is what many tasks have alike, and so is kept once.
type taskWords struct {
	node, message string
	cause         queue.Cause
}

type batch struct {
	tasks     []queue.Task
	standings []standing
}

// of returns nil for a task that is not in the batch, or is another call's.
func (b batch) of(c *call, task queue.Task) *standing {
	if i, found := slices.BinarySearch(b.tasks, task); found && b.standings[i].call == c {
		return &b.standings[i]
	}
	return nil
}

// read fills in the tasks that a call has in a batch.
func (s *Series) read(c *call, b batch) {
	hasAny := false
	for state, tasks := range c.tasks {
		for task := range tasks.Shared(queue.Range(b.tasks[0], b.tasks[len(b.tasks)-1])).All() {
			i, _ := slices.BinarySearch(b.tasks, task)
			b.standings[i], hasAny = standing{call: c, state: state, words: unique.Make(taskWords{})}, true
		}
	}
	if !hasAny {
		return
	}
	packs := map[int]int{}
	for asked, record := range s.tree.records(c) {
		s.Job.Command = asked.Command
		switch {
		case record.Launch != nil:
			packs[record.Launch.Launch] = record.Launch.Pack
		case record.Queued != nil:
			pack, recorded := packs[record.Queued.Launch]
			if !recorded { // the oldest journals have no launches
				pack = max(asked.Pack, 1)
			}
			b.noteQueued(c, record.Queued, pack)
		case record.Attempt != nil:
			if task := b.of(c, record.Attempt.Task); task != nil {
				task.noteAttempt(record.Attempt)
			}
		}
	}
	if countTasks(c).Running > 0 {
		b.noteRunning(c)
	}
}

// noteQueued names each waiting task's job. In a pool, which has no pack, any of an array's jobs may take it.
func (b batch) noteQueued(c *call, queued *journal.Queued, pack int) {
	position := 0
	for number := range queued.Tasks.All() {
		if task := b.of(c, number); task != nil && (task.state == queue.Pending || task.state == queue.Running) {
			task.job = queued.Job
			if queued.FirstIndex != nil && pack > 0 {
				task.job += "_" + strconv.Itoa(*queued.FirstIndex+position/pack)
			}
		}
		position++
	}
}

func (s *standing) noteAttempt(a *journal.Attempt) {
	s.attempts = max(s.attempts, a.Attempt)
	if a.Again || a.State != s.state {
		return
	}
	s.job, s.exitCode, s.started, s.ended = a.Job, a.ExitCode, a.Started, a.Ended
	s.words = unique.Make(taskWords{a.Node, cmp.Or(a.Message, string(a.Cause)), a.Cause})
	if !a.NeverStarted {
		s.run = queue.RunID{Task: a.Task, Launch: a.Launch, Restart: a.Restart}
	}
}

// noteRunning takes from the work folder what a journal hears only when an attempt ends.
func (b batch) noteRunning(c *call) {
	work := folder.Work{Dir: strings.TrimSuffix(c.Path, folder.JournalSuffix) + folder.WorkSuffix}
	runs, _ := work.Scan() // without them, the tasks' places are unknown
	for _, run := range runs {
		task := b.of(c, run.Task)
		if task == nil || task.state != queue.Running {
			continue
		}
		if result := work.Read(run.RunID, false); !result.Started.IsZero() {
			task.job, task.words, task.run = cmp.Or(result.Job, task.job), unique.Make(taskWords{node: result.Node}), run.RunID
			task.started, task.ended = journal.At(result.Started), journal.At(cmp.Or(result.Finished, time.Now()))
		}
	}
}

func (s *Series) row(task queue.Task, st *standing) TaskRow {
	words := st.words.Value()
	row := TaskRow{
		Experiment: s.Experiment, Step: s.Step, Task: task, State: st.state, Log: st.call.logOf(task),
		Cause: Known(words.message), CauseKind: Known(words.cause), ExitCode: st.exitCode, Attempts: st.attempts,
		Started: Known(st.started), SlurmJob: Known(st.job), Node: Known(words.node), command: s.Job.Command,
	}
	if st.state == queue.Running {
		row.Attempts++
	}
	if st.started != 0 && st.ended != 0 {
		row.Seconds = new(Seconds(max(st.ended.Time().Sub(st.started.Time()), 0).Round(time.Millisecond).Seconds()))
	}
	if !st.call.logIsDevice() {
		row.Run = Known(st.run)
	}
	if s.stored != nil {
		row.Item, row.command = s.stored.Item(task), s.stored.Command(task)
	}
	return row
}

// LogFile can be opened from the current folder.
func (s *Series) LogFile(row TaskRow) string { return s.tree.path(row.Log) }

// Pages yields the rows with their last lines, some at a time.
func (s *Series) Pages() iter.Seq[[]TaskRow] {
	return func(yield func([]TaskRow) bool) {
		var page []TaskRow
		for row := range s.Rows() {
			page = append(page, row)
			if len(page) == queue.TableBlock || row.Task == s.Job.Whole.Last {
				queue.InParallel(len(page), filesAtOnce, func(i int) { s.readLastLine(&page[i]) })
				if !yield(page) {
					return
				}
				page = nil
			}
		}
	}
}

func (s *Series) readLastLine(row *TaskRow) {
	if row.Run != nil {
		row.LastLine = Known(text.Printable(tasklog.LastLine(s.LogFile(*row), queue.FileOf(s.Job.Stdout, row.Task), row.command, row.State)))
	}
}
