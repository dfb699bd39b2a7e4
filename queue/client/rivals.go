package client

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// ClearRivals makes sure that no other call can write a job's logs. It cancels
// what a dead client has left running, and refuses if the client lives.
func (s *Setup) ClearRivals(ctx context.Context, job *queue.Job, display *Display) error {
	call := describeCall(job, s.Kind())
	return s.clearRivals(ctx, job, &call, display)
}

// Of two calls that start together, each registers before it looks, so at least one sees the other.
func (s *Setup) clearRivals(ctx context.Context, job *queue.Job, ours *journal.Call, display *Display) error {
	if job.LogIsDevice() {
		return nil
	}
	for _, id := range unendedCalls(job.QueueDir()) {
		if id == ours.ID {
			continue
		}
		rival, err := openUnended(journalPath(job.QueueDir(), id))
		if rival == nil || err != nil {
			continue // it has ended, or has yet to look for us
		}
		task, shared := sharedLog(ours, &rival.call)
		if !shared {
			continue
		}
		lives := rival.clientLives(ctx)
		// If both have seen the other, the later one gives way.
		for tries := 0; lives && ours.Began < rival.call.Began && tries < 10 && queue.Sleep(ctx, 50*time.Millisecond); tries++ {
			lives = rival.clientLives(ctx)
		}
		if lives {
			return fmt.Errorf("another call (process %d on %s) is running and writes %s too; wait for it, end it with kaldiq cancel, or use another log",
				rival.call.PID, rival.call.Host, job.LogOf(task))
		}
		cancelled, err := rival.reap(ctx, s.SubmitPatience)
		if err != nil {
			return fmt.Errorf("an earlier call has died, and its tasks may still write %s: %w; once they have ended, remove %s", job.LogOf(task), err, rival.path)
		}
		if len(cancelled) > 0 {
			what := cancelled[0].String()
			if len(cancelled) > 1 {
				what += fmt.Sprintf(" and %d more", len(cancelled)-1)
			}
			display.Say("cancelled " + what + ", which a call that died had left to write the same logs")
		}
	}
	return nil
}

// unendedCalls lists the calls that still have a work folder.
func unendedCalls(queueDir string) (ids []string) {
	dir, err := os.Open(queueDir)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if id, ok := strings.CutSuffix(name, journal.WorkSuffix); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

// sharedLog finds a task of ours whose log is also one of theirs.
func sharedLog(ours, theirs *journal.Call) (queue.Task, bool) {
	if ours.Log == theirs.Log && ours.Var == theirs.Var && ours.Var != "" && strings.Contains(ours.Log, ours.Var) {
		return ours.Tasks.FirstShared(theirs.Tasks)
	}
	// Calls side by side in one folder are common, and mostly differ before any number.
	ourStart, theirStart := queue.FixedStart(ours.Log, ours.Var), queue.FixedStart(theirs.Log, theirs.Var)
	if !strings.HasPrefix(ourStart, theirStart) && !strings.HasPrefix(theirStart, ourStart) {
		return 0, false
	}
	logs := map[string]bool{}
	for task := range theirs.Tasks.All() {
		logs[queue.Fill(theirs.Log, theirs.Var, task)] = true
	}
	for task := range ours.Tasks.All() {
		if logs[queue.Fill(ours.Log, ours.Var, task)] {
			return task, true
		}
	}
	return 0, false
}
