package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"kaldiq/queue/slurm/slurmtest"
)

// training is scripts/recipe, for the contenders of one measure.
type training struct {
	script  []string
	missing error

	// model is that of the first to finish.
	mu        sync.Mutex
	model, by string
}

func (b bench) newTraining() *training {
	script := []string{filepath.Join(b.root, "scripts", "recipe")}
	if b.quick {
		script = append(script, "--utterances", "3", "--passes", "2")
	}
	_, noKaldi := kaldiScript("run.pl")
	return &training{script: script, missing: cmp.Or(noKaldi, slurmtest.Installed("espeak-ng", "sox"))}
}

// run records the time, and fails if the model is not that of the others.
func (t *training) run(l *lab, options []string, cmd ...string) error {
	// A new folder, so that no round inherits an allocation.
	out, err := l.output(slices.Concat(t.script, options, []string{l.newName()}, cmd)...)
	if err != nil {
		return err
	}
	var seconds float64
	var model string
	if _, err := fmt.Sscanf(out, "seconds %f\nmodel %s", &seconds, &model); err != nil {
		return fmt.Errorf("scripts/recipe printed %q: %w", out, err)
	}
	l.trial.record(elapsed, seconds)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.model == "" {
		t.model, t.by = model, l.trial.name
	}
	if model != t.model {
		return fmt.Errorf("its final.mdl has SHA-256 %.12s, but that of %s has %.12s", model, t.by, t.model)
	}
	return nil
}

func (b bench) recipe() *measure {
	training := b.newTraining()
	enter := func(rounds int, cmd ...string) *trial {
		name := strings.Join(append([]string{filepath.Base(cmd[0])}, cmd[1:]...), " ")
		return &trial{
			name: name, slurm: name != "run.pl", rounds: rounds, missing: training.missing,
			run: func(l *lab) error { return training.run(l, nil, cmd...) },
		}
	}
	rounds := 1
	if b.long {
		rounds = 3
	}
	held, runPl := enter(rounds, b.kaldiq, "--hold", "60s"), enter(rounds, "run.pl")
	trials := []*trial{held, runPl, b.lengthy(idle(enter(1, b.kaldiq))), b.lengthy(idle(enter(1, "slurm.pl")))}
	return &measure{
		name: "recipe", title: "Kaldi's monophone recipe",
		method: "scripts/recipe: Kaldi's own make_mfcc.sh, compute_cmvn_stats.sh and train_mono.sh with --nj 4. " +
			"A trial fails if its final.mdl differs from the others' by a byte.",
		trials: trials,
		targets: []target{within(held, runPl, elapsed, 0.95), {"the same final.mdl from all", func() (string, verdict) {
			switch {
			case slices.ContainsFunc(trials, func(t *trial) bool { return t.failure != nil }):
				return "", missed
			case held.missing != nil || runPl.missing != nil:
				return "", notMeasured
			}
			return fmt.Sprintf("%.12s", training.model), met
		}}},
	}
}
