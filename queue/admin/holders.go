package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kaldiq/queue/call"
	"kaldiq/queue/folder"
	"kaldiq/queue/hold"
	"kaldiq/queue/journal"
	"kaldiq/queue/report"
	"kaldiq/queue/slurm"
)

// This file cancels the allocations that calls have held.

// usedHolder is a holder, and one of the calls that used it.
type usedHolder struct {
	token      slurm.Token
	experiment string
	recipeDir  string
}

// holdersOf lists them by name.
func holdersOf(journals []report.Journal) map[string]usedHolder {
	holders := map[string]usedHolder{}
	for _, j := range journals {
		reader, err := journal.Open(j.Path)
		if err != nil {
			continue // CancelAll has warned of it
		}
		if reader.Call.Backend == journal.OnHold && reader.Ours() {
			_ = reader.Scan(func(record journal.Record) { // what can be read is enough
				if h := record.Holder; h != nil && hold.NameOf(h.Token) != "" {
					holders[hold.NameOf(h.Token)] = usedHolder{slurm.Token(h.Token), j.Experiment, reader.Call.Dir}
				}
			})
		}
		_ = reader.Close()
	}
	return holders
}

func (c *Canceller) cancelHolders(ctx context.Context, journals []report.Journal) error {
	holders := holdersOf(journals)
	for _, keeper := range hold.Keepers() {
		c.release(keeper, holders)
	}
	if len(holders) == 0 {
		return nil
	}
	// These have ended, or have lost their keeper, or have one on another host.
	jobs, err := c.Slurm.Find(ctx, nil, slurm.Token("kaldiq:"))
	if err != nil {
		return fmt.Errorf("cannot look for held allocations: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(holders)) {
		holder := holders[name]
		i := slices.IndexFunc(jobs, func(job slurm.Found) bool { return job.Live && job.Carries(holder.token) })
		if i < 0 {
			continue
		}
		if jobs[i].Ending {
			_ = c.Slurm.Cancel(ctx, "", jobs[i].ID) // in case it is being requeued
			continue
		}
		steps, err := c.Slurm.Steps(ctx, jobs[i].ID)
		if err == nil && len(steps) == 0 {
			err = c.Slurm.Cancel(ctx, "", jobs[i].ID)
		}
		if err != nil {
			return fmt.Errorf("cannot cancel held allocation %s: %w", jobs[i].ID, err)
		}
		hold.Forget(folder.Real(holder.recipeDir), name)
		if len(steps) == 0 {
			c.Done = append(c.Done, Cancellation{holder.experiment, call.Target{Kind: call.HolderTarget, ID: jobs[i].ID}})
		} else {
			c.Notice(fmt.Sprintf("left held allocation %s, which another host or experiment is using; it ends once that is idle", jobs[i].ID))
		}
	}
	return nil
}

// release has a keeper end those of the holders that are its own, and takes them off the list.
func (c *Canceller) release(keeper hold.Report, holders map[string]usedHolder) {
	var names []string
	for _, h := range keeper.Holders {
		if _, used := holders[h.Name]; used {
			names = append(names, h.Name)
		}
	}
	if c.Under != "" && strings.HasPrefix(keeper.Dir+"/", strings.TrimSuffix(folder.Real(c.Under), "/")+"/") {
		names = nil // which stands for all
	} else if names == nil {
		return
	}
	for _, h := range keeper.Release(names...).Holders {
		holder, used := holders[h.Name]
		delete(holders, h.Name)
		switch {
		case h.Foreign || h.Job == "" || !used && names != nil:
		case h.State == hold.Ended:
			c.Done = append(c.Done, Cancellation{cmp.Or(holder.experiment, "."), call.Target{Kind: call.HolderTarget, ID: h.Job}})
		default:
			c.Notice(fmt.Sprintf("left held allocation %s, in which another experiment has a task running", h.Job))
		}
	}
}
