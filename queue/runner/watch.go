package runner

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/process"
)

// This file waits for a task, and ends it.

// watch is the state of waiting.
type watch struct {
	// ran is the time that the task has had, up to the last look.
	ran    time.Duration
	looked time.Time
	timer  *time.Timer
	// asked is when its files were last looked at for an order to stop.
	asked time.Duration
	// written is the size of its output, which last changed at wroteAt.
	written int64
	wroteAt time.Duration
	// signalled says that every process has had its SIGTERM from Slurm.
	signalled bool
	// finishing has the processes that are waited for although the command has ended.
	finishing map[int]bool
	// leftChildren says that it has left processes running, which this runner cannot tell from a later task's.
	leftChildren bool
}

// isEnded reports whether something other than the command itself ends the task.
func (t *task) isEnded() bool { return t.result.Terminated || t.result.Limit != queue.NoCause }

// supervise returns once the command has ended and its output is whole, or it has been ended.
func (t *task) supervise() {
	t.looked, t.timer, t.finishing = time.Now(), time.NewTimer(firstLook), map[int]bool{}
	defer t.timer.Stop()
	if t.GPUs > 0 {
		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		go t.sampleGPUs(ctx, t.env)
	}
	for !t.tree.Reap().Ended && !t.isEnded() {
		t.await(nil)
	}
	t.hearLastSignals()
	if !t.isEnded() {
		t.awaitOutput()
	}
	if t.isEnded() {
		t.end()
	}
}

// await returns once something has happened, or soon is due.
func (t *task) await(soon <-chan time.Time) {
	select {
	case <-soon:
	case <-t.tree.Changed:
	case <-t.timer.C:
		t.look()
	case signal := <-t.signals:
		t.hear(signal)
	case <-t.orders:
		t.terminated, t.orders = true, nil
		t.result.Terminated = t.result.Terminated || !t.tree.Reap().Ended || len(t.tree.Members()) > 0
	}
}

const (
	firstLook, slowestLook = 100 * time.Millisecond, time.Second
	// A look that is this late means that the job was suspended, and Slurm does not count that time either.
	suspension = 3 * time.Second
)

// look measures the task, and heeds its limits.
func (t *task) look() {
	since := time.Since(t.looked)
	if since > suspension {
		since = slowestLook
	}
	t.ran, t.looked = t.ran+since, time.Now()
	t.measure()
	if !t.isEnded() && t.isAskedToStop() {
		t.result.Terminated = true
	}
	limit, kind := t.Job.TaskTimeout, queue.TaskTimeout
	if t.Limit > 0 && (limit == 0 || t.Limit < limit) {
		limit, kind = t.Limit, queue.TimeLimit
	}
	pause := min(t.ran/2+firstLook, slowestLook)
	switch {
	case t.isEnded() || limit == 0:
	case t.ran < limit:
		pause = min(pause, limit-t.ran)
	case len(t.tree.Members()) > 0:
		t.result.Limit = kind
	}
	// In a job of its own, Slurm sends the warning.
	if lead := t.Job.Warn.Before; t.role == inSlot && lead > 0 && t.Limit > 0 && t.ran >= t.Limit-lead && !t.timeIsShort {
		t.warnAhead()
	}
	t.offerAgain()
	if t.Job.StallTimeout > 0 && !t.isEnded() && t.silence() >= t.Job.StallTimeout && len(t.tree.Members()) > 0 {
		t.result.Limit = queue.Stalled
	}
	t.timer.Reset(pause)
}

// silence is how long the task has written nothing to its log or its stdout.
func (t *task) silence() time.Duration {
	files, written := []*os.File{t.log}, int64(0)
	if t.stdout != nil {
		files = append(files, t.stdout.file)
	}
	for _, file := range files {
		info, err := file.Stat()
		if err != nil { // nothing is ended for what could not be looked at
			return 0
		}
		written += info.Size()
	}
	if written != t.written {
		t.written, t.wroteAt = written, t.ran
	}
	return t.ran - t.wroteAt
}

