// Package script is the one bash script that runs tasks on every backend, and
// the files that it writes: results in the call's work folder, and logs.
package script

import (
	_ "embed"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"kaldiq/queue"
)

//go:embed task.bash
var body string

// Bash runs the script. It is the one that Kaldi's own launchers name.
const Bash = "/bin/bash"

// Grace is how long a command has between our SIGTERM and our SIGKILL.
const Grace = 3 * time.Second

// HolderClosed is what a step says if its held allocation is ending.
const HolderClosed = "the holder has closed"

// Mode is how the script is started.
type Mode string

// In Batch mode the script finds its tasks by its array index, and in Step mode
// in its arguments (see StepArguments). In Local mode it reads lines of "LAUNCH
// TASK" on stdin, and answers each with a status on descriptor 3.
const (
	Batch Mode = "batch"
	Step  Mode = "step"
	Local Mode = "local"
)

// Spec is what varies between one call's script and another's.
type Spec struct {
	Job  *queue.Job
	Work string
	Mode Mode
	// Array is for Batch mode: its Tasks, Launch and FirstIndex.
	Array queue.Submission
	// Hold is for Step mode: how long the holder is to stay after a task.
	Hold time.Duration
}

// Text returns the script.
func (s Spec) Text() string {
	var out strings.Builder
	out.WriteString("#!" + Bash + "\n")
	set := func(name, value string) { fmt.Fprintf(&out, "kq_%s=%s\n", name, Quote(value)) }
	number := func(name string, value int) { set(name, strconv.Itoa(value)) }
	flag := func(name string, on bool) { set(name, map[bool]string{true: "1"}[on]) }

	job := s.Job
	set("mode", string(s.Mode))
	set("dir", job.Dir)
	set("work", s.Work)
	set("var", job.Var)
	set("log", job.Log)
	set("command", job.Command)
	set("table", job.CommandTable)
	number("table_block", tableBlock)
	set("stdin", job.Stdin)
	set("stdout", job.Stdout)
	number("threads", max(job.Request.Threads, 1))
	flag("pipefail", job.Pipefail)
	set("warning", map[Mode]string{Batch: job.Warning}[s.Mode])
	set("name", job.Title())
	number("first", int(job.Whole.First))
	number("last", int(job.Whole.Last))
	number("timeout_ms", int((job.TaskTimeout+time.Millisecond-1)/time.Millisecond))
	number("grace", int(Grace/time.Second))
	set("own_cgroup", "/proc/self/cgroup")
	set("cgroups", "/sys/fs/cgroup")
	switch s.Mode {
	case Batch:
		number("launch", s.Array.Launch)
		number("pack", job.PackSize())
		if s.Array.FirstIndex != nil {
			number("first_index", *s.Array.FirstIndex)
		} else {
			set("first_index", "")
		}
		out.WriteString("kq_spans=(")
		for _, span := range s.Array.Tasks {
			fmt.Fprintf(&out, " %d %d", span.First, span.Last)
		}
		out.WriteString(" )\n")
	case Step:
		set("holder_closed", HolderClosed)
		number("hold_seconds", int(math.Ceil(s.Hold.Seconds())))
	case Local:
	}
	// Bash parses the script anew for every task, and comments are a quarter of it.
	for line := range strings.Lines(body) {
		if code := strings.TrimSpace(line); code != "" && code[0] != '#' {
			out.WriteString(line)
		}
	}
	return out.String()
}

// StepArguments tells the script what to run. holder is the folder of the held allocation, if any.
func StepArguments(launch int, holder string, tasks ...queue.Task) []string {
	arguments := []string{strconv.Itoa(launch), holder}
	for _, task := range tasks {
		arguments = append(arguments, strconv.Itoa(int(task)))
	}
	return arguments
}

// Quote makes s one bash word on one line. sbatch refuses a script with CR LF
// in it, and obeys a line that starts with #PBS even inside quotes.
func Quote(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r == '\'' }) {
		return "'" + s + "'"
	}
	var out strings.Builder
	out.WriteString("$'")
	valid := utf8.ValidString(s)
	for _, b := range []byte(s) {
		switch {
		case b == '\'' || b == '\\':
			out.Write([]byte{'\\', b})
		case b == '\n':
			out.WriteString(`\n`)
		case b < ' ' || b >= utf8.RuneSelf && !valid:
			fmt.Fprintf(&out, `\x%02x`, b)
		default:
			out.WriteByte(b)
		}
	}
	return out.String() + "'"
}
