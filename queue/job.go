// Package queue is the engine: it takes a Job, has a Backend run its tasks,
// judges each attempt and decides on retries. It knows nothing of Slurm and
// touches no file itself.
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
	// Var is replaced by the task's number in Log, Command, Stdin and Stdout.
	// It is empty when the call has no range; the one task is then number 1.
	Var     string
	Log     string
	Command string
	// CommandTable, if set, is a folder that holds each task's own command (see script.Table).
	CommandTable string
	// Stdin and Stdout, if set, are the absolute paths of files that replace /dev/null and the log.
	Stdin, Stdout string
	// OtherQueueDir, if set, stands in for a q folder that we may not write to.
	OtherQueueDir string
	// Streaming says that someone waits for each task's verdict, and not just for the last.
	Streaming bool
	// Warning is the signal, by name or number, that the user asked for before the time limit. It alone is no failure.
	Warning string
	// JobName is the user's name for the job, if any.
	JobName string

	Request Resources
	Policy
}

// Policy is how the user wants tasks run. Zero means no limit, or off.
type Policy struct {
	MaxRunning  int
	Pack        int
	Pipefail    bool
	FailFast    bool
	TaskTimeout time.Duration
	Retries     int
	MaxMemory   Size
	MaxTime     time.Duration
	// Poll is how often to look for results. It must be positive.
	Poll time.Duration
}

// PackSize is how many tasks make a full Unit.
func (p Policy) PackSize() int { return max(p.Pack, 1) }

// Units is how many it takes to run this many tasks.
func (p Policy) Units(tasks int) int { return (tasks + p.PackSize() - 1) / p.PackSize() }

// Resources is what one attempt asks for. Zero means the site's default.
type Resources struct {
	Threads int
	GPUs    int
	// Memory is in the terms of --mem: for each thread if MemoryPerCPU is set.
	Memory       Size
	MemoryPerCPU bool
	Time         time.Duration
	// Avoid is a comma-separated list of nodes that failed under this task.
	Avoid string
	// Alone keeps the task out of any pack, because Time comes from a whole pack's limit.
	Alone bool
}

// TotalMemory is the memory for all of a task's threads.
func (r Resources) TotalMemory() Size {
	if r.MemoryPerCPU {
		return r.Memory * Size(max(r.Threads, 1))
	}
	return r.Memory
}

// Grant is what the scheduler gave, which may differ from the request. Zero means unknown.
type Grant struct {
	CPUs   int
	Memory Size
	Time   time.Duration
}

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
func (j *Job) LogOf(t Task) string { return Fill(j.Log, j.Var, t) }

// Path makes a path absolute without cleaning it: a ".." after a symbolic
// link must mean here what it means to the task.
func (j *Job) Path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return j.Dir + "/" + path
}

// LogIsDevice reports whether the log is something like /dev/null, which
// tasks may share and which cannot be read back.
func (j *Job) LogIsDevice() bool {
	dir := filepath.Dir(j.Log)
	return dir == "/dev" || dir == "/dev/fd" || dir == "/proc/self/fd"
}

// QueueDir is the q folder that holds the call's journal: beside the log
// folder if that is called log, and otherwise inside it. Where each task has
// a folder of its own, the rule applies to the last one that they share.
func (j *Job) QueueDir() string {
	if j.OtherQueueDir != "" {
		return j.OtherQueueDir
	}
	if j.LogIsDevice() {
		return j.Path("q")
	}
	dir, _ := filepath.Split(FixedStart(j.Log, j.Var))
	parent, last := filepath.Split(strings.TrimRight(dir, "/"))
	if last == "log" || last == "LOG" {
		dir = parent
	}
	return j.Path(dir + "q")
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
	if name == "" {
		return "task"
	}
	return name[:min(len(name), 60)]
}
