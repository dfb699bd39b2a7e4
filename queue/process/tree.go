package process

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue"
)

// Tree is a command that this process has started, with all that it starts in turn. We adopt their orphans,
// so none can be missed; but as an orphan does not say whose it was, a process has one Tree, and that one command at a time.
type Tree struct {
	// Changed says that Reap has work to do.
	Changed chan os.Signal

	// mu is for helpers, and for a Members on another goroutine.
	mu      sync.Mutex
	command int
	// helpers has the sessions of the programs that we run for ourselves.
	helpers []int

	exit Exit
}

// Exit is what is known of the processes that have been reaped.
type Exit struct {
	// Ended says that the command is among them. Code is then its status, as a shell gives it.
	Ended bool
	Code  int
	CPU   time.Duration
	// Peak is the kernel's high-water mark for the largest one.
	Peak queue.Size
}

// Adopt makes this process the parent of its descendants' orphans.
func Adopt() *Tree {
	t := &Tree{Changed: make(chan os.Signal, 1)}
	signal.Notify(t.Changed, syscall.SIGCHLD)
	becomeSubreaper()
	return t
}

// Start starts the next command, and returns its id.
func (t *Tree) Start(c Command) (pid int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.command, err = Start(c)
	t.exit = Exit{}
	return t.command, err
}

// Reap collects the children that have ended. It does not block.
func (t *Tree) Reap() Exit {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		var status syscall.WaitStatus
		var usage syscall.Rusage
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, &usage)
		if pid <= 0 {
			return t.exit
		}
		if i := slices.Index(t.helpers, pid); i >= 0 {
			t.helpers = slices.Delete(t.helpers, i, i+1)
			continue
		}
		t.exit.CPU += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		t.exit.Peak = max(t.exit.Peak, queue.Size(usage.Maxrss)*maxrssUnit)
		if pid == t.command && !t.exit.Ended {
			t.exit.Ended, t.exit.Code = true, shellStatus(status)
		}
	}
}

// Members lists those that live, each before its children. Its cost does not grow with the machine's other processes.
func (t *Tree) Members() []Member {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(t.descendants(), func(m Member) bool { return slices.Contains(t.helpers, m.session) })
}

// Kill kills them all.
func (t *Tree) Kill() {
	Kill(func() []Member {
		t.Reap()
		return t.Members()
	})
}

// Ask runs a program that is no part of the tree, and returns what it prints within a time limit.
// os/exec would not do, since Reap takes every child's status.
func (t *Tree) Ask(c Command, limit time.Duration) (output string, answered bool) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return "", false
	}
	defer null.Close()
	from, to, err := os.Pipe()
	if err != nil {
		return "", false
	}
	defer from.Close()
	c.Files, c.OwnSession = []*os.File{null, to, null}, true
	t.mu.Lock()
	pid, err := Start(c)
	if err == nil {
		t.helpers = append(t.helpers, pid)
	}
	t.mu.Unlock()
	if errors.Join(err, to.Close(), from.SetReadDeadline(time.Now().Add(limit))) != nil {
		return "", false
	}
	content, err := io.ReadAll(io.LimitReader(from, 1<<20))
	if err != nil {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
	}
	return string(content), err == nil
}

// DismissHelpers kills those that are still running. Each leads a group of its own.
func (t *Tree) DismissHelpers() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, pid := range t.helpers {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
	}
}
