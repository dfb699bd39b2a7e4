package local

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/process"
	"kaldiq/queue/runner"
)

// worker is a runner on this machine. It ends its task and itself if its socket closes, as that does when we die.
type worker struct {
	pid    int
	socket *os.File
	line   *runner.Line
	// ended says that it takes no more, and has been waited for.
	ended bool
}

func startWorker(spec runner.Spec, gpus *lease) (*worker, error) {
	command, err := spec.LocalCommand()
	if err != nil {
		return nil, err
	}
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	w, theirs := &worker{socket: process.Pollable(ends[0])}, os.NewFile(uintptr(ends[1]), "socket")
	defer theirs.Close()
	command.Env, command.Files = gpus.env(os.Environ()), gpus.files(theirs, os.Stdout, os.Stderr)
	if w.pid, err = process.Start(command); err != nil {
		return nil, errors.Join(err, w.socket.Close())
	}
	w.line = spec.Call(runner.Caller{}, w.socket, w.socket)
	return w, nil
}

// dismiss has an idle one exit.
func (w *worker) dismiss() {
	if !w.ended {
		_, _ = w.line.End(), w.socket.Close() // one that has died needs no telling
	}
}

// wait returns its exit status. Its task is gone by then.
func (w *worker) wait() int {
	if w.ended {
		return 0
	}
	w.ended = true
	_ = w.socket.Close()
	return process.Wait(w.pid)
}

// lent is a worker as a slot.Slot.
type lent struct {
	*worker
	pool    *Pool
	request queue.Resources
	gpus    *lease
}

func (l *lent) Request() queue.Resources { return l.request }

// Run implements slot.Slot.
func (l *lent) Run(ctx context.Context, id queue.RunID) (report slot.Report) {
	heard, notes, err := l.line.Run(ctx, runner.Order{RunID: id, Threads: l.request.Threads, GPUs: l.request.GPUs})
	report.Status = queue.JobStatus{Phase: queue.Over, Detail: strings.TrimSpace(strings.TrimPrefix(notes, "kaldiq: "))}
	if errors.Is(err, os.ErrDeadlineExceeded) { // it has had its grace, and may have been stopped
		_ = syscall.Kill(-l.pid, syscall.SIGKILL)
	}
	report.Result = l.pool.work.Read(id, true)
	if report.Spent = heard.Kind != runner.Done || report.Result.Terminated || ctx.Err() != nil; !report.Spent {
		return report
	}
	if status := l.wait(); heard.Kind == "" && status > queue.StatusSignalBase {
		report.Status.Signal = status - queue.StatusSignalBase
	} else if !report.Result.Began && notes != "" {
		report.Status.Fault = queue.NoWorkFolder
	}
	return report
}

func (l *lent) Release(bool) {
	p := l.pool
	p.out--
	p.lent[l.request]--
	if l.gpus == nil && !l.ended {
		p.idle = append(p.idle, l.worker)
		return
	}
	l.dismiss()
	l.wait()
	l.gpus.release()
}
