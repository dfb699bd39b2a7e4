//go:build !linux

package process

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

func isZombie(int) bool { return false }

func arguments(pid int) string {
	line, _ := exec.Command("ps", "-ww", "-o", "command=", "-p", strconv.Itoa(pid)).Output()
	return string(line)
}

// Find knows only whether the process group has any process left.
func (t *Tree) Find(bool) int {
	if t.Group > 0 && syscall.Kill(-t.Group, 0) == nil {
		return 1
	}
	return 0
}

func (t *Tree) signal(signal syscall.Signal) {
	if t.Group > 0 {
		_ = syscall.Kill(-t.Group, signal) // the next Find shows whether it worked
	}
}

// Pipe returns the two ends of one.
func Pipe() (from, to *os.File, err error) { return os.Pipe() }
