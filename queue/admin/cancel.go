package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/folder"
	"kaldiq/queue/report"
	"kaldiq/queue/slurm"
)

// Canceller ends calls, and the allocations that they hold.
type Canceller struct {
	Slurm  *slurm.Client
	Notice func(string)
	// Under, if set, is a folder whose recipes' keepers all end too.
	Under string
	// Tasks, if set, are all that is cancelled of each call.
	Tasks queue.TaskSet
	// Done has all that has been cancelled.
	Done []Cancellation
}

// Cancellation is one thing that was cancelled. Its Experiment is "." if no journal names it.
type Cancellation struct {
	Experiment string `json:"experiment"`
	call.Target
}

// clientPatience is how long live clients get to stop.
const clientPatience = 10 * time.Second

// CancelAll ends the user's calls among these journals.
func (c *Canceller) CancelAll(ctx context.Context, journals []report.Journal) error {
	calls, targets := make([]*call.Stored, len(journals)), make([][]call.Target, len(journals))
	for i, j := range journals {
		calls[i] = call.OpenOwn(j.Path, c.Notice)
	}
	failures := eachAtOnce(len(journals), func(i int) (err error) {
		if calls[i] == nil {
			return nil
		}
		if c.Tasks != nil {
			targets[i], err = calls[i].CancelTasks(ctx, c.Slurm, c.Tasks)
		} else {
			targets[i], err = calls[i].Cancel(ctx, c.Slurm)
		}
		if err != nil {
			return fmt.Errorf("cannot cancel all of %s: %w", journals[i].Path, err)
		}
		return nil
	})
	for i, j := range journals {
		for _, target := range targets[i] {
			c.Done = append(c.Done, Cancellation{j.Experiment, target})
		}
	}
	if c.Tasks != nil {
		return errors.Join(failures...)
	}
	// A client that lost its holder before it had stopped would ask for another.
	mayLive := func(s *call.Stored) bool { return s != nil && s.Presence(ctx) != folder.Gone }
	for began := time.Now(); slices.ContainsFunc(calls, mayLive) && time.Since(began) < clientPatience; {
		queue.Sleep(ctx, 50*time.Millisecond)
	}
	return errors.Join(append(failures, c.cancelHolders(ctx, journals))...)
}
