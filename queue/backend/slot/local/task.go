package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/folder"
	"kaldiq/queue/process"
	"kaldiq/queue/runner"
	"kaldiq/queue/tasklog"
	"kaldiq/queue/text"
)

// Run implements slot.Slot.
func (w *worker) Run(ctx context.Context, id queue.RunID) slot.Report {
	p := w.pool
	shared, err := p.shared()
	var file folder.ResultFile
	if err == nil && ctx.Err() == nil {
		file, err = p.work.Begin(id)
	}
	if err != nil || ctx.Err() != nil && file == (folder.ResultFile{}) {
		return slot.Report{Spent: true, Status: queue.JobStatus{Fault: queue.NoWorkFolder, Detail: fmt.Sprint(cmp.Or(err, ctx.Err()))}}
	}
	t := &task{
		worker: w, id: id, file: file, stdin: shared.null, command: p.commands(id.Task),
		result: queue.Result{Began: true, Ended: true, Code: 1, Node: p.host, Started: time.Now(), CPU: new(time.Duration)},
	}
	status := t.run(ctx)
	t.result.Finished = time.Now()
	t.endLog()
	_ = file.End(t.result) // it is only for a later client
	return slot.Report{Result: t.result, Status: status}
}

// task is one run.
type task struct {
	*worker
	id         queue.RunID
	file       folder.ResultFile
	command    string
	log, stdin *os.File
	result     queue.Result
}

func (t *task) run(ctx context.Context) queue.JobStatus {
	job, over := t.pool.job, queue.JobStatus{Phase: queue.Over}
	if t.startLog() != nil {
		t.result.Fault = queue.NoLog
		return over
	}
	stdout, err := t.openFiles()
	if job.Stdin != "" && err == nil {
		defer t.stdin.Close()
	}
	if err != nil || t.command == "" {
		t.result.Fault = queue.NoCommand
		return over
	}
	child, err := t.start(stdout.writer(t.log))
	stdout.started()
	t.result.PID = child.PID
	t.file.Started(t.result)
	if err != nil {
		_ = stdout.finish()
		over.Cause, over.Detail = queue.Setup, fmt.Sprintf("cannot start bash: %v; try a lower --max-jobs-run", err)
		return over
	}
	exit := child.Wait(ctx, job.TaskTimeout, job.OwnGrace())
	t.result.Code, t.result.CPU, t.result.Peak, t.result.Terminated = exit.Code, &exit.CPU, exit.Peak, exit.Stopped
	if exit.TimedOut {
		t.result.Limit = queue.TaskTimeout
	}
	if job.Wrapper != nil {
		t.result.Fault = t.wrappedFault(exit)
	}
	switch {
	case stdout.finish() != nil:
		t.result.Fault = queue.NoCommand
	case job.Stdout != "" && job.CommandTable == "" && exit.Code == queue.StatusSignalBase+int(syscall.SIGPIPE):
		t.result.Code = 0 // we read to the end, so a broken pipe was the command's own doing, as in "sort | head"
	}
	return over
}

func (t *task) startLog() (err error) {
	job := t.pool.job
	path, flags := job.LogFile(t.id.Task), os.O_RDWR|os.O_CREATE|os.O_TRUNC|os.O_APPEND
	if job.LogIsDevice() && job.Spool == "" { // it may be /dev/stdout, which must mean ours
		flags = os.O_WRONLY | os.O_APPEND
	}
	if t.log, err = folder.OpenPlain(path, flags); errors.Is(err, fs.ErrNotExist) {
		dir, _ := filepath.Split(path)
		if err = os.MkdirAll(dir+".", 0o777); err == nil {
			t.log, err = folder.OpenPlain(path, flags)
		}
	}
	if err != nil {
		return err
	}
	if _, err = t.log.Seek(0, 1); errors.Is(err, syscall.ESPIPE) && !job.LogIsDevice() {
		return err // a named pipe, which would fill up
	}
	_, err = t.log.WriteString(tasklog.Header(t.pool.host, t.result.Started, t.command))
	return err
}

