package process

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
)

func read(pid int, file string) []byte {
	content, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + file) // one that has ended has nothing
	return content
}

func isZombie(pid int) bool {
	stat := read(pid, "stat")
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" Z"))
}

func arguments(pid int) string { return string(read(pid, "cmdline")) }

func numbered(dir string) (numbers []int) {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(-1)
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// Find counts the processes that live: those known before, and all that they have started.
// That does not grow with the machine. With orphans it does, and finds those whose parents have died.
func (t *Tree) Find(orphans bool) int {
	roots := t.members
	if roots == nil && t.Group > 0 {
		roots = []int{t.Group}
	}
	if orphans {
		roots = append(roots, t.orphans()...)
	}
	var sum, most queue.Size
	seen := map[int]bool{}
	t.members = []int{}
	// Depth first, so that a process is met below its parent before it is met as a root.
	for slices.Reverse(roots); len(roots) > 0; {
		pid := roots[len(roots)-1]
		if roots = roots[:len(roots)-1]; seen[pid] {
			continue
		}
		_, status, lives := strings.Cut(string(read(pid, "status")), "VmHWM:")
		fields := strings.Fields(status)
		if seen[pid] = true; !lives || len(fields) < 4 {
			continue
		}
		high, _ := strconv.Atoi(fields[0])
		resident, _ := strconv.Atoi(fields[3])
		t.members, sum, most = append(t.members, pid), sum+queue.Size(resident), max(most, queue.Size(high))
		roots = append(roots, children(pid)...)
	}
	t.Memory = max(sum, most) * queue.KiB
	return len(t.members)
}

func children(pid int) (found []int) {
	for _, thread := range numbered("/proc/" + strconv.Itoa(pid) + "/task") {
		for child := range bytes.FieldsSeq(read(pid, "task/"+strconv.Itoa(thread)+"/children")) {
			number, _ := strconv.Atoi(string(child))
			found = append(found, number)
		}
	}
	return found
}

func (t *Tree) orphans() (found []int) {
	lowest := 0
	if loads, _ := os.ReadFile("/proc/loadavg"); t.Young {
		if last, _ := strconv.Atoi(string(bytes.TrimSpace(loads[bytes.LastIndexByte(loads, ' ')+1:]))); last >= t.Group {
			lowest = t.Group
		}
	}
	for _, pid := range numbered("/proc") {
		if pid < lowest {
			continue
		}
		if group, _ := syscall.Getpgid(pid); t.Group > 0 && group == t.Group || bytes.Contains(environment(pid), []byte(t.Marker+"\x00")) {
			found = append(found, pid)
		}
	}
	return found
}

// environment waits for a process that is starting another program, as a new daemon does. Until that is loaded,
// it has no arguments, and its environment reads as empty or cut short.
func environment(pid int) (content []byte) {
	if unix.Access("/proc/"+strconv.Itoa(pid)+"/environ", unix.R_OK) != nil {
		return nil // another user's
	}
	for range 100 {
		before := arguments(pid)
		if content = read(pid, "environ"); before != "" && before == arguments(pid) || !bytes.Contains(read(pid, "status"), []byte("VmHWM:")) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return content
}

// signal takes parents first. A shell that saw its child die first could end before its own trap had run.
func (t *Tree) signal(signal syscall.Signal) {
	for _, pid := range t.members {
		// A wrapper that died would take the command with it, and leave it no time to save.
		if signal != syscall.SIGTERM || !isWrapper(pid) || handles(pid, signal) {
			_ = syscall.Kill(pid, signal) // the next Find shows whether it worked
		}
	}
}

// isWrapper reports whether a process has been given the command's bash to run.
func isWrapper(pid int) bool {
	return strings.Contains(arguments(pid), "\x00/bin/bash\x00--norc\x00-c\x00")
}

// handles reports whether a process catches a signal, or waits for it.
func handles(pid int, signal syscall.Signal) bool {
	for line := range strings.Lines(string(read(pid, "status"))) {
		if name, value, _ := strings.Cut(line, ":"); name == "SigBlk" || name == "SigCgt" {
			if mask, _ := strconv.ParseUint(strings.TrimSpace(value), 16, 64); mask>>(signal-1)&1 == 1 {
				return true
			}
		}
	}
	return false
}

// Pipe returns one that Go does not poll. With os.Pipe, each write of a child would wake one of our threads.
func Pipe() (from, to *os.File, err error) {
	var ends [2]int
	if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	return os.NewFile(uintptr(ends[0]), "pipe"), os.NewFile(uintptr(ends[1]), "pipe"), nil
}
