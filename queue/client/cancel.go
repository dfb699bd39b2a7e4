package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/step"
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

// stopPatience is how long live clients get to stop.
const stopPatience = 10 * time.Second

// CancelAll ends the calls that have these journals, and the allocations that
// they hold. It tells cancelled of each thing, by its journal's place in paths.
func CancelAll(ctx context.Context, paths []string, cancelled func(journal int, target Target), notice func(string)) (failure error) {
	var calls []*unended
	for i, path := range paths {
		call, err := openUnended(path)
		if err != nil && !errors.Is(err, journal.ErrNotJournal) {
			notice(fmt.Sprintf("warning: skipped %s: %v", path, text.WithoutPath(err)))
		}
		if call == nil {
			continue
		}
		targets, err := call.cancel(ctx)
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("cannot cancel all of %s: %w", path, err))
		}
		for _, target := range targets {
			cancelled(i, target)
		}
		calls = append(calls, call)
	}
	// A client that lost its holder before it had stopped would ask for another.
	for began := time.Now(); time.Since(began) < stopPatience; queue.Sleep(ctx, 50*time.Millisecond) {
		if !slices.ContainsFunc(calls, func(call *unended) bool { return call.hasWork() && call.clientLives(ctx) }) {
			break
		}
	}
	return errors.Join(failure, cancelHolders(ctx, paths, calls, cancelled, notice))
}

// usedHolder is a holder, and one of the calls that used it.
type usedHolder struct {
	journal.Holder
	journal   int
	recipeDir string
}

func cancelHolders(ctx context.Context, paths []string, calls []*unended, cancelled func(int, Target), notice func(string)) error {
	holders := holdersOf(paths)
	if len(holders) == 0 {
		return nil
	}
	jobs, err := slurm.Client{}.Find(ctx, nil, slurm.AnyToken)
	if err != nil {
		return fmt.Errorf("cannot look for held allocations: %w", err)
	}
	for _, job := range jobs {
		i := slices.IndexFunc(holders, func(h usedHolder) bool { return job.Carries(slurm.Token(h.Token)) })
		if i < 0 || !job.Live {
			continue
		}
		steps, err := slurm.Client{}.Steps(ctx, job.ID)
		if err != nil {
			return fmt.Errorf("cannot tell whether held allocation %s is in use: %w", job.ID, err)
		}
		if slices.ContainsFunc(steps, func(s slurm.Step) bool {
			return !slices.ContainsFunc(calls, func(call *unended) bool { return s.Of(call.token) })
		}) {
			notice(fmt.Sprintf("left held allocation %s, in which another experiment has a task running", job.ID))
			continue
		}
		if err := (slurm.Client{}).Cancel(ctx, job.Cluster, job.ID); err != nil {
			return fmt.Errorf("cannot cancel held allocation %s: %w", job.ID, err)
		}
		step.Forget(holders[i].recipeDir, slurm.Token(holders[i].Token))
		cancelled(holders[i].journal, Target{Kind: HolderTarget, ID: job.ID})
	}
	return nil
}

func holdersOf(paths []string) (holders []usedHolder) {
	seen := map[string]bool{}
	for i, path := range paths {
		reader, err := journal.Open(path)
		if err != nil {
			continue // CancelAll has warned of it
		}
		if reader.Call.Backend == journal.OnHold {
			_ = reader.Scan(func(record journal.Record) { // what can be read is enough
				if h := record.Holder; h != nil && h.Token != "" && !seen[h.Token] {
					seen[h.Token] = true
					holders = append(holders, usedHolder{*h, i, reader.Call.Dir})
				}
			})
		}
		_ = reader.Close()
	}
	return holders
}

// VerifyAll settles, as far as Slurm's answers allow, the calls among these journals whose clients have died.
func VerifyAll(ctx context.Context, paths []string) (failure error) {
	for _, path := range paths {
		call, _ := openUnended(path) // the report warns of a journal that cannot be read
		if call == nil || call.clientLives(ctx) {
			continue
		}
		view, err := call.survey(ctx)
		if err == nil {
			err = call.settle(view)
		}
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("cannot verify %s: %w", path, err))
		}
	}
	return failure
}
