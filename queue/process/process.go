// Package process starts, measures and ends the processes of a local task.
package process

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue"
)

// Marker is the entry in the environment by which a run's processes can be told, even a daemon among them.
func Marker(run string) string { return "KALDIQ_RUN=" + run }

// Spec describes a child.
type Spec struct {
	Argv, Env   []string
	Dir, Marker string
	// Files are its stdin, stdout and stderr, and any more that it is to keep open.
	Files []*os.File
}

// Child is a process in a session of its own, where it does not hear the terminal's signals.
type Child struct {
	PID    int
	marker string
}

// forkPatience is how long a machine that is out of processes or memory gets to recover.
const forkPatience = 5 * time.Second

// Start starts a program.
func Start(path string, spec Spec) (Child, error) {
	defer runtime.KeepAlive(spec)
	attributes := &syscall.ProcAttr{
		Dir: spec.Dir, Env: append(slices.Clip(spec.Env), spec.Marker), Sys: &syscall.SysProcAttr{Setsid: true},
	}
	for _, file := range spec.Files {
		attributes.Files = append(attributes.Files, file.Fd())
	}
	for pause, began := 50*time.Millisecond, time.Now(); ; pause *= 2 {
		pid, err := syscall.ForkExec(path, spec.Argv, attributes)
		shortage := errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EMFILE)
		if !shortage || time.Since(began) > forkPatience {
			return Child{pid, spec.Marker}, err
		}
		time.Sleep(pause)
	}
}

// Exit is how a child ended.
type Exit struct {
	// Code is 128 and the signal for one that was killed, as in a shell.
	Code              int
	Stopped, TimedOut bool
	CPU               time.Duration
	Peak              queue.Size
}

// Wait waits for the child, and ends it if ctx does or the timeout passes. Unless it
// succeeded, all that it started is then gone too; a success's children stay, as under run.pl.
func (c Child) Wait(ctx context.Context, timeout, grace time.Duration) (exit Exit) {
	var mu sync.Mutex // for tree, exit and over, once a timer has fired
	tree, began, over := Tree{Group: c.PID, Marker: c.marker}, time.Now(), false
	unlessOver := func(do func()) func() {
		return func() {
			mu.Lock()
			defer mu.Unlock()
			if !over {
				do()
			}
		}
	}
	end := func(why *bool) func() { return unlessOver(func() { *why, over = true, true; tree.End(grace) }) }
	defer context.AfterFunc(ctx, end(&exit.Stopped))()
	if timeout > 0 {
		defer time.AfterFunc(timeout, end(&exit.TimedOut)).Stop()
	}
	var sampler *time.Timer
	mu.Lock()
	sampler = time.AfterFunc(100*time.Millisecond, unlessOver(func() {
		tree.Find(false)
		exit.Peak = max(exit.Peak, tree.Memory)
		sampler.Reset(min(time.Since(began)/2+100*time.Millisecond, time.Second))
	}))
	mu.Unlock()

	var status syscall.WaitStatus
	var usage syscall.Rusage
	var err error = syscall.EINTR
	for errors.Is(err, syscall.EINTR) {
		_, err = syscall.Wait4(c.PID, &status, 0, &usage)
	}
	mu.Lock()
	defer mu.Unlock()
	sampler.Stop()
	over, exit.Code, exit.CPU = true, status.ExitStatus(), time.Duration(usage.Utime.Nano()+usage.Stime.Nano())
	if err != nil {
		exit.Code = 1 // its status is lost, and that is no proof of success
	} else if status.Signaled() {
		exit.Code = queue.StatusSignalBase + int(status.Signal())
	}
	if tree.Young = time.Since(began) < time.Second; exit.Code != 0 && !exit.Stopped && !exit.TimedOut {
		tree.End(grace)
	}
	return exit
}

// Tree is the processes of one run.
type Tree struct {
	// Group is its first process and that one's process group, or 0 if that id may since have gone to another.
	Group  int
	Marker string
	// Young says that it began so recently that its processes have higher ids than Group, unless those have wrapped.
	Young bool
	// Memory is the larger of their memory now, and any one's high-water mark.
	Memory queue.Size

	// members has each process before its children, which their ids do not once those have wrapped.
	members []int
}

// End sends SIGTERM and, after the grace, SIGKILL. It returns once they have gone.
func (t *Tree) End(grace time.Duration) {
	if t.Find(true) == 0 {
		return
	}
	t.signal(syscall.SIGTERM)
	t.signal(syscall.SIGCONT)
	const killPatience = 2 * time.Second // one that waits for a file server cannot be killed
	for began, pause := time.Now(), time.Millisecond; t.Find(false) > 0 || t.Find(true) > 0; pause = min(2*pause, 50*time.Millisecond) {
		if waited := time.Since(began); waited > grace+killPatience {
			return
		} else if waited >= grace {
			t.signal(syscall.SIGKILL)
		}
		time.Sleep(pause)
	}
}

// Alive reports whether a process on this machine is running. A zombie is not.
func Alive(pid int) bool {
	if pid <= 0 {
		return false
	}
	err := syscall.Kill(pid, 0)
	return (err == nil || errors.Is(err, syscall.EPERM)) && !isZombie(pid)
}

// Runs reports whether a process is alive and has text in its arguments, which
// tells it from a later one with the same id.
func Runs(pid int, text string) bool { return Alive(pid) && strings.Contains(arguments(pid), text) }
