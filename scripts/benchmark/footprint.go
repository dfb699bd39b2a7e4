package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const megabyte = 1e6

// footprint is what a live process has used so far, as Linux tells it.
type footprint struct {
	own, children time.Duration
	peakBytes     int64
}

func footprintOf(pid int) (footprint, error) {
	// The id that clock_getcpuclockid(3) gives. /proc counts only whole ticks of 10 ms.
	var clock unix.Timespec
	errClock := unix.ClockGettime(int32(^pid<<3|2), &clock)
	stat, errStat := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	status, errStatus := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err := errors.Join(errClock, errStat, errStatus); err != nil {
		return footprint{}, err
	}
	_, afterName, _ := strings.Cut(string(stat), ") ")
	fields := strings.Fields(afterName)
	user, errUser := strconv.Atoi(fields[13])
	system, errSystem := strconv.Atoi(fields[14])
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	_, errPeak := fmt.Sscan(peak, &kibibytes)
	return footprint{
		own:       time.Duration(clock.Nano()),
		children:  time.Duration(user+system) * 10 * time.Millisecond,
		peakBytes: kibibytes << 10,
	}, errors.Join(errUser, errSystem, errPeak)
}

// watch records a waiting client's share of a CPU over the window, and returns its peak memory so far, in MB.
func (l *lab) watch(p *process, window time.Duration) (float64, error) {
	before, errBefore := footprintOf(p.Process.Pid)
	if err := pause(p.alive, window); err != nil {
		return 0, fmt.Errorf("it returned while its task ran: %w", err)
	}
	after, errAfter := footprintOf(p.Process.Pid)
	own, children := after.own-before.own, after.children-before.children
	l.trial.record(ownCPU, 100*own.Seconds()/window.Seconds())
	l.trial.record(totalCPU, 100*(own+children).Seconds()/window.Seconds())
	return float64(after.peakBytes) / megabyte, errors.Join(errBefore, errAfter)
}

// recordPeak records the peak memory of a process that has ended. It is an upper
// bound: the kernel starts from our own peak, and takes in each child's.
func (l *lab) recordPeak(p *process) {
	if usage, known := p.ProcessState.SysUsage().(*syscall.Rusage); known {
		l.trial.record(peakMemory, float64(usage.Maxrss)*1024/megabyte)
	}
}

// weigh runs p, and records its time and peak memory.
func (l *lab) weigh(p *process) error {
	if err := l.timed(p.Run); err != nil {
		return p.explain(err)
	}
	l.recordPeak(p)
	return nil
}
