package runner

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/process"
	"kaldiq/queue/text"
)

// This file starts a task's command, in a bash of its own.

// Bash is the one that Kaldi's own launchers name.
const Bash = "/bin/bash"

// longestArgument is less than Linux allows.
const longestArgument = 100_000

// start returns the fault that goes with its error.
func (t *task) start() (fault queue.Fault, err error) {
	stdin, err := os.Open(queue.FileOf(cmp.Or(t.Job.Stdin, os.DevNull), t.Task))
	if err != nil {
		return queue.NoCommand, err
	}
	defer stdin.Close()
	// On a node it stays in our process group, because proctrack/pgid would lose track of another.
	child := process.Command{Env: t.environment(), Files: []*os.File{stdin, t.log, t.log}, OwnSession: t.role == onHost}
	if t.Job.Stdout != "" {
		if t.stdout, err = newCapture(queue.FileOf(t.Job.Stdout, t.Task)); err != nil {
			return queue.NoCommand, err
		}
		child.Files[1] = t.stdout.to
		defer t.stdout.to.Close()
	}
	// As run.pl does, a local task leaves path.sh to its caller; but what that has set may not hold in a container.
	t.marked = t.Job.Wrapper != nil || t.role != onHost && queue.Exists("path.sh")
	if err := t.addShell(&child, t.guardedCommand()); err != nil {
		return queue.NoCommand, err
	}
	_, err = t.tree.Start(child)
	return queue.NoProcess, err
}

// guardedCommand is the command as a line of bash, with --pipefail applied.
func (t *task) guardedCommand() (line string) {
	rule, marks := pipeRuleOf(&t.Job), t.work.Marker(t.RunID)+marksSuffix
	if t.Job.CommandTable == "" {
		line, t.stages = guardPipelines(t.command, rule, marks)
		return line
	}
	words := text.UnquoteAll(t.command)
	if len(words) > 2 && words[0] == "bash" && words[1] == "-c" { // as is each line of a file of commands
		words[2], t.stages = guardPipelines(words[2], rule, marks)
	}
	return "exec -- " + text.QuoteAll(words) // the first must not be taken for a builtin such as eval
}

// limits gives a command back the address space that was lifted for the runner.
func (r *runner) limits() string {
	if r.addressSpace == unlimited {
		return ""
	}
	return "builtin ulimit -S -v " + text.Quote(r.addressSpace) + " 2>/dev/null; "
}

const unlimited = "unlimited"

// marksDescriptor is where the prelude says how far it has come.
const marksDescriptor = 9

func (t *task) addShell(child *process.Command, line string) (err error) {
	run := t.work.Marker(t.RunID)
	if len(line) > longestArgument {
		if err := os.WriteFile(run+".command", []byte(line), folder.OwnersAlone); err != nil {
			return err
		}
		line = ". " + text.Quote(run+".command")
	}
	// Without --norc, a bash that seems to have been started by ssh reads ~/.bashrc.
	if !t.marked {
		child.Argv = []string{Bash, "--norc", "-c", "--", t.limits() + line, "bash"}
		return nil
	}
	name := "bash"
	if t.Job.Wrapper == nil || queue.Exists("path.sh") {
		name = t.Work + entrance
	}
	child.Argv = []string{Bash, "--norc", "-c", prelude(&t.Job), name, run, t.limits() + line}
	if t.Job.Wrapper != nil { // it is started by a bash of its own, whose complaint names no script
		child.Argv = append([]string{Bash, "--norc", "-c", t.limits() + "exec -- " + t.Job.Wrapper.Line() + ` "$@"`, "bash"}, child.Argv...)
	}
	if t.marks == nil {
		if t.marks, err = newPipe(); err != nil {
			return err
		}
	}
	child.Files = append(append(child.Files, make([]*os.File, marksDescriptor-len(child.Files))...), t.marks.to)
	return nil
}

