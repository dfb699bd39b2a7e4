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
	"kaldiq/queue/slurm"
)

// Canceller ends calls, and the allocations that they hold.
type Canceller struct {
	Slurm *slurm.Client
	// Cancelled is told of each thing, by its journal's place in the list, or -1 if no journal names it.
	Cancelled func(journal int, target call.Target)
	Notice    func(string)
	// Under, if set, is a folder whose recipes' keepers all end too.
	Under string
	// Tasks, if set, are all that is cancelled of each call.
	Tasks queue.TaskSet
}

// clientPatience is how long live clients get to stop.
const clientPatience = 10 * time.Second

// CancelAll ends the user's calls among these journals.
func (c Canceller) CancelAll(ctx context.Context, paths []string) error {
	calls, targets := make([]*call.Stored, len(paths)), make([][]call.Target, len(paths))
	for i, path := range paths {
		calls[i] = call.OpenOwn(path, c.Notice)
	}
	failures := eachAtOnce(len(paths), func(i int) (err error) {
		if calls[i] == nil {
			return nil
		}
		if c.Tasks != nil {
			targets[i], err = calls[i].CancelTasks(ctx, c.Slurm, c.Tasks)
		} else {
			targets[i], err = calls[i].Cancel(ctx, c.Slurm)
		}
		if err != nil {
			return fmt.Errorf("cannot cancel all of %s: %w", paths[i], err)
		}
		return nil
	})
	for i := range targets {
		for _, target := range targets[i] {
			c.Cancelled(i, target)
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
	return errors.Join(append(failures, c.cancelHolders(ctx, paths))...)
}