// endLog writes what the bash runner would. The client rewrites it when it knows a better cause.
func (t *task) endLog() {
	if t.log == nil {
		return
	}
	r := &t.result
	o := queue.Outcome{Verdict: queue.Verdict{OK: r.Clean(), Code: r.Code}, Started: r.Started, Ended: r.Finished, Request: t.request}
	o.Fact = fmt.Sprint("exit status ", o.Status())
	ending := tasklog.Ending(o)
	if last, _, err := tasklog.Tail(t.log, 1); err == nil && last != "\n" && last != "" {
		ending = "\n" + ending
	}
	var err error
	if r.Fault != queue.NoLog {
		_, err = t.log.WriteString(ending)
	}
	if errors.Join(err, t.log.Close()) != nil {
		r.Fault = queue.NoLog
	}
}

func (t *task) openFiles() (stdout *capture, err error) {
	job := t.pool.job
	if job.Stdin != "" {
		if t.stdin, err = os.Open(queue.FileOf(job.Stdin, t.id.Task)); err != nil {
			return nil, err
		}
	}
	if job.Stdout == "" {
		return nil, nil
	}
	return newCapture(queue.FileOf(job.Stdout, t.id.Task))
}

// longestArgument is less than Linux allows.
const longestArgument = 100_000

func (t *task) start(stdout *os.File) (process.Child, error) {
	p, job := t.pool, t.pool.job
	marker := p.work.Marker(t.id)
	spec := process.Spec{Dir: job.Dir, Env: t.gpus.env(p.env), Marker: process.Marker(marker), Files: t.gpus.files(t.stdin, stdout, t.log)}
	line := t.command
	if job.CommandTable != "" {
		// A table holds argument lists. If one cannot be run as it is, bash does that or says why not.
		line = "exec -- " + line
		if spec.Argv = text.UnquoteAll(t.command); job.Wrapper == nil {
			if child, err := process.Start(p.program(spec.Argv[0]), spec); err == nil {
				return child, nil
			}
		}
	}
	if len(line) > longestArgument {
		if err := os.WriteFile(marker+".command", []byte(line), 0o666); err != nil {
			return process.Child{}, err
		}
		line = ". " + text.Quote(marker+".command")
	}
	// Without --norc, a bash that seems to have been started by ssh reads ~/.bashrc.
	switch {
	case job.Wrapper != nil:
		// As run.pl does, we leave path.sh to the caller; but what that has set may not hold in a container.
		marks, err := folder.OpenPlain(t.marks()+".start", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		if err != nil {
			return process.Child{}, err
		}
		defer marks.Close()
		spec.Argv, spec.Files = runner.Wrapped(job, p.work, t.marks(), line), slices.Insert(spec.Files, 3, marks)
	case job.Pipefail:
		spec.Argv = []string{runner.Bash, "--norc", "-o", "pipefail", "-c", "--", line, "bash"}
	default:
		spec.Argv = []string{runner.Bash, "--norc", "-c", "--", line, "bash"}
	}
	return process.Start(runner.Bash, spec)
}

// marks stands for the run where a wrapped bash notes how far it has come, since the run's own file is ours.
func (t *task) marks() string { return t.pool.work.Marker(t.id) + ".wrapped" }

// wrappedFault says what kept a wrapped command from running, if anything did.
func (t *task) wrappedFault(exit process.Exit) queue.Fault {
	marks, _ := os.ReadFile(t.marks() + ".start") // without them there is no proof
	_ = os.Remove(t.marks() + ".start")           // or they go with the folder
	switch {
	case exit.Stopped || exit.TimedOut:
	case strings.HasSuffix(string(marks), "sourcing=1\n"):
		return queue.PathShExited
	case exit.Code == 0 && !strings.Contains(string(marks), "entered=1\n"):
		return queue.NotWrapped
	}
	return ""
}

// program finds a command on PATH, once.
func (p *Pool) program(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	path, known := p.programs.Load(name)
	if !known {
		found, err := exec.LookPath(name)
		if path = found; err != nil {
			return ""
		}
		p.programs.Store(name, path)
	}
	found, _ := path.(string)
	return found
}
