// Package runner is the bash that runs tasks on Slurm's nodes, in batch jobs and in slots. It needs bash 4.2.
package runner

import (
	_ "embed"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/tasklog"
)

// Strings, unlike an embed.FS, are read without a copy.
var (
	//go:embed start.bash
	startSource string
	//go:embed processes.bash
	processesSource string
	//go:embed watch.bash
	watchSource string
	//go:embed command.bash
	commandSource string
	//go:embed task.bash
	taskSource string
	//go:embed job.bash
	jobSource string
	//go:embed session.bash
	sessionSource string
	//go:embed slot.bash
	slotSource string
)

// Bash is the one that Kaldi's own launchers name.
const Bash = "/bin/bash"

// withCode adds sources to a text, without their comments: bash parses them anew for every job, and those are a quarter.
func withCode(text string, sources ...string) string {
	var out strings.Builder
	out.Grow(len(text) + len(sources)<<12) // growing would cost every call a tenth of a millisecond
	out.WriteString(text)
	for _, source := range sources {
		for line := range strings.Lines(source) {
			if code := strings.TrimLeft(line, " "); code[0] != '\n' && code[0] != '#' {
				out.WriteString(code)
			}
		}
	}
	return out.String()
}

// settings writes bash's assignments.
type settings struct{ strings.Builder }

func (s *settings) text(name, value string) { fmt.Fprintf(s, "kq_%s=%s\n", name, Quote(value)) }

func (s *settings) number(name string, value int) { fmt.Fprintf(s, "kq_%s=%d\n", name, value) }

func (s *settings) list(name string, values []string) {
	fmt.Fprintf(s, "kq_%s=(", name)
	for _, value := range values {
		s.WriteString(" " + Quote(value))
	}
	s.WriteString(" )\n")
}

func milliseconds(d time.Duration) int { return int((d + time.Millisecond - 1) / time.Millisecond) }

// Script returns the runner of one call.
func Script(job *queue.Job, work *folder.Work) string {
	return withCode("#!"+Bash+" -p\n"+settingsOf(job, work), runnerSources...)
}

// runnerSources are the part that is the same for every call.
var runnerSources = []string{startSource, processesSource, watchSource, commandSource, taskSource, jobSource, sessionSource}

func settingsOf(job *queue.Job, work *folder.Work) string {
	var s settings
	s.text("dir", job.Dir)
	s.text("work", work.Dir)
	s.text("name", job.Title())
	s.text("var", job.Var)
	s.number("first", int(job.Whole.First))
	s.number("last", int(job.Whole.Last))
	log, logVar := job.Log, job.Var
	if job.Spool != "" {
		log, logVar = job.Spool+"/", ""
	} else if job.LogIsDevice() {
		logVar = ""
	}
	s.text("log", log)
	s.text("log_var", logVar)
	s.text("header", tasklog.HeaderFormat)
	s.text("error", tasklog.ErrorFormat)
	s.text("ending", tasklog.EndingFormat)
	s.text("command", job.Command)
	s.text("table", job.CommandTable)
	s.number("table_block", queue.TableBlock)
	s.text("stdin", job.Stdin)
	s.text("stdout", job.Stdout)
	s.text("prelude", prelude(job))
	s.list("wrapper", wrapper(job))
	s.list("named", folder.NamedPaths(job))
	s.text("warning", job.Signal)
	s.number("warn_ms", milliseconds(job.Warn.Before))
	s.number("continue", job.Continue)
	s.number("timeout_ms", milliseconds(job.TaskTimeout))
	s.number("grace_ms", milliseconds(job.OwnGrace()))
	s.text("grace_is_set", map[bool]string{true: "1"}[job.Grace > 0])
	s.text("reply", replyPrefix)
	return s.String()
}

// wrapper is started by a bash of its own, whose complaint names no script.
func wrapper(job *queue.Job) []string {
	if len(job.Wrapper) == 0 {
		return nil
	}
	return append([]string{Bash, "--norc", "-c", `exec -- "$@"`, "bash"}, job.Wrapper...)
}

