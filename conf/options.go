// Package conf reads what users configure: the rules in slurm.conf, which turn
// options into sbatch flags, and kaldiq's own settings.
package conf

import (
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
)

// Backend says where tasks run.
type Backend string

// The values of --backend.
const (
	Auto  Backend = "auto"
	Slurm Backend = "slurm"
	Step  Backend = "step"
	Local Backend = "local"
)

// ExitStyle says how a failure becomes an exit status.
type ExitStyle string

// The values of --exit-status.
const (
	TaskStatus  ExitStyle = "task"
	KaldiStatus ExitStyle = "kaldi"
)

// Settings are kaldiq's own options.
type Settings struct {
	queue.Policy
	Config           string
	Backend          Backend
	Sbatch           []string // each a line of shell words
	ExitStatus       ExitStyle
	Progress         queue.Toggle
	Follow           bool
	StuckAfter       time.Duration
	SubmitPatience   time.Duration
	Settle           time.Duration
	Hold             time.Duration
	HoldCPUs         int
	HoldGPUs         int
	HoldTime         time.Duration
	Pick             queue.Pick
	QueriesPerMinute int
	// SubmitOnly is --wait false.
	SubmitOnly bool
	Trace      string
}

// Option describes one setting.
type Option struct {
	// Name has dashes, as on the command line and in kaldiq.toml.
	Name string
	// Value is a placeholder, or the choices separated by "|".
	Value   string
	Default string
	Help    string
	set     func(*Settings, string) error
}

// Wait is the one setting that must be typed, so that no recipe takes "submitted" for "done".
const Wait = "wait"

