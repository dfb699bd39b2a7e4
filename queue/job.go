// Package queue has the nouns that the other packages share: a Job and its
// Tasks, what they ask for, and how an attempt ended.
package queue

import (
	"cmp"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Job is one call's work.
type Job struct {
	// Dir is the absolute folder in which tasks start.
	Dir   string
	Tasks TaskSet
	// Whole is the range that was asked for, of which --pick may have left only some.
	Whole Span
	// Growing says that more tasks may come while the call runs.
	Growing bool
	// Var is replaced by the task's number in Log and Command.
	// It is empty when the call has no range; the one task is then number 1.
	Var     string
	Log     string
	Command string
	Files
	// QueueDir is the q folder that holds the call's journal.
	QueueDir string
	// Spool, if set, is a folder that has the logs in place of a device which the nodes cannot reach.
	Spool string
	// Streaming says that someone waits for each task's verdict, and not just for the last.
	Streaming bool
	// Signal is the one, by name or number, that Slurm is asked to send before the time limit. It alone is no failure.
	Signal string
	// SignalLead is how long before, and SignalToSteps says that it goes straight to the processes of the command's srun.
	SignalLead    time.Duration
	SignalToSteps bool
	// Followed says that someone reads the logs as they are written.
	Followed bool
	// JobName is the user's name for the job, if any.
	JobName string

	Request Resources
	Policy
}

// Files are what the tasks of a map have beside a log. The paths are absolute.
type Files struct {
	// CommandTable, if set, is a folder that holds each task's own command (see Table).
	CommandTable string `json:"command_table,omitempty"`
	// Stdin and Stdout, if set, replace /dev/null and the log. One that ends in / is a folder with a file for each task.
	Stdin  string `json:"stdin,omitempty"`
	Stdout string `json:"stdout,omitempty"`
}

// FileOf resolves Stdin or Stdout for one task.
func FileOf(path string, t Task) string {
	if strings.HasSuffix(path, "/") {
		return path + strconv.Itoa(int(t))
	}
	return path
}

// Policy is how the user wants tasks run. Zero means no limit, or off.
type Policy struct {
	MaxRunning   int           `json:"max_jobs_run,omitempty"`
	Pack         int           `json:"pack,omitempty"`
	Pipefail     Toggle        `json:"pipefail,omitempty"`
	FailFast     bool          `json:"fail_fast,omitempty"`
	TaskTimeout  time.Duration `json:"task_timeout_ns,omitempty"`
	StallTimeout time.Duration `json:"stall_timeout_ns,omitempty"`
	Retries      int           `json:"retries,omitempty"`
	MaxMemory    Size          `json:"max_mem,omitempty"`
	MaxTime      time.Duration `json:"max_time_ns,omitempty"`
	Continue     int           `json:"continue,omitempty"`
	Warn         Warning       `json:"warn,omitzero"`
	// Grace is the time from SIGTERM to SIGKILL; zero is automatic.
	Grace   time.Duration `json:"grace_ns,omitempty"`
	Wrapper Wrapper       `json:"wrapper,omitempty"`
	Detach  Toggle        `json:"detach,omitempty"`
	// Poll is how often to look for results. It must be positive.
	Poll time.Duration `json:"poll_ns"`
}

// Warning is a signal for the command, some time before its limit.
type Warning struct {
	Signal string        `json:"signal"`
	Before time.Duration `json:"before_ns"`
}

// PackAuto is the Pack of jobs that take tasks as they become free.
const PackAuto = -1

// PackSize is how many tasks a job is given beforehand.
func (p Policy) PackSize() int { return max(p.Pack, 1) }

// Units is how many jobs it takes to run this many tasks, at most.
func (p Policy) Units(tasks int) int { return (tasks + p.PackSize() - 1) / p.PackSize() }

// OwnGrace is how long a command has to save when kaldiq, and not Slurm, ends it.
func (p Policy) OwnGrace() time.Duration { return cmp.Or(p.Grace, 3*time.Second) }

// Fill replaces a call's variable by a task's number. It is a plain substring
// replacement, as in Kaldi: JOBS becomes 3S.
func Fill(template, variable string, t Task) string {
	if variable == "" {
		return template
	}
	return strings.ReplaceAll(template, variable, strconv.Itoa(int(t)))
}

// FixedStart is the part of a template that is the same for every task: all that precedes its variable.
func FixedStart(template, variable string) string {
	if variable == "" {
		return template
	}
	start, _, _ := strings.Cut(template, variable)
	return start
}

// LogOf is a task's log as the user would write it.
func (j *Job) LogOf(t Task) string {
	if j.LogIsDevice() {
		return j.Log
	}
	return Fill(j.Log, j.Var, t)
}

// LogFile is where a task's log is written.
func (j *Job) LogFile(t Task) string {
	if j.Spool != "" {
		return FileOf(j.Spool+"/", t)
	}
	return j.Path(j.LogOf(t))
}

// Path makes a path absolute, as the tasks would.
func (j *Job) Path(path string) string { return Join(j.Dir, path) }

// LogIsDevice reports whether the log is something like /dev/null, which
// tasks may share and which cannot be read back.
func (j *Job) LogIsDevice() bool {
	dir := filepath.Dir(j.Log)
	return dir == "/dev" || dir == "/dev/fd" || dir == "/proc/self/fd"
}

// UsualQueueDir is where the call's journal belongs. Where each task has a
// folder of its own, that goes by the last one that they share.
func (j *Job) UsualQueueDir() string {
	if j.LogIsDevice() {
		return j.Path("q")
	}
	dir, _ := filepath.Split(FixedStart(j.Log, j.Var))
	return j.Path(JournalDirOf(dir))
}

// JournalDirOf is the q folder for the logs in dir, which is empty or ends in /:
// beside it if it is called log, and otherwise inside it.
func JournalDirOf(dir string) string {
	if parent, last := filepath.Split(strings.TrimRight(dir, "/")); last == "log" || last == "LOG" {
		return parent + "q"
	}
	return dir + "q"
}

// Title is the name that the scheduler shows: the user's, or else ours.
func (j *Job) Title() string { return cmp.Or(j.JobName, j.Name()) }

// Name is the log's name without its variable and extension, in characters
// that are safe in a file name and in Slurm's output.
func (j *Job) Name() string {
	name := strings.TrimSuffix(filepath.Base(j.Log), ".log")
	if j.Var != "" {
		name = strings.NewReplacer("."+j.Var, "", j.Var, "").Replace(name)
	}
	name = strings.Trim(strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, name), "._-")
	return cmp.Or(name[:min(len(name), 60)], "task")
}
