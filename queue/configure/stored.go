package configure

import (
	"os"
	"slices"
	"unicode/utf8"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/slurm"
)

// This file turns a setup into what a journal keeps of it, and back.

// Kind names the backend as the journal does.
func (s *Setup) Kind() journal.Backend {
	switch {
	case s.Backend == conf.Local:
		return journal.OnLocal
	case s.Backend == conf.Step:
		return journal.OnStep
	case s.Hold > 0:
		return journal.OnHold
	}
	return journal.OnSlurm
}

// Store returns all else that a later client needs. It has nothing of the environment.
func (s *Setup) Store(job *queue.Job) *journal.Setup {
	harmless := func(flags string) string { return slurm.WithoutSecrets(flags, s.Slurm.Env) }
	stored := &journal.Setup{
		Settings: journal.StoreSettings(s.Settings), Options: journal.StoreOptions(s.typed.Values), Short: s.typed.Short, NoRules: s.ignoresRules(),
		Variant: journal.Variant{Request: job.Request, Plan: journal.StorePlan(s.Plan.WithoutSecrets(s.Slurm.Env))},
		Whole:   queue.TaskSet{job.Whole}, Log: job.Log, Files: job.Files, Growing: job.Growing,
	}
	stored.Settings.Policy, stored.Settings.Sbatch = job.Policy, nil
	for _, line := range s.Sbatch {
		stored.Settings.Sbatch = append(stored.Settings.Sbatch, harmless(line))
	}
	for i, option := range stored.Options {
		stored.Options[i].Text = harmless(option.Text)
	}
	if s.Backend == conf.Step {
		stored.Allocation = os.Getenv("SLURM_JOB_ID")
	}
	if exact := job.Dir + "\x00" + job.Log + "\x00" + job.Command + "\x00"; !utf8.ValidString(exact) {
		stored.Exact = []byte(exact)
	}
	return stored
}

// Again starts from the settings that a call had, wherever they came from.
func Again(stored *journal.Setup, own journal.Options, changes kaldi.Options) (Setup, error) {
	options := kaldi.Options{Short: slices.Concat(stored.Short, changes.Short), Resources: changes.Resources}
	for _, value := range slices.Concat(stored.Options, own).Load() {
		if _, changed := changes.Last(value.Name); !changed || value.Name == "sbatch" {
			options.Values = append(options.Values, value)
		}
	}
	options.Values = append(options.Values, changes.Values...)
	alias := NoAlias
	if _, elsewhere := changes.Last("backend"); stored.NoRules && !elsewhere {
		alias = RunPl
	}
	setup, err := configure(stored.Settings.Load(), options, alias)
	setup.Pick = queue.PickAll
	return setup, err
}