// Options lists the settings in the order that help shows them.
var Options = []Option{
	{"config", "FILE", "", "the rules that turn options into sbatch flags",
		func(s *Settings, v string) error { return file(&s.Config, v) }},
	{"max-jobs-run", "N", "", "most tasks at once; of several, the smallest",
		func(s *Settings, v string) error { return count(&s.MaxRunning, v, 1) }},
	{"backend", "auto|slurm|step|local", "auto", "sbatch arrays, steps in your allocation, or this machine",
		func(s *Settings, v string) error { return choice(&s.Backend, v, Auto, Slurm, Step, Local) }},
	{"sbatch", "FLAGS", "", "extra sbatch flags, which beat the rules; may repeat",
		func(s *Settings, v string) error { s.Sbatch = append(s.Sbatch, v); return nil }},
	{"exit-status", "task|kaldi", "task", "the failed task's status, or always 1",
		func(s *Settings, v string) error { return choice(&s.ExitStatus, v, TaskStatus, KaldiStatus) }},
	{"pipefail", "auto|true|false", "auto", "fail a pipeline if a stage crashed; with true, if any failed",
		func(s *Settings, v string) error { return toggle(&s.Pipefail, v) }},
	{"fail-fast", "true|false", "false", "cancel the rest when a task has failed for good",
		func(s *Settings, v string) error { return boolean(&s.FailFast, v) }},
	{"progress", "auto|true|false", "auto", "show one line of progress on a terminal",
		func(s *Settings, v string) error { return toggle(&s.Progress, v) }},
	{"follow", "true|false", "false", "copy the tasks' output to stdout as it is written",
		func(s *Settings, v string) error { return boolean(&s.Follow, v) }},
	{"detach", "auto|true|false", "auto", "leave batch jobs running on SIGHUP; with true also on SIGTERM, for the same call to take over",
		func(s *Settings, v string) error { return toggle(&s.Detach, v) }},
	{Wait, "true|false", "true", "false: return once Slurm has every task; on the command line only",
		func(s *Settings, v string) error {
			waits := true
			err := boolean(&waits, v)
			s.SubmitOnly = !waits
			return err
		}},
	{"wrapper", "WORDS", "", "a program that each whole task runs inside, such as a container",
		func(s *Settings, v string) error { return program(&s.Wrapper, v) }},
	{"poll", "DURATION", "1s", "how often to look for results and to ask Slurm",
		func(s *Settings, v string) error { return duration(&s.Poll, v, 10*time.Millisecond) }},
	{"queries-per-minute", "N", "60", "most queries of Slurm, for all of your calls on this host together",
		func(s *Settings, v string) error { return count(&s.QueriesPerMinute, v, 1) }},
	{"trace", "FILE", "", "append each Slurm command, its duration and its reply",
		func(s *Settings, v string) error { return optionalFile(&s.Trace, v) }},
	{"stuck-after", "DURATION", "2m", "give up on a job that can never start; 0 waits for ever",
		func(s *Settings, v string) error { return duration(&s.StuckAfter, v, 0) }},
	{"submit-patience", "DURATION", "15m", "how long to keep trying while Slurm is down or full",
		func(s *Settings, v string) error { return duration(&s.SubmitPatience, v, 0) }},
	{"settle", "DURATION", "0s", "extra wait before returning, for slow shared storage",
		func(s *Settings, v string) error { return duration(&s.Settle, v, 0) }},
	{"hold", "DURATION", "off", "keep an allocation for later calls until it is idle this long",
		func(s *Settings, v string) error { return duration(&s.Hold, v, 0) }},
	{"hold-cpus", "N", "32", "most CPUs held at once",
		func(s *Settings, v string) error { return count(&s.HoldCPUs, v, 1) }},
	{"hold-gpus", "N", "0", "most GPUs held at once",
		func(s *Settings, v string) error { return count(&s.HoldGPUs, v, 0) }},
	{"hold-time", "DURATION", "2h", "how long a held allocation takes new calls",
		func(s *Settings, v string) error { return duration(&s.HoldTime, v, time.Second) }},
	{"pack", "N|auto", "1", "tasks run one after another in each Slurm job; auto takes them as they are free",
		func(s *Settings, v string) error { return pack(&s.Pack, v) }},
	{"retries", "N", "0", "further attempts for each failed task",
		func(s *Settings, v string) error { return count(&s.Retries, v, 0) }},
	{"max-mem", "SIZE", "", "ceiling for a retry's doubled --mem",
		func(s *Settings, v string) error { return size(&s.MaxMemory, v) }},
	{"max-time", "DURATION", "", "ceiling for a retry's doubled --time",
		func(s *Settings, v string) error { return duration(&s.MaxTime, v, 0) }},
	{"task-timeout", "DURATION", "", "limit for one task's command",
		func(s *Settings, v string) error { return duration(&s.TaskTimeout, v, 0) }},
	{"stall-timeout", "DURATION", "", "end a task that has written nothing for this long",
		func(s *Settings, v string) error { return duration(&s.StallTimeout, v, 0) }},
	{"continue", "N", "0", "further runs after a time limit, a preemption or a node failure",
		func(s *Settings, v string) error { return count(&s.Continue, v, 0) }},
	{"warn", "SIGNAL@DURATION", "off", "signal the command this long before its time limit, like USR1@5m",
		func(s *Settings, v string) error { return warning(&s.Warn, v) }},
	{"grace", "DURATION", "auto", "from SIGTERM to SIGKILL; auto is Slurm's own when Slurm ends a task, else 3s",
		func(s *Settings, v string) error { return grace(&s.Grace, v) }},
	{"pick", "all|failed|incomplete", "all", "which tasks to run, going by earlier calls",
		func(s *Settings, v string) error {
			return choice(&s.Pick, v, queue.PickAll, queue.PickFailed, queue.PickIncomplete)
		}},
}

// Canonical is an option's name with dashes: "-" and "_" are the same.
func Canonical(name string) string { return strings.ReplaceAll(name, "_", "-") }

// Lookup finds a setting by its name.
func Lookup(name string) (Option, bool) {
	i := slices.IndexFunc(Options, func(o Option) bool { return o.Name == Canonical(name) })
	if i < 0 {
		return Option{}, false
	}
	return Options[i], true
}

func optionNames() []string {
	names := make([]string, len(Options))
	for i, option := range Options {
		names[i] = option.Name
	}
	return names
}
