//go:build !linux

package process

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"kaldiq/queue"
)

// Without /proc or a subreaper, all that is known of a tree is whether its command's process group has any process left.

const maxrssUnit = 1

func becomeSubreaper() {}

func isZombie(int) bool { return false }

func (t *Tree) descendants() []Member {
	if t.command > 0 && syscall.Kill(-t.command, 0) == nil {
		return []Member{{PID: -t.command, Name: "its process group"}}
	}
	return nil
}

// Self is a path to this program.
func Self() (string, error) { return os.Executable() }

// Arguments is a process's command line, as one word.
func Arguments(pid int) []string {
	line, _ := exec.Command("ps", "-ww", "-o", "command=", "-p", strconv.Itoa(pid)).Output()
	return []string{string(line)}
}

// Marked finds none.
func Marked(func(env []string) bool) []Member { return nil }

// Room knows of no limit.
func Room(wanted int) int { return wanted }

func (Member) Handles(syscall.Signal) bool   { return false }
func (Member) Share() queue.Size             { return 0 }
func (Member) Progress() uint64              { return 0 }
func (Member) Pipes() (reads, writes []Pipe) { return nil, nil }