// isAskedToStop reports an order from a client that has no better way to give it. A file that cannot be read is no order.
func (t *task) isAskedToStop() bool {
	// A batch job is otherwise cancelled through Slurm, which would allow only KillWait.
	heedsCall := t.role != inJob || t.Job.Grace > 0
	every := slowestLook
	if !heedsCall {
		every *= 3
	}
	if t.ran-t.asked < every*9/10 {
		return false
	}
	t.asked = t.ran
	if heedsCall && t.work.Stopped() {
		t.terminated = true
		return true
	}
	return t.work.AskedToStop(t.RunID)
}

// end has all of the task's processes terminate, and kills those that are left after the grace.
func (t *task) end() {
	t.note()
	var spared []process.Member
	if !t.signalled {
		spared = t.terminate()
	}
	// When Slurm ends a task, the grace is Slurm's, unless kaldiq has asked for that.
	patient := t.signalled && t.Job.Grace == 0 && !t.work.Stopped()
	for began := time.Now(); patient || time.Since(began) < t.Job.OwnGrace(); t.await(time.After(50 * time.Millisecond)) {
		t.tree.Reap()
		members := t.tree.Members()
		if len(members) == 0 {
			break
		}
		spared = terminateOrphans(spared, members)
	}
	t.tree.Kill()
}

const (
	// idlePatience is how long those that are finishing the output may do nothing.
	idlePatience = 30 * time.Second
	// forkPatience is how long a fork gets to set up its pipes, before it is taken for a leftover.
	forkPatience = time.Second
)

// awaitOutput waits for the processes that are finishing an ended command's output, and ends the others.
func (t *task) awaitOutput() {
	began, progress, progressed := time.Now(), uint64(0), t.ran
	doomed := map[int]time.Time{}
	for pause := time.Millisecond; !t.isEnded(); pause = min(2*pause, 250*time.Millisecond) {
		code, members := t.tree.Reap().Code, t.tree.Members()
		if len(members) == 0 {
			return
		}
		remains := process.Sort(members, func(pid int) bool { return t.finishing[pid] })
		now := uint64(0)
		for _, m := range remains.Finishing {
			t.finishing[m.PID], now = true, now+m.Progress()
			if m.Busy {
				progressed = t.ran
			}
		}
		if now != progress {
			progress, progressed = now, t.ran
		} else if t.ran-progressed > idlePatience {
			remains = process.Remains{Leftovers: members}
		}
		// As under run.pl, a local success's children stay, unless a map's output may be waiting for one to end.
		mayStay := t.role == onHost && code == 0 && (t.stdout == nil || remains.Fed == nil)
		switch {
		case time.Since(began) < forkPatience && slices.ContainsFunc(members, func(m process.Member) bool { return m.Fork && m.Busy }):
		case !mayStay:
			t.endLeftovers(remains.Leftovers, doomed)
		case remains.Finishing == nil:
			t.leftChildren = true
			return
		}
		hasTimeLeft := func(m process.Member) bool {
			return doomed[m.PID].IsZero() || time.Since(doomed[m.PID]) < t.Job.OwnGrace()
		}
		if !slices.ContainsFunc(members, hasTimeLeft) {
			t.tree.Kill()
			return
		}
		t.await(time.After(pause))
	}
}

// KeeperFlag starts the program as a keeper of slots, and is followed by hold.Keep's arguments.
// One that a recipe leaves is nothing to tell its user of.
const KeeperFlag = "--keep-slots"

// endLeftovers sends each SIGTERM, and SIGKILL after the grace. doomed has when each first got one, or its parent did.
func (t *task) endLeftovers(leftovers []process.Member, doomed map[int]time.Time) {
	earlier, ours := len(doomed) > 0, map[int]bool{}
	for _, m := range leftovers {
		since, isDoomed := doomed[m.PID]
		parentSince, parentIsDoomed := doomed[m.Parent]
		switch {
		case isDoomed && time.Since(since) >= t.Job.OwnGrace():
			m.Signal(syscall.SIGKILL)
		case isDoomed:
		case earlier && parentIsDoomed: // it may be how that cleans up
			doomed[m.PID] = parentSince
		default:
			doomed[m.PID] = time.Now()
			ours[m.PID] = ours[m.Parent] || slices.Contains(process.Arguments(m.PID), KeeperFlag)
			if !ours[m.PID] {
				t.say(fmt.Sprintf("ending process %d (%s), which the command left running", m.PID, m.Name))
			}
			m.Signal(syscall.SIGTERM)
			m.Signal(syscall.SIGCONT)
		}
	}
}
