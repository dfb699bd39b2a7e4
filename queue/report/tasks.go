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
	Unfinished []string
}

// Tasks takes only the chosen tasks of each call. Nil chooses all.
func (t *Tree) Tasks(chosen queue.TaskSet) (tasks Tasks) {
	calls := t.currentCalls()
	for _, c := range calls {
		for i := range c.tasks {
			if chosen != nil {
				c.tasks[i].set = c.tasks[i].set.Shared(chosen)
			}
		}
		if c.counts().Unfinished() > 0 {
			tasks.Unfinished = append(tasks.Unfinished, c.Path)
		}
	}
	for calls := range groupBy(calls, bySeries) {
		calls = slices.DeleteFunc(calls, func(c *call) bool { return c.counts().Total == 0 })
		if len(calls) > 0 {
			last := calls[len(calls)-1]
			tasks.Series = append(tasks.Series, &Series{Experiment: last.Experiment, Step: last.step, Log: last.logPattern(), tree: t, calls: calls})
		}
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
func (s *Series) Len() (n int) {
	for _, c := range s.calls {
		n += c.counts().Total
	}
	return n
}

// Rows yields each task in order, without its last line. Job is set by the time of the first.
func (s *Series) Rows() iter.Seq[TaskRow] {
	// A journal has attempts in the order that they ended, so it is read again for each batch.
	const tasksAtOnce = 100_000
	return func(yield func(TaskRow) bool) {
		var tasks []queue.Task
		for _, c := range s.calls {
			for _, in := range c.tasks {
				tasks = slices.AppendSeq(tasks, in.set.All())
			}
		}
		slices.Sort(tasks)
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
	node, message  unique.Handle[string]
	cause          unique.Handle[queue.Cause]
	exitCode       *int
	started, ended journal.Time
	attempts       int
	// run has no task unless the attempt began.
	run queue.RunID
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
	for _, in := range c.tasks {
		for task := range in.set.Shared(queue.Range(b.tasks[0], b.tasks[len(b.tasks)-1])).All() {
			i, _ := slices.BinarySearch(b.tasks, task)
			b.standings[i], hasAny = standing{call: c, state: in.state}, true
		}
	}
	if !hasAny {
		return
	}
	packs := map[int]int{}
	s.tree.scan(c, func(header *journal.Call, record journal.Record) {
		s.Job.Command = header.Command
		switch {
		case record.Launch != nil:
			packs[record.Launch.Launch] = record.Launch.Pack
		case record.Queued != nil:
			pack, recorded := packs[record.Queued.Launch]
			if !recorded { // the oldest journals have no launches
				pack = max(header.Pack, 1)
			}
			b.noteQueued(c, record.Queued, pack)
		case record.Attempt != nil:
			if task := b.of(c, record.Attempt.Task); task != nil {
				task.noteAttempt(record.Attempt)
			}
		}
	})
	if c.counts().Running > 0 {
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
	s.job, s.node, s.exitCode, s.started, s.ended = a.Job, unique.Make(a.Node), a.ExitCode, a.Started, a.Ended
	s.cause, s.message = unique.Make(a.Cause), unique.Make(cmp.Or(a.Message, string(a.Cause)))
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
			task.job, task.node, task.run = cmp.Or(result.Job, task.job), unique.Make(result.Node), run.RunID
			task.started, task.ended = journal.At(result.Started), journal.At(cmp.Or(result.Finished, time.Now()))
		}
	}
}

func (s *Series) row(task queue.Task, st *standing) TaskRow {
	row := TaskRow{
		Experiment: s.Experiment, Step: s.Step, Task: task, State: st.state, Log: st.call.logOf(task),
		Cause: knownHandle(st.message), CauseKind: knownHandle(st.cause), ExitCode: st.exitCode, Attempts: st.attempts,
		Started: known(st.started), SlurmJob: known(st.job), Node: knownHandle(st.node),
	}
	if st.state == queue.Running {
		row.Attempts++
	}
	if st.started != 0 && st.ended != 0 {
		row.Seconds = new(Seconds(max(st.ended.Time().Sub(st.started.Time()), 0).Round(time.Millisecond).Seconds()))
	}
	if !st.call.logIsDevice() {
		row.Run = known(st.run)
	}
	if s.stored != nil {
		row.Item = s.stored.Item(task)
	}
	return row
}

func knownHandle[Value comparable](handle unique.Handle[Value]) *Value {
	if handle == (unique.Handle[Value]{}) {
		return nil
	}
	return known(handle.Value())
}

// LogFile can be opened from the current folder.
func (s *Series) LogFile(row TaskRow) string { return s.tree.path(row.Log) }

// Pages yields the rows with their last lines, some at a time.
func (s *Series) Pages() iter.Seq[[]TaskRow] {
	return func(yield func([]TaskRow) bool) {
		var page []TaskRow
		var commands []string
		flush := func() bool {
			inParallel(len(page), func(i int) { s.readLastLine(&page[i], commands[i]) })
			full := page
			page, commands = nil, nil
			return yield(full)
		}
		for row := range s.Rows() {
			command := s.Job.Command
			if s.stored != nil {
				command = s.stored.Command(row.Task)
			}
			page, commands = append(page, row), append(commands, command)
			if len(page) == queue.TableBlock && !flush() {
				return
			}
		}
		if len(page) > 0 {
			flush()
		}
	}
}

func (s *Series) readLastLine(row *TaskRow, command string) {
	if row.Run != nil {
		row.LastLine = known(text.Printable(tasklog.LastLine(s.LogFile(*row), queue.FileOf(s.Job.Stdout, row.Task), command, row.State)))
	}
}
