package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"kaldiq/queue/slurm/slurmtest"
)

// measure is one question, put to several contenders.
type measure struct {
	name, title string
	method      string
	trials      []*trial
	targets     []target
}

// trial is one contender's part in a measure, and its results.
type trial struct {
	name string
	// missing says why the trial cannot be made on this machine.
	missing error
	slurm   bool
	// settings are lines for its cluster's slurm.conf.
	settings []string
	// idle trials spend nearly all their time waiting, so they run together, before the others.
	idle bool
	// patience, if set, is for a trial that takes longer than most.
	patience time.Duration
	// prepare, if set, runs once and is not measured.
	prepare func(*lab) error
	// rounds is how often run is called; 0 means once.
	rounds int
	run    func(*lab) error

	failure error
	mu      sync.Mutex
	samples map[quantity][]float64
}

func (t *trial) record(q quantity, value float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.samples == nil {
		t.samples = map[quantity][]float64{}
	}
	t.samples[q] = append(t.samples[q], value)
}

// figure is the median of a quantity. A trial that failed has none, even if some rounds worked.
func (t *trial) figure(q quantity) (float64, bool) {
	sorted := slices.Sorted(slices.Values(t.samples[q]))
	if t.failure != nil || len(sorted) == 0 {
		return 0, false
	}
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2, true
}

func (b bench) runIdleTrials(ctx context.Context, measures []*measure) {
	var group sync.WaitGroup
	for _, m := range measures {
		for _, t := range m.trials {
			if t.idle {
				group.Go(func() { b.takeTurns(ctx, m.name, []*trial{t}) })
			}
		}
	}
	group.Wait()
}

func (b bench) runBusyTrials(ctx context.Context, m *measure) {
	b.takeTurns(ctx, m.name, slices.DeleteFunc(slices.Clone(m.trials), func(t *trial) bool { return t.idle }))
}

// takeTurns runs one round of each trial in turn, so that a drift in the machine's speed hits all alike.
func (b bench) takeTurns(ctx context.Context, measureName string, trials []*trial) {
	var labs []*lab
	rounds := 1
	for _, t := range trials {
		if t.slurm {
			t.missing = errors.Join(t.missing, slurmtest.Installed(slurmtest.Programs...))
		}
		if t.missing != nil || ctx.Err() != nil {
			continue
		}
		fmt.Fprintf(os.Stderr, "bench: %s: %s\n", measureName, t.name)
		l := &lab{bench: b, ctx: ctx, trial: t}
		t.failure = l.open()
		labs, rounds = append(labs, l), max(rounds, t.rounds)
	}
	for round := range rounds {
		for _, l := range labs {
			if t := l.trial; t.failure == nil && round < max(t.rounds, 1) {
				t.failure = t.run(l)
			}
		}
	}
	for _, l := range labs {
		l.trial.failure = errors.Join(l.trial.failure, l.close())
	}
}
