package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
)

// This file reads /proc.

const maxrssUnit = queue.KiB

func becomeSubreaper() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)                   // since Linux 3.4
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0) // or ps would call us "exe"
}

// Self is a path to this program that still works once its file has been replaced or removed.
func Self() (string, error) { return "/proc/self/exe", nil }

func procPath(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

func read(pid int, file string) []byte {
	content, _ := os.ReadFile(procPath(pid, file)) // one that has ended has nothing
	return content
}

func numbers(words []string) (found []int) {
	for _, word := range words {
		if number, err := strconv.Atoi(word); err == nil {
			found = append(found, number)
		}
	}
	return found
}

func numbered(dir string) []int {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(-1)
	return numbers(names)
}

// inspect reports false for a process that has ended.
func inspect(pid int) (Member, bool) {
	stat := string(read(pid, "stat"))
	open, shut := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[shut+1:])
	if open < 0 || len(fields) < 22 {
		return Member{}, false
	}
	// The numbers are those of proc(5).
	field := func(number int) uint64 {
		value, _ := strconv.ParseUint(fields[number-3], 10, 64)
		return value
	}
	const forkNoExec = 0x40
	state, threads := fields[0], field(20)
	return Member{
		PID: pid, Parent: int(field(4)), Name: stat[open+1 : shut], Fork: field(9)&forkNoExec != 0, Busy: state == "R" || state == "D",
		Resident: queue.Size(field(24)) * queue.Size(os.Getpagesize()),
		session:  int(field(6)), ticks: field(14) + field(15) + field(16) + field(17),
	}, state != "Z" && state != "X" || threads > 1
}

func isZombie(pid int) bool {
	m, lives := inspect(pid)
	return !lives && m.PID != 0
}

// Arguments is a process's command line.
func Arguments(pid int) []string {
	return strings.Split(strings.TrimSuffix(string(read(pid, "cmdline")), "\x00"), "\x00")
}

func children(pid int) (found []int) {
	for _, thread := range numbered(procPath(pid, "task")) {
		found = append(found, numbers(strings.Fields(string(read(pid, "task/"+strconv.Itoa(thread)+"/children"))))...)
	}
	return found
}

// below lists some processes and their descendants, parents first.
func below(pids []int) (members []Member) {
	seen := map[int]bool{}
	for ; len(pids) > 0; pids = pids[1:] {
		if m, lives := inspect(pids[0]); lives && !seen[m.PID] {
			seen[m.PID], members, pids = true, append(members, m), append(pids, children(m.PID)...)
		}
	}
	return members
}

func (t *Tree) descendants() []Member {
	// Most tasks leave nothing, and the kernel says so for less than a file for each of our threads.
	if err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil); errors.Is(err, unix.ECHILD) {
		return nil
	}
	for {
		// A process whose parent ends while we look becomes our child, and would be missed in both places.
		before := children(os.Getpid())
		if members := below(before); len(members) > 0 || slices.Equal(before, children(os.Getpid())) {
			return members
		}
	}
}

// Marked lists the processes whose environment passes a test, and their descendants. It reads all of /proc,
// and so is only for processes that no runner can adopt.
func Marked(passes func(env []string) bool) []Member {
	marked := map[int]bool{}
	for _, pid := range numbered("/proc") {
		marked[pid] = passes(environment(pid))
	}
	var roots []int
	for pid, isMarked := range marked {
		if !isMarked {
			continue
		}
		if m, lives := inspect(pid); lives && !marked[m.Parent] {
			roots = append(roots, pid)
		}
	}
	return below(roots)
}

// environment waits for a process that is starting another program, as a new daemon does. Until that is loaded,
// it has no arguments, and its environment reads as empty or cut short.
func environment(pid int) []string {
	if unix.Access(procPath(pid, "environ"), unix.R_OK) != nil {
		return nil // another user's
	}
	for range 100 {
		before, content := read(pid, "cmdline"), read(pid, "environ")
		if m, lives := inspect(pid); len(before) > 0 && bytes.Equal(before, read(pid, "cmdline")) || !lives || m.Resident == 0 {
			return strings.Split(string(content), "\x00")
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// Handles reports whether the process catches a signal, or waits for it.
func (m Member) Handles(signal syscall.Signal) bool {
	status := string(read(m.PID, "status"))
	has := func(name string, signal syscall.Signal) bool {
		var mask uint64
		_, rest, _ := strings.Cut(status, name)
		_, _ = fmt.Sscanf(rest, "%x", &mask) // one that has ended has none
		return mask>>(signal-1)&1 == 1
	}
	// glibc blocks them all for a moment while it forks, even SIGSEGV.
	return has("SigCgt:", signal) || has("SigBlk:", signal) && !has("SigBlk:", unix.SIGSEGV)
}

// Share is the process's memory, with each page divided among those that have it (PSS).
func (m Member) Share() queue.Size {
	if rollup := read(m.PID, "smaps_rollup"); len(rollup) > 0 {
		return queue.Size(Figure(rollup, "Pss:")) * queue.KiB
	}
	var share queue.Size
	for line := range bytes.Lines(read(m.PID, "smaps")) { // before Linux 4.14
		share += queue.Size(Figure(line, "Pss:")) * queue.KiB
	}
	return share
}

// Progress is a number that changes whenever the process computes, reads or writes.
func (m Member) Progress() uint64 {
	counts := read(m.PID, "io")
	return uint64(m.PID) + m.ticks + uint64(Figure(counts, "rchar:")+Figure(counts, "wchar:"))
}

// Pipes lists the pipes, named or not, that the process has open.
func (m Member) Pipes() (reads, writes []Pipe) {
	for _, fd := range numbered(procPath(m.PID, "fd")) {
		var link, file unix.Stat_t
		path := procPath(m.PID, "fd/"+strconv.Itoa(fd))
		if unix.Stat(path, &file) != nil || file.Mode&unix.S_IFMT != unix.S_IFIFO || unix.Lstat(path, &link) != nil {
			continue
		}
		// The link's mode says how it was opened.
		pipe := Pipe{device: file.Dev, inode: file.Ino}
		if link.Mode&unix.S_IRUSR != 0 {
			reads = append(reads, pipe)
		}
		if link.Mode&unix.S_IWUSR != 0 {
			writes = append(writes, pipe)
		}
	}
	return reads, writes
}

// Room returns how many more processes and threads the user may have, or wanted if that is less.
func Room(wanted int) int {
	var limit unix.Rlimit
	if os.Getuid() == 0 || unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil {
		return wanted
	}
	// Counting the user's threads grows with their number, and is needless if all of the machine's would leave room.
	load, _ := os.ReadFile("/proc/loadavg")
	_, rest, _ := bytes.Cut(load, []byte("/"))
	if all := numbers(strings.Fields(string(rest))); len(all) > 0 && limit.Cur >= uint64(all[0]+wanted) {
		return wanted
	}
	room := int(min(limit.Cur, 1<<30))
	for _, pid := range numbered("/proc") {
		var threads unix.Stat_t
		if unix.Stat(procPath(pid, "task"), &threads) == nil && int(threads.Uid) == os.Getuid() {
			room -= int(threads.Nlink) - 2
		}
	}
	return min(room, wanted)
}