// Marks tell a path.sh that calls "exit 0", or a wrapper that runs nothing, from a command that succeeded.
const (
	marksSuffix  = ".marks"
	sourcingMark = "sourcing"
	readyMark    = "ready"
)

// prelude is what the command's own bash runs, given the run's marker and the command. It is one line,
// so that bash's messages count the command's. The caller's functions may hide any builtin.
func prelude(job *queue.Job) string {
	source := `builtin . ./path.sh`
	if job.Stdout != "" {
		source += ` 8>&1 >&2` // what it prints is no part of the task's data; the entrance takes that back from 8
	}
	return strings.Join([]string{
		// A trap waits for the command. Without one, a signal to the whole job would end this shell, and with it a container.
		`builtin trap 'builtin exit 143' TERM`,
		`builtin trap : USR1 USR2 ` + strings.TrimPrefix(job.Signal, "TERM"),
		// Some containers pass on no descriptor, and in some the folder is read-only.
		`__kaldiq_mark() { if [[ -p /dev/fd/9 ]]; then builtin echo "$1" >&9; else builtin echo "$1" >>"$__kaldiq_run` + marksSuffix + `"; fi 2>/dev/null || builtin :; }`,
		// path.sh may start "$0" again, with or without "$@".
		`builtin export __kaldiq_run="$1" __kaldiq_line="$2"`,
		`if [[ -f path.sh ]]; then __kaldiq_mark ` + sourcingMark + `; ` + source + `; BASH_ARGV0=bash; fi`,
		`__kaldiq_mark ` + readyMark,
		`[[ ! -p /dev/fd/9 ]] || exec 9>&-`,
		`builtin export -n __kaldiq_run __kaldiq_line`,
		`builtin set --`,
		`builtin eval -- "$__kaldiq_line"`,
	}, "; ")
}

// entrance is the prelude's $0. Some path.sh start that again inside a container, where this program may be invisible.
const entrance = "/enter.sh"

// installEntrance writes that script, if the job has a path.sh to start it.
func installEntrance(job *queue.Job, work *folder.Work) error {
	if !queue.Exists(job.Path("path.sh")) {
		return nil
	}
	script := "#!" + Bash + " -p\n" + `set -- "${1:-$__kaldiq_run}" "${2:-$__kaldiq_line}"
[[ $1 && $2 ]] || { echo "kaldiq: this script runs only as part of its call" >&2; exit 1; }
`
	if stdout := Quote(job.Stdout); job.Stdout != "" {
		if strings.HasSuffix(job.Stdout, "/") {
			stdout += `"${__kaldiq_task%%.*}"`
		}
		script += fmt.Sprintf("__kaldiq_task=${1##*/}\nif [[ -p /dev/fd/8 ]]; then exec >&8 8>&-; else exec >>%s || exit; fi\n", stdout)
	}
	return queue.Publish(work.Dir+entrance, 0o755, script+fmt.Sprintf("exec %s --norc -c %s \"$0\" \"$@\"\n", Bash, Quote(prelude(job))))
}

// readMarks finds whether the command ran, and which stage of a pipeline its status is from.
func (t *task) readMarks() {
	var marks strings.Builder
	if t.marked {
		_ = t.marks.drain(&marks) // without them there is no proof
	}
	result := &t.result
	if t.marked && !strings.Contains(marks.String(), readyMark) || t.stages != nil && result.Code != 0 {
		path := t.work.Marker(t.RunID) + marksSuffix
		if content, err := os.ReadFile(path); err == nil {
			marks.Write(content)
			_ = os.Remove(path) // or it goes with the folder
		}
	}
	result.Stage = failedStage(marks.String(), t.stages, result.Code)
	switch {
	case !t.marked, strings.Contains(marks.String(), readyMark), t.isEnded(), result.Code == queue.StatusOutOfMemory:
	case strings.Contains(marks.String(), sourcingMark):
		result.Fault = queue.PathShExited
	case result.Code == 0:
		result.Fault = queue.NotWrapped
	}
}
