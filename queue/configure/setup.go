// Package configure applies the settings and the rules to what was typed, and so says how and where tasks are to run.
package configure

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/slurm"
)

// Alias is the launcher that the program stands in for.
type Alias int

// An alias comes from the name of a link.
const (
	NoAlias Alias = iota
	SlurmPl       // also queue.pl
	RunPl
	StdoutPl // run.pl with --follow true
)

// Setup is how a call's tasks are to run: its options, with the rules and the settings applied.
type Setup struct {
	conf.Settings
	// Plan is empty for the local backend.
	Plan    slurm.Plan
	Request queue.Resources
	// Notices are for the user, before anything runs.
	Notices []string
	Slurm   *slurm.Client
	// Beside has the ids of calls with the same logs that are known to be done with this one's tasks.
	Beside []string

	// What it was made from: the settings before any typed one, and what was typed.
	base  conf.Settings
	typed kaldi.Options
	alias Alias
	// wantsSlurm names the typed option, if any, that rules out running locally instead.
	wantsSlurm string
	fellBack   bool
}

func baseSettings(alias Alias) (conf.Settings, error) {
	settings := conf.Defaults()
	if alias != NoAlias {
		settings.ExitStatus = conf.KaldiStatus
	}
	err := settings.Load()
	settings.Follow = settings.Follow || alias == StdoutPl
	return settings, err
}

// ExitStyle finds the style of exit status even when the other options are at fault.
func ExitStyle(options kaldi.Options, alias Alias) conf.ExitStyle {
	settings, _ := baseSettings(alias)
	if style, typed := options.Last("exit-status"); typed {
		_ = settings.Set("exit-status", style) // New reports a bad one
	}
	return settings.ExitStatus
}

// New applies the settings and the rules to what was typed. It does not ask Slurm.
func New(options kaldi.Options, alias Alias) (Setup, error) {
	base, err := baseSettings(alias)
	if err != nil {
		return Setup{Settings: base}, err
	}
	return configure(base, options, alias)
}

// With returns the setup of tasks that have further options.
func (s *Setup) With(options []conf.Value) (Setup, error) {
	typed := s.typed
	typed.Values = slices.Concat(typed.Values, options)
	other, err := configure(s.base, typed, s.alias)
	other.Inherit(s)
	return other, err
}

func configure(base conf.Settings, options kaldi.Options, alias Alias) (Setup, error) {
	s := Setup{Settings: base, base: base, typed: options, alias: alias}
	if err := s.applyOptions(); err != nil {
		return s, err
	}
	s.Notices = append(s.Notices, conf.MisspeltVariables()...)
	if s.Trace != "" {
		if err := slurm.AddToTrace(s.Trace, ""); err != nil {
			return s, fmt.Errorf("--trace: %w; name a file that you may write", err)
		}
		s.Trace, _ = filepath.Abs(s.Trace) // a keeper runs in another folder
	}
	s.Slurm = NewSlurm(s.Settings)
	return s, nil
}

// NewSlurm returns the one client that a run of kaldiq needs.
func NewSlurm(settings conf.Settings) *slurm.Client {
	return slurm.New(slurm.Options{Env: os.Environ(), QueriesPerMinute: settings.QueriesPerMinute, Trace: settings.Trace})
}

func (s *Setup) applyOptions() error {
	options := s.typed
	if s.ignoresRules() {
		err := s.ApplyTyped(slices.DeleteFunc(slices.Clone(options.Values), func(v conf.Value) bool { return !conf.IsSetting(v.Name) }))
		s.Backend, s.Request = conf.Local, typedRequest(options.Last)
		return cmp.Or(err, s.applyWait())
	}
	if path, typed := options.Last("config"); typed {
		s.Config = path
	}
	rules, err := conf.LoadRules(s.Config)
	if err != nil {
		return err
	}
	choices, err := rules.Resolve(options.Values, &s.Settings)
	if err == nil {
		err = cmp.Or(checkBuiltins(choices), s.applyWait())
	}
	if err != nil {
		return err
	}
	s.Request = typedRequest(choices.Get)
	s.Request.MemoryPerCPU = rules.MemoryPerCPU()
	if err := s.chooseBackend(rules); err != nil || s.Backend == conf.Local {
		return err
	}
	if s.Plan, err = newPlan(rules, choices, options.Short, s.Sbatch); err != nil {
		return err
	}
	s.readPlan(choices)
	s.Notices = append(s.Notices, rules.Misspelt(choices)...)
	if len(options.Resources) > 0 {
		s.Notices = append(s.Notices, fmt.Sprintf("warning: ignoring -l %s, which only Grid Engine understands; use %s",
			strings.Join(options.Resources, ","), kaldi.SlurmFor(options.Resources)))
	}
	return nil
}

func (s *Setup) ignoresRules() bool { return s.alias == RunPl || s.alias == StdoutPl }

// readPlan makes the request what the flags come to.
func (s *Setup) readPlan(choices conf.Choices) {
	if s.Warn.Signal != "" {
		s.Plan = s.Plan.Warned(s.Warn)
	}
	s.Plan.Threads = s.Request.Threads
	s.Plan.GPU, _ = choices.Get("gpu")
	planned := s.Plan.Flags.Request()
	if planned.Memory == 0 {
		planned.MemoryPerCPU = s.Request.MemoryPerCPU
	}
	if _, ok := s.Plan.Flags.Last("cpus-per-task", "cpus-per-gpu"); !ok {
		planned.Threads = s.Request.Threads
	}
	mem, _ := choices.Get("mem")
	planned.MemRule = s.Plan.MemRule(mem)
	s.Request = planned
	if limit := planned.Time; limit > 0 && s.Warn.Before >= limit {
		s.Notices = append(s.Notices, fmt.Sprintf("warning: --warn is due before a run of --time %s has begun, so the command may save at once; give a longer --time", queue.SlurmTime(limit)))
	}
}

// Inherit spares a later stage the notices that an earlier one has given, and its search for a cluster.
func (s *Setup) Inherit(earlier *Setup) {
	s.Notices = nil
	if s.Backend == conf.Auto && earlier.fellBack {
		s.Backend, s.Plan, s.fellBack = conf.Local, slurm.Plan{}, true
	}
}

// NewJob completes a job with what the setup says of it.
func (s *Setup) NewJob(job queue.Job) (*queue.Job, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("cannot find the current folder (%w); has it been removed?", err)
	}
	job.Dir, job.Whole = dir, cmp.Or(job.Whole, job.Tasks.Hull())
	job.QueueDir = job.UsualQueueDir()
	s.Complete(&job)
	if job.StallTimeout > 0 && job.LogIsDevice() {
		return nil, fmt.Errorf("--stall-timeout cannot see what is written to %s; name a file as the log, and add --follow true to see it", job.Log)
	}
	// path.sh may change folder.
	for _, path := range []*string{&job.Stdin, &job.Stdout, &job.CommandTable} {
		if *path != "" {
			*path = job.Path(*path)
		}
	}
	return &job, nil
}

// Complete gives a job the request and the policy.
func (s *Setup) Complete(job *queue.Job) {
	job.Request, job.Policy = s.Request, s.Policy
	s.Plan.Describe(job)
}
