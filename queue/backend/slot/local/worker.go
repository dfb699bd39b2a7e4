package local

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"syscall"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/process"
	"kaldiq/queue/runner"
)

// worker is a runner on this machine, as a slot.Slot. It ends its task and itself if its socket closes, as that does when we die.
type worker struct {
	pool    *Pool
	request queue.Resources
	gpus    lease

	pid    int
	socket *os.File
	line   *runner.Line
	// end returns its exit status. Its task is gone by then.
	end func() int
}

func (w *worker) start() error {
	spec := runner.NewSpec(w.pool.job, w.pool.work, runner.Programs{})
	command, err := spec.LocalCommand()
	if err != nil {
		return err
	}
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	w.socket = process.Pollable(ends[0])
	theirs := os.NewFile(uintptr(ends[1]), "socket")
	defer theirs.Close()
	// With the locks among its descriptors, the devices of a call that is killed are free once the task has gone, and not before.
	command.Env, command.Files = w.gpus.env(), append([]*os.File{theirs, os.Stdout, os.Stderr}, w.gpus.locks...)
	if w.pid, err = process.Start(command); err != nil {
		return errors.Join(err, w.socket.Close())
	}
	w.line = spec.Call(runner.Caller{}, w.socket, w.socket)
	w.end = sync.OnceValue(func() int {
		_ = w.socket.Close()
		return process.Wait(w.pid)
	})
	return nil
}

func (w *worker) Request() queue.Resources { return w.request }

// Run implements slot.Slot.
func (w *worker) Run(ctx context.Context, id queue.RunID) (report slot.Report) {
	heard, notes, err := w.line.Run(ctx, runner.Order{RunID: id, Threads: w.request.Threads, GPUs: w.request.GPUs})
	report.Status = queue.JobStatus{Phase: queue.Over, Detail: strings.TrimSpace(strings.TrimPrefix(notes, "kaldiq: "))}
	if errors.Is(err, os.ErrDeadlineExceeded) { // it has had its grace, and may have been stopped
		_ = syscall.Kill(-w.pid, syscall.SIGKILL)
	}
	report.Result = w.pool.work.Read(id, true)
	if report.Spent = heard.Kind != runner.Done || report.Result.Terminated || ctx.Err() != nil; !report.Spent {
		return report
	}
	if status := w.end(); heard.Kind == "" && status > queue.StatusSignalBase {
		report.Status.Signal = status - queue.StatusSignalBase
	} else if !report.Result.Began && notes != "" {
		report.Status.Fault = queue.NoWorkFolder
	}
	return report
}

func (w *worker) Release(bool) {
	w.end()
	w.gpus.release()
	w.pool.out--
	w.pool.lent[w.request]--
}
