// Package conf reads what users configure: the rules in slurm.conf, which turn
// options into sbatch flags, and kaldiq's own settings.
package conf

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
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

// Progress says when to show the progress line.
type Progress string

// The values of --progress.
const (
	ProgressAuto Progress = "auto"
	ProgressOn   Progress = "true"
	ProgressOff  Progress = "false"
)

// Settings are kaldiq's own options.
type Settings struct {
	queue.Policy
	Config         string
	Backend        Backend
	Sbatch         []string // each a line of shell words
	ExitStatus     ExitStyle
	Progress       Progress
	StuckAfter     time.Duration
	SubmitPatience time.Duration
	Settle         time.Duration
	Hold           time.Duration
	HoldCPUs       int
	HoldTime       time.Duration
	Pick           queue.Pick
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
	{"pipefail", "true|false", "false", "fail a task if any part of its pipeline fails",
		func(s *Settings, v string) error { return boolean(&s.Pipefail, v) }},
	{"fail-fast", "true|false", "false", "cancel the rest when a task has failed for good",
		func(s *Settings, v string) error { return boolean(&s.FailFast, v) }},
	{"progress", "auto|true|false", "auto", "show one line of progress on a terminal",
		func(s *Settings, v string) error {
			return choice(&s.Progress, v, ProgressAuto, ProgressOn, ProgressOff)
		}},
	{"poll", "DURATION", "1s", "how often to look for results and to ask Slurm",
		func(s *Settings, v string) error { return duration(&s.Poll, v, 10*time.Millisecond) }},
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
	{"hold-time", "DURATION", "2h", "how long a held allocation takes new calls",
		func(s *Settings, v string) error { return duration(&s.HoldTime, v, time.Second) }},
	{"pack", "N", "1", "tasks run one after another in each Slurm job",
		func(s *Settings, v string) error { return count(&s.Pack, v, 1) }},
	{"retries", "N", "0", "further attempts for each failed task",
		func(s *Settings, v string) error { return count(&s.Retries, v, 0) }},
	{"max-mem", "SIZE", "", "ceiling for a retry's doubled --mem",
		func(s *Settings, v string) error { return size(&s.MaxMemory, v) }},
	{"max-time", "DURATION", "", "ceiling for a retry's doubled --time",
		func(s *Settings, v string) error { return duration(&s.MaxTime, v, 0) }},
	{"task-timeout", "DURATION", "", "limit for one task's command",
		func(s *Settings, v string) error { return duration(&s.TaskTimeout, v, 0) }},
	{"pick", "all|failed|incomplete", "all", "which tasks to run, going by earlier logs",
		func(s *Settings, v string) error {
			return choice(&s.Pick, v, queue.PickAll, queue.PickFailed, queue.PickIncomplete)
		}},
}

// Canonical is an option's name with dashes: "-" and "_" are the same.
func Canonical(name string) string { return strings.ReplaceAll(name, "_", "-") }

func lookup(name string) (Option, bool) {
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

func file(to *string, value string) error {
	if value == "" {
		return fmt.Errorf("%q is not a file; write it like conf/slurm.conf", value)
	}
	*to = value
	return nil
}

func choice[T ~string](to *T, value string, choices ...T) error {
	if slices.Contains(choices, T(value)) {
		*to = T(value)
		return nil
	}
	words := make([]string, len(choices))
	for i, word := range choices {
		words[i] = string(word)
	}
	return fmt.Errorf("%q is not one of %s", value, strings.Join(words, ", "))
}

func boolean(to *bool, value string) error {
	err := choice(&value, strings.ToLower(value), "true", "false")
	*to = value == "true"
	return err
}

func count(to *int, value string, least int) error {
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || int(n) < least {
		return fmt.Errorf("%q is not a whole number from %d; write it like 4", value, least)
	}
	*to = int(n)
	return nil
}

func isOff(value string) bool { return value == "off" || value == "none" }

func size(to *queue.Size, value string) (err error) {
	if *to = 0; !isOff(value) {
		*to, err = queue.ParseSize(value)
	}
	return err
}

func duration(to *time.Duration, value string, least time.Duration) error {
	d, ok := parseDuration(value)
	switch {
	case !ok:
		return fmt.Errorf("%q is not a duration; write it with a unit, like 90s, 15m or 2h", value)
	case d < least:
		return fmt.Errorf("%q is too short; write at least %v", value, least)
	}
	*to = d
	return nil
}

// parseDuration reads Go's form, days ("2d12h"), and Slurm's clock form where
// it is unambiguous ("1-12:00:00", "4:00:00"). A bare number is refused: it is
// seconds to timeout(1) and minutes to Slurm.
func parseDuration(value string) (time.Duration, bool) {
	if isOff(value) {
		return 0, true
	}
	if strings.Contains(value, ":") {
		value = regexp.MustCompile(`^(\d+-)?(\d+):(\d+):(\d+)$`).ReplaceAllString(value, "${1}${2}h${3}m${4}s")
		value = strings.Replace(value, "-", "d", 1)
	}
	days := uint64(0)
	if number, rest, found := strings.Cut(value, "d"); found {
		var err error
		if days, err = strconv.ParseUint(number, 10, 12); err != nil {
			return 0, false
		}
		value = "0s" + rest
	}
	d, err := time.ParseDuration(value)
	const longest = 20 * 365 * 24 * time.Hour // leaves room to double and add
	return d + time.Duration(days)*24*time.Hour, err == nil && d >= 0 && d < longest
}
