package call

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
)

// TargetKind is what sort of thing was cancelled.
type TargetKind string

// A Call is a client that was still waiting; its id is its process's.
const (
	JobTarget     TargetKind = "job"
	HolderTarget  TargetKind = "holder"
	StepTarget    TargetKind = "step"
	ProcessTarget TargetKind = "process"
	CallTarget    TargetKind = "call"
)

// Target is something that can be cancelled.
type Target struct {
	Kind TargetKind `json:"kind"`
	ID   string     `json:"id"`

	cluster string
}

func (t Target) String() string {
	switch t.Kind {
	case HolderTarget:
		return "held allocation " + t.ID
	case CallTarget:
		return "the call of process " + t.ID
	default:
		return string(t.Kind) + " " + t.ID
	}
}

// Canceller ends calls, and the allocations that they hold.
type Canceller struct {
	Slurm *slurm.Client
	// Cancelled is told of each thing, by its journal's place in the list, or -1 if no journal names it.
	Cancelled func(journal int, target Target)
	Notice    func(string)
	// Under, if set, is a folder whose recipes' keepers all end too.
	Under string
}

// clientPatience is how long live clients get to stop.
const clientPatience = 10 * time.Second

// CancelAll ends the user's calls among these journals.
func (c Canceller) CancelAll(ctx context.Context, paths []string) error {
	calls, targets := make([]*stored, len(paths)), make([][]Target, len(paths))
	for i, path := range paths {
		calls[i] = openOwn(path, c.Notice)
	}
	failure := eachAtOnce(len(paths), func(i int) (err error) {
		if calls[i] == nil {
			return nil
		}
		if targets[i], err = calls[i].cancel(ctx, c.Slurm); err != nil {
			return fmt.Errorf("cannot cancel all of %s: %w", paths[i], err)
		}
		return nil
	})
	for i := range targets {
		for _, target := range targets[i] {
			c.Cancelled(i, target)
		}
	}
	// A client that lost its holder before it had stopped would ask for another.
	for began := time.Now(); time.Since(began) < clientPatience; queue.Sleep(ctx, 50*time.Millisecond) {
		if !slices.ContainsFunc(calls, func(s *stored) bool { return s != nil && ClientOf(ctx, s.work.Journal()) != folder.Gone }) {
			break
		}
	}
	return errors.Join(failure, c.cancelHolders(ctx, paths))
}

// openOwn returns a call that has not ended, if it is the user's to act on.
func openOwn(path string, notice func(string)) *stored {
	s, err := openUnended(path)
	if s != nil && !s.ours {
		s, err = nil, errors.New("it is another user's")
	}
	if err != nil && !errors.Is(err, journal.ErrNotJournal) {
		notice(fmt.Sprintf("warning: skipped %s: %v", path, text.WithoutPath(err)))
	}
	return s
}

// cancel asks a live client to stop, and cancels its jobs in case it is
// suspended. Of a dead client, it also finishes the logs and the journal.
func (s *stored) cancel(ctx context.Context, cluster *slurm.Client) ([]Target, error) {
	client, lives := s.driver(ctx)
	if !lives {
		r, err := s.borrow(ctx, cluster)
		switch {
		case r == nil:
			return nil, err
		case r.outlivesClient(): // for which having none is no mishap
			return r.reap(ctx, folder.ErrCancelled.Error())
		}
		return r.reap(ctx, clientDied)
	}
	view, err := s.view(cluster, newWary(cluster))
	if err == nil {
		err = view.look(ctx, true)
	}
	if failed := s.work.Stop(); failed != nil {
		return nil, failed
	}
	call := Target{Kind: CallTarget, ID: strconv.Itoa(client.PID)}
	if err != nil {
		return []Target{call}, err
	}
	// Steps and processes are the client's, and it ends them more gently than we could. So do jobs with --grace.
	jobs := slices.DeleteFunc(view.targets(), func(t Target) bool { return t.Kind != JobTarget })
	if view.Job.Grace == 0 {
		if err := cancelJobs(ctx, cluster, jobs); err != nil {
			return []Target{call}, err
		}
	}
	return append(jobs, call), nil
}

func cancelJobs(ctx context.Context, cluster *slurm.Client, jobs []Target) (err error) {
	for _, job := range jobs {
		err = errors.Join(err, cluster.Cancel(ctx, job.cluster, job.ID))
	}
	return err
}
