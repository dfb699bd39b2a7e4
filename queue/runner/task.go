package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/tasklog"
)

// Order is one run for a runner to make.
type Order struct {
	queue.RunID
	Threads, GPUs int
	// Limit is its --time, where it shares a job or a step and Slurm cannot enforce that.
	Limit time.Duration
}

// task is one run: it is claimed by begin, runs in run, and has its log and result ended by finish.
type task struct {
	*runner
	Order
	command string
	log     *os.File
	stdout  *capture
	result  queue.Result
	file    *folder.RunFile
	// stages has the text of each stage of the command's pipelines, and marked says that it has a prelude.
	stages []string
	marked bool
	// onKill, if set, is called as soon as something other than kaldiq begins to end the task.
	onKill func()

	watch
	delivery
	meter
}

// begin claims a run, and starts its log. If it fails, nothing may run.
func (r *runner) begin(order Order, element int) (*task, error) {
	file, err := r.work.Begin(order.RunID)
	if err != nil {
		return nil, err
	}
	t := &task{runner: r, Order: order, file: file, command: r.Job.CommandOf(order.Task)}
	t.result = queue.Result{
		Began: true, Code: 1, Node: r.node, Job: r.slurmJob, Element: element, Started: time.Now(), Unconfirmed: r.role == inSlot,
	}
	if r.role == onHost {
		t.result.PID = os.Getpid()
	}
	t.result.Fault = t.prepare()
	// Only now does the client take the log for this run's.
	return t, file.Write(t.result)
}

func (t *task) prepare() queue.Fault {
	if os.Chdir(t.Job.Dir) != nil {
		return queue.NoFolder
	}
	folder.ReopenFolders(t.named, t.Job.Var, t.Task)
	switch {
	case t.startLog() != nil:
		return queue.NoLog
	case t.command == "":
		return queue.NoCommand
	}
	return ""
}

func (t *task) startLog() (err error) {
	path, flags := t.Job.LogFile(t.Task), os.O_RDWR|os.O_CREATE|os.O_TRUNC|os.O_APPEND
	isDevice := t.Job.LogIsDevice() && t.Job.Spool == ""
	if isDevice {
		flags = os.O_WRONLY | os.O_APPEND
	} else if t.Restart > 0 && (tasklog.IsOfJob(path, t.slurmJob) || tasklog.StartOf(path) == "") { // a "> /dev/stderr" takes the header away
		_, _ = tasklog.Keep(path) // the run goes on in any case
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
	if _, err = t.log.Seek(0, 1); errors.Is(err, syscall.ESPIPE) && !isDevice {
		return err // a named pipe, which would fill up
	}
	where := t.node
	if t.slurmJob != "" {
		where += " as Slurm job " + t.slurmJob
	}
	if _, err = t.log.WriteString(tasklog.Header(where, t.result.Started, t.command)); err != nil || t.role == onHost {
		return err
	}
	return folder.Send(t.log)
}

// writeLines adds lines of our own to the log, after whatever the command left unended.
func (t *task) writeLines(lines string) error {
	if last, _, err := tasklog.Tail(t.log, 1); err == nil && last != "\n" && last != "" {
		lines = "\n" + lines
	}
	_, err := t.log.WriteString(lines)
	return err
}

// say tells whoever reads the log what we have done.
func (t *task) say(message string) { _ = t.writeLines("# kaldiq: " + message + "\n") } // its ending shows a full disk

// note writes down what is known so far, in case we are killed before the end.
func (t *task) note() { _ = t.file.Write(t.result) } // finish writes it again

// run runs the command until the task is over.
func (t *task) run() {
	if t.result.Fault != "" {
		return
	}
	t.result.EarlierKill = t.cgroup.kills > 0
	t.clearMeetingFile()
	if fault, err := t.start(); err != nil {
		t.say("cannot start the command: " + err.Error())
		t.result.Fault = fault
		_ = t.stdout.finish()
		return
	}
	t.supervise()
	exit := t.tree.Reap()
	if exit.Ended {
		t.result.Code = exit.Code
	}
	if !t.result.Steps { // or all that was measured is srun itself
		t.result.CPU, t.result.Peak = &exit.CPU, max(t.result.Peak, exit.Peak)
	}
	t.result.OutOfMemory = t.cgroup.hasKilled()
	t.readMarks()
	t.blameFirstRank()
	if t.stdout.finish() != nil {
		t.result.Fault = queue.NoCommand
	}
}

// finish ends the log and the result. It fails if the client has given up on the run, and so has ended the log itself.
func (t *task) finish() error {
	t.result.Ended, t.result.Finished = true, time.Now()
	err := t.file.Check()
	if t.log != nil {
		var unwritten error
		if err == nil && t.result.Fault != queue.NoLog {
			unwritten = t.writeLines(t.ending())
		}
		if errors.Join(unwritten, t.log.Close()) != nil {
			t.result.Fault = queue.NoLog
		}
	}
	if err != nil {
		return err
	}
	return t.file.End(t.result, t.role == inJob)
}

// ending is the log's last lines, by what the run knows of itself. The client rewrites them if Slurm knows better.
func (t *task) ending() string {
	evidence := engine.Evidence{Result: t.result, Policy: t.Job.Policy, Request: queue.Resources{Threads: t.Threads, Time: t.Limit}}
	evidence.Result.Unconfirmed, evidence.Status = false, queue.JobStatus{Phase: queue.Over, Cause: t.result.Continued}
	return tasklog.Ending(queue.Outcome{Verdict: engine.Judge(evidence), Started: t.result.Started, Ended: t.result.Finished, Request: evidence.Request})
}

// Marker is the entry in the environment by which a run's processes can be told where no runner can adopt them.
func Marker(work *folder.Work, id queue.RunID) string { return "KALDIQ_RUN=" + work.Marker(id) }

// marker has a name that srun passes on, whatever --export says.
func (t *task) marker() string {
	if t.role == onHost {
		return Marker(t.work, t.RunID)
	}
	return "SLURM_" + Marker(t.work, t.RunID)
}

// environment gives a task on Slurm the variables of an element of one plain array, however it was submitted.
func (t *task) environment() environment {
	env := t.env
	if t.Job.Followed || t.Job.StallTimeout > 0 { // or Python would keep what it prints until it has 8 kB
		env = env.withDefault("PYTHONUNBUFFERED", "1")
	}
	if t.role != onHost {
		env = t.forRanks(env)
	}
	if t.role == onHost || t.Job.Var == "" {
		return env.with(t.marker())
	}
	number := strconv.Itoa(int(t.Task))
	if env.get("SLURM_ARRAY_TASK_ID") != number { // with another index, it would name another task's job
		env = env.without("SLURM_ARRAY_JOB_ID")
	}
	whole := t.Job.Whole
	return env.with(append(strings.Fields(fmt.Sprintf(
		"SLURM_ARRAY_TASK_ID=%s SLURM_ARRAY_TASK_MIN=%d SLURM_ARRAY_TASK_MAX=%d SLURM_ARRAY_TASK_COUNT=%d SLURM_ARRAY_TASK_STEP=1",
		number, whole.First, whole.Last, whole.Len())), t.marker())...)
}
