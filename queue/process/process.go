// Package process is one tree of processes: it starts, finds, signals, weighs and reaps them.
package process

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue"
)

// Command describes a child.
type Command struct {
	// Path is the program, if that is not Argv[0].
	Path      string
	Argv, Env []string
	Dir       string
	// Files are its descriptors from 0. One that is nil is closed.
	Files []*os.File
	// OwnSession keeps a terminal's signals from it, and its own "kill 0" from us.
	OwnSession bool
}

// IsShortage reports whether an error says that the machine or the user has run out of processes, memory or descriptors.
func IsShortage(err error) bool {
	return errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// shortagePatience is how long a shortage gets to pass.
const shortagePatience = 30 * time.Second

// Start starts a child, and returns its id. Unlike os/exec, it needs no thread to wait for it.
func Start(c Command) (pid int, err error) {
	defer runtime.KeepAlive(c)
	attributes := &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Sys: &syscall.SysProcAttr{Setsid: c.OwnSession}}
	for _, file := range c.Files {
		attributes.Files = append(attributes.Files, file.Fd())
	}
	for pause, began := 50*time.Millisecond, time.Now(); ; pause = min(2*pause, time.Second) {
		pid, err = syscall.ForkExec(cmp.Or(c.Path, c.Argv[0]), c.Argv, attributes)
		if !IsShortage(err) || time.Since(began) > shortagePatience {
			return pid, err
		}
		time.Sleep(pause)
	}
}

// Wait reaps a child, and returns its status as a shell gives it.
func Wait(pid int) int {
	for {
		var status syscall.WaitStatus
		switch _, err := syscall.Wait4(pid, &status, 0, nil); {
		case err == nil:
			return shellStatus(status)
		case !errors.Is(err, syscall.EINTR):
			return 1 // its status is lost, and that is no proof of success
		}
	}
}

func shellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return queue.StatusSignalBase + int(status.Signal())
	}
	return status.ExitStatus()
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
func Runs(pid int, text string) bool {
	return Alive(pid) && strings.Contains(strings.Join(Arguments(pid), " "), text)
}

// Member is a process as it was when we looked.
type Member struct {
	PID, Parent int
	Name        string
	// Fork says that it has started no program of its own, and so has its parent's handlers and a stale copy of its state.
	Fork bool
	// Busy says that it runs, or waits for a disk.
	Busy     bool
	Resident queue.Size

	session int
	ticks   uint64
}

// Signal sends a signal. The next look shows whether it worked.
func (m Member) Signal(signal syscall.Signal) { _ = syscall.Kill(m.PID, signal) }

// killPatience is for a process that waits for a file server, and so cannot be killed.
const killPatience = 2 * time.Second

// Kill sends SIGKILL until find has none left.
func Kill(find func() []Member) {
	for began, pause := time.Now(), time.Millisecond; time.Since(began) < killPatience; pause = min(2*pause, 50*time.Millisecond) {
		members := find()
		if len(members) == 0 {
			return
		}
		for _, m := range members {
			m.Signal(syscall.SIGKILL)
		}
		time.Sleep(pause)
	}
}

// Figure finds a number in lines like "Pss:  12 kB" or "anon 4096".
func Figure(content []byte, name string) int64 {
	for line := range bytes.Lines(content) {
		if rest, found := bytes.CutPrefix(line, []byte(name)); found && len(rest) > 0 && rest[0] <= ' ' {
			number, _, _ := bytes.Cut(bytes.TrimSpace(rest), []byte(" "))
			value, _ := strconv.ParseInt(string(number), 10, 64)
			return value
		}
	}
	return 0
}