// Wrapped is the command's own bash inside its wrapper, as the runner starts it. That notes how far it has come in
// run's start file, which should also be its descriptor 3. The runner must be installed, in case path.sh starts it.
func Wrapped(job *queue.Job, work *folder.Work, run, command string) []string {
	name := "bash"
	if _, err := os.Stat(job.Path("path.sh")); err == nil {
		name = work.Runner()
	}
	return append(wrapper(job), Bash, "--norc", "-c", prelude(job), name, run, command)
}

// prelude is what the command's own bash runs, given the run's marker and the command. It is one line,
// so that bash's messages count the command's. The caller's functions may hide any builtin.
func prelude(job *queue.Job) string {
	steps := []string{
		// A trap waits for the command. Without one, a signal to the whole job would
		// end this shell, and Slurm might lose track of a command that was handling the signal.
		`builtin trap 'builtin exit 143' TERM`,
		`builtin trap : USR1 USR2 ` + strings.TrimPrefix(job.Signal, "TERM"),
		`__kaldiq=("$@")`,
	}
	if len(job.Wrapper) > 0 {
		// A wrapper's status of 0 does not prove that it ran us. Some pass on no descriptor, and in some the folder is read-only.
		steps = append(steps, `if [[ -f /dev/fd/3 ]] && builtin echo entered=1 >&3; then exec 3>&-; else builtin echo entered=1 >>"$1.start"; fi 2>/dev/null`)
	}
	source := `builtin . ./path.sh`
	if job.Stdout != "" {
		source += ` 8>&1 >&2` // what it prints is no part of the task's data; kq_enter_again takes that back from 8
	}
	steps = append(steps,
		// The marks tell a path.sh that calls "exit 0" from a command that succeeded. It may start "$0" "$@" again.
		`if [[ -f path.sh ]]; then builtin set -- "$1"; { builtin echo sourcing=1 >>"$1.start"; } 2>/dev/null; `+source,
		`{ builtin echo sourcing=0 >>"${__kaldiq[0]}.start"; } 2>/dev/null || builtin :; BASH_ARGV0=bash; fi`,
		`[[ ${CUDA_VISIBLE_DEVICES-} != NoDevFiles ]] || builtin unset CUDA_VISIBLE_DEVICES`,
		`builtin set --`,
	)
	if job.Pipefail {
		steps = append(steps, `builtin set -o pipefail`)
	}
	return strings.Join(append(steps, `builtin eval -- "${__kaldiq[1]}"`), "; ")
}

// Permit is what one submission's jobs are to run.
type Permit struct {
	Launch int
	Tasks  queue.TaskSet
	// Pack is 0 for a pool.
	Jobs, Pack int
	// FirstIndex is the array index of the first job, or negative if it is no array.
	FirstIndex    int
	Threads       int
	Continuations int
	// A pool's time limits, if it has any.
	TaskTime, JobTime time.Duration
}

// Text is what the batch script reads.
func (p Permit) Text() string {
	var s settings
	s.number("launch", p.Launch)
	s.number("count", p.Tasks.Len())
	s.number("jobs", p.Jobs)
	s.number("pack", p.Pack)
	s.text("first_index", strings.TrimPrefix(strconv.Itoa(p.FirstIndex), "-1"))
	s.number("threads", max(p.Threads, 1))
	s.number("continuations", p.Continuations)
	s.number("limit_ms", milliseconds(p.TaskTime))
	s.number("job_seconds", int(p.JobTime/time.Second))
	s.WriteString("kq_spans=(")
	for _, span := range p.Tasks {
		fmt.Fprintf(&s, " %d %d", span.First, span.Last)
	}
	return s.String() + " )\n"
}

// NoPermit is the exit status of a job that found no permit: its call is over, or the node does not have its folder.
const NoPermit = 97

// BatchScript is what sbatch gets. It is short, because sites limit its size.
func BatchScript(workDir string, launch int) string {
	return fmt.Sprintf(`#!%s -p
kq_work=%s kq_stem=$kq_work/slurm/%d
if [[ ! -f $kq_stem.permit ]]; then
  # From 23.02, Slurm makes the folder of a job's output again.
  [[ -e $kq_work/pulse ]] || { command -p rm -f -- "$kq_stem".*out; command -p rmdir -- "$kq_work/slurm" "$kq_work"; }
  exit %d
fi
. "$kq_work/runner.sh" --job && . "$kq_stem.permit" && kq_run_job
`, Bash, Quote(workDir), launch, NoPermit)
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
