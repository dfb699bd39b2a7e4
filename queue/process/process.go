// Package process starts the children that run tasks, so that they neither
// hear the terminal's signals nor outlive us.
package process

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Exit is how a child ended.
type Exit struct {
	Code, Signal int
	// Stderr is the start of what it wrote there.
	Stderr string
}

// Spec describes a child.
type Spec struct {
	Argv []string
	Env  []string // nil inherits ours
	// These may be nil; stderr then goes to Exit.
	Stdin, Stdout, Stderr *os.File
	// Extra are descriptors 3 and up.
	Extra []*os.File
	// KillAfter is how long after SIGTERM it gets SIGKILL.
	KillAfter time.Duration
}

// forkPatience is how long a machine that is out of processes or memory gets to recover.
const forkPatience = 5 * time.Second

// Run runs a child to its end, in a session of its own. It gets SIGTERM when
// ctx ends and, on Linux, when we die. An error means that it never started.
func Run(ctx context.Context, spec Spec) (Exit, error) {
	for pause, began := 50*time.Millisecond, time.Now(); ; pause *= 2 {
		stderr := &head{}
		cmd := exec.CommandContext(ctx, spec.Argv[0], spec.Argv[1:]...)
		cmd.Env, cmd.Stderr, cmd.SysProcAttr = spec.Env, stderr, attributes()
		cmd.ExtraFiles = spec.Extra
		if spec.Stdin != nil {
			cmd.Stdin = spec.Stdin
		}
		if spec.Stdout != nil {
			cmd.Stdout = spec.Stdout
		}
		if spec.Stderr != nil {
			cmd.Stderr = spec.Stderr
		}
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		cmd.WaitDelay = spec.KillAfter
		err := cmd.Start()
		if err == nil {
			_ = cmd.Wait() // ProcessState has all that we need
			return exitOf(cmd.ProcessState, string(stderr.kept)), nil
		}
		if !isShortage(err) || time.Since(began) > forkPatience {
			return Exit{}, err
		}
		time.Sleep(pause)
	}
}

func isShortage(err error) bool {
	return errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EMFILE)
}

func exitOf(state *os.ProcessState, stderr string) Exit {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return Exit{Signal: int(status.Signal()), Stderr: stderr}
	}
	return Exit{Code: state.ExitCode(), Stderr: stderr}
}

// head keeps the start of a stream.
type head struct{ kept []byte }

func (h *head) Write(p []byte) (int, error) {
	h.kept = append(h.kept, p[:min(len(p), 16<<10-len(h.kept))]...)
	return len(p), nil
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
