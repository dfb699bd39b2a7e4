package client

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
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
)

// Setup is how a call's tasks are to run: its options, with the rules and the settings applied.
type Setup struct {
	conf.Settings
	// Plan is empty for the local backend.
	Plan    slurm.Plan
	Request queue.Resources
	// Notices are for the user, before anything runs.
	Notices []string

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
	return settings, err
}

// ExitStyle finds the style of exit status even when the other options are at fault.
func ExitStyle(options kaldi.Options, alias Alias) conf.ExitStyle {
	settings, _ := baseSettings(alias)
	if style, typed := options.Last("exit-status"); typed {
		_ = settings.Set("exit-status", style) // Configure reports a bad one
	}
	return settings.ExitStatus
}

// Configure applies the settings and the rules to what was typed. It does not ask Slurm.
func Configure(options kaldi.Options, alias Alias) (s Setup, err error) {
	if s.Settings, err = baseSettings(alias); err != nil {
		return s, err
	}
	if alias == RunPl {
		err = s.ApplyTyped(slices.DeleteFunc(slices.Clone(options.Values), func(v conf.Value) bool { return !conf.IsSetting(v.Name) }))
		s.Backend, s.Request = conf.Local, typedRequest(options.Last)
		return s, err
	}
	if path, typed := options.Last("config"); typed {
		s.Config = path
	}
	rules, err := conf.LoadRules(s.Config)
	if err != nil {
		return s, err
	}
	choices, err := rules.Resolve(options.Values, &s.Settings)
	if err != nil {
		return s, err
	}
	if err := checkBuiltins(choices); err != nil {
		return s, err
	}
	s.Request = typedRequest(choices.Get)
	s.Request.MemoryPerCPU = rules.MemoryPerCPU()
	if err := s.chooseBackend(options, alias, rules); err != nil || s.Backend == conf.Local {
		return s, err
	}
	if s.Plan, err = newPlan(rules, choices, options.Short, s.Sbatch); err != nil {
		return s, err
	}
	planned := s.Plan.Flags.Request()
	if planned.Memory == 0 {
		planned.MemoryPerCPU = s.Request.MemoryPerCPU
	}
	if _, ok := s.Plan.Flags.Last("cpus-per-task"); !ok {
		planned.Threads = s.Request.Threads
	}
	s.Request = planned
	if len(options.Resources) > 0 {
		s.Notices = append(s.Notices, fmt.Sprintf("warning: ignoring -l %s, which only Grid Engine understands; use --mem, --gpu or --sbatch",
			strings.Join(options.Resources, ",")))
	}
	return s, nil
}

// typedRequest is what the options say by themselves, for where there are no flags to read it from.
func typedRequest(option func(name string) (string, bool)) (request queue.Resources) {
	value := func(name string) string {
		text, _ := option(name)
		return text
	}
	threads, _ := strconv.Atoi(value("num-threads"))
	gpus, _ := strconv.Atoi(value("gpu"))
	request.Threads, request.GPUs = max(threads, 1), max(gpus, 0)
	request.Memory, _ = queue.ParseSize(value("mem"))
	return request
}

// checkBuiltins refuses a bad value on every backend. A site's own rule may mean something else by it.
func checkBuiltins(choices conf.Choices) error {
	for i, choice := range choices {
		if !choice.Rule.IsBuiltin() {
			continue
		}
		var err error
		switch n, notNumber := strconv.Atoi(choice.Text); choice.Name {
		case "mem":
			var size queue.Size
			if size, err = queue.ParseSize(choice.Text); strings.ContainsAny(choice.Text, ".Bb") {
				choices[i].Text = size.Flag() // sbatch takes no fractions
			}
		case "time":
			if _, ok := slurm.ParseTime(choice.Text); !ok {
				err = fmt.Errorf("%q is not a time limit; write it as Slurm does, like 30 (minutes), 2:30:00 or 1-12:00:00", choice.Text)
			}
		case "num-threads", "num-nodes":
			if notNumber != nil || n < 1 {
				err = fmt.Errorf("%q is not a whole number from 1; write it like 4", choice.Text)
			}
		case "gpu":
			if _, notCount := strconv.ParseUint(choice.Text[strings.LastIndexByte(choice.Text, ':')+1:], 10, 16); notCount != nil {
				err = fmt.Errorf("%q is not a number of GPUs; write it like 1, or a100:1", choice.Text)
			}
		}
		if err != nil {
			return fmt.Errorf("--%s: %w", choice.Name, err)
		}
	}
	return nil
}

func (s *Setup) chooseBackend(options kaldi.Options, alias Alias, rules *conf.Rules) error {
	for _, name := range []string{"sbatch", "config"} {
		if _, typed := options.Last(name); typed {
			s.wantsSlurm = "--" + name
		}
	}
	typed, _ := options.Last("backend")
	switch {
	case alias == SlurmPl && conf.Backend(typed) == conf.Local:
		return errors.New("under this name tasks always go to Slurm; for --backend local, call kaldiq or run.pl")
	case alias == SlurmPl && s.Backend != conf.Step:
		s.Backend = conf.Slurm
	case s.Backend == conf.Step && os.Getenv("SLURM_JOB_ID") == "":
		return errors.New("--backend step needs an allocation, and SLURM_JOB_ID is not set; run inside salloc or sbatch, or use --hold 60s")
	case s.Backend == conf.Auto && !hasSubmitter(rules):
		return s.fallBack("sbatch is not on PATH")
	}
	return nil
}

// hasSubmitter reports whether sbatch or the site's wrapper is installed.
func hasSubmitter(rules *conf.Rules) bool {
	if installed("sbatch") {
		return true
	}
	submitter, err := rules.Submitter()
	program, _ := slurm.SplitProgram(submitter.Words)
	return err != nil || len(program) == 0 || installed(program[len(program)-1])
}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// fallBack turns --backend auto into local, because there is no cluster.
func (s *Setup) fallBack(why string) error {
	if s.wantsSlurm != "" {
		return fmt.Errorf("%s, but %s asks for Slurm; run this on the cluster, or add --backend local", why, s.wantsSlurm)
	}
	s.Backend, s.Plan, s.fellBack = conf.Local, slurm.Plan{}, true
	s.Notices = []string{why + ", so tasks run on this machine; --backend local skips this notice"}
	return nil
}

// Follow spares a later stage the notices that an earlier one has given, and its search for a cluster.
func (s *Setup) Follow(earlier *Setup) {
	if s.Notices = nil; s.Backend == conf.Auto && earlier.fellBack {
		s.Backend, s.Plan = conf.Local, slurm.Plan{}
	}
}

// newPlan puts the flags in order: the command line, the rules, one-dash options, then --sbatch.
func newPlan(rules *conf.Rules, choices conf.Choices, short, extra []string) (slurm.Plan, error) {
	submitter, err := rules.Submitter()
	if err != nil {
		return slurm.Plan{}, err
	}
	program, words := slurm.SplitProgram(submitter.Words)
	flags := slurm.ParseFlags(words, rules.Command.String())
	for _, choice := range choices {
		if words, err = choice.Words(); err != nil {
			return slurm.Plan{}, err
		}
		flags = append(flags, slurm.ParseFlags(words, choice.Rule.String())...)
	}
	flags = append(flags, slurm.ParseFlags(short, "the command line")...)
	for _, line := range extra {
		if words, err = conf.Split(line); err != nil {
			return slurm.Plan{}, fmt.Errorf("--sbatch %q: %w", line, err)
		}
		if len(words) > 0 && !strings.HasPrefix(words[0], "-") { // sbatch would run it as the script
			return slurm.Plan{}, fmt.Errorf("--sbatch %q: it takes sbatch's flags, like --sbatch '--account=speech'", line)
		}
		flags = append(flags, slurm.ParseFlags(words, "--sbatch")...)
	}
	return slurm.NewPlan(slices.Concat(submitter.Shell, program), flags)
}

// NewJob completes a job with what the setup says of it.
func (s *Setup) NewJob(job queue.Job) (*queue.Job, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("cannot find the current folder (%w); has it been removed?", err)
	}
	job.Dir, job.Request, job.Policy, job.Whole = dir, s.Request, s.Policy, job.Tasks[0]
	job.Warning, job.JobName = s.Plan.Warning(), s.Plan.Flags.Value("job-name")
	// path.sh may change folder.
	for _, path := range []*string{&job.Stdin, &job.Stdout, &job.CommandTable} {
		if *path != "" {
			*path = job.Path(*path)
		}
	}
	return &job, nil
}
