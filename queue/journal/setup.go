package journal

import (
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// This file is how a call's options are stored. Its types are its own, so that no rename in conf or slurm changes the format.

// Setup is the second line: all else that is needed to carry the call on. The oldest journals have none.
type Setup struct {
	Settings Settings `json:"settings"`
	// Options are those typed for the rules, and Short the one-dash ones.
	Options Options  `json:"options,omitempty"`
	Short   []string `json:"short,omitempty"`
	// NoRules says that the call was made as run.pl.
	NoRules bool `json:"no_rules,omitempty"`
	Variant
	// Whole is the range that was asked for, and Log the log as it was typed.
	Whole queue.TaskSet `json:"whole"`
	Log   string        `json:"log"`
	queue.Files
	Growing bool `json:"growing,omitempty"`
	// Allocation is the job in which --backend step runs.
	Allocation string `json:"allocation,omitempty"`
	// Exact has the folder, log and command, each ended by a NUL, if JSON's text cannot hold them.
	Exact []byte `json:"exact,omitempty"`
}

// Variant is what some tasks ask for, and what the rules made of that.
type Variant struct {
	Request queue.Resources `json:"request"`
	Plan    Plan            `json:"plan,omitzero"`
	// Private says that the plan and the options are in another file, which has not been read.
	Private bool `json:"private,omitempty"`
}

// Added says that a growing call has more tasks. It has a plan if they are the first of their variant.
type Added struct {
	Tasks queue.TaskSet `json:"tasks"`
	Variant
	// Options are those that the tasks' columns gave.
	Options Options `json:"options,omitempty"`
}

// Settings are as in conf.Settings.
type Settings struct {
	queue.Policy
	Config           string        `json:"config,omitempty"`
	Backend          string        `json:"backend"`
	Sbatch           []string      `json:"sbatch,omitempty"`
	ExitStatus       string        `json:"exit_status"`
	Progress         string        `json:"progress"`
	Follow           bool          `json:"follow,omitempty"`
	StuckAfter       time.Duration `json:"stuck_after_ns"`
	SubmitPatience   time.Duration `json:"submit_patience_ns"`
	Settle           time.Duration `json:"settle_ns,omitempty"`
	Hold             time.Duration `json:"hold_ns,omitempty"`
	HoldCPUs         int           `json:"hold_cpus"`
	HoldGPUs         int           `json:"hold_gpus,omitempty"`
	HoldTime         time.Duration `json:"hold_time_ns"`
	Pick             queue.Pick    `json:"pick"`
	QueriesPerMinute int           `json:"queries_per_minute"`
}

// StoreSettings leaves out those that hold for one client alone.
func StoreSettings(s conf.Settings) Settings {
	return Settings{
		s.Policy, s.Config, string(s.Backend), s.Sbatch, string(s.ExitStatus), string(s.Progress), s.Follow,
		s.StuckAfter, s.SubmitPatience, s.Settle, s.Hold, s.HoldCPUs, s.HoldGPUs, s.HoldTime, s.Pick, s.QueriesPerMinute,
	}
}

// Load returns the defaults in place of settings that are damaged.
func (s Settings) Load() conf.Settings {
	if s.Poll <= 0 {
		return conf.Defaults()
	}
	return conf.Settings{
		Policy: s.Policy, Config: s.Config, Backend: conf.Backend(s.Backend), Sbatch: s.Sbatch, ExitStatus: conf.ExitStyle(s.ExitStatus),
		Progress: queue.Toggle(s.Progress), Follow: s.Follow, StuckAfter: s.StuckAfter, SubmitPatience: s.SubmitPatience, Settle: s.Settle,
		Hold: s.Hold, HoldCPUs: s.HoldCPUs, HoldGPUs: s.HoldGPUs, HoldTime: s.HoldTime, Pick: s.Pick, QueriesPerMinute: s.QueriesPerMinute,
	}
}

// Options are as they were typed.
type Options []option

type option struct {
	Name string `json:"name"`
	Text string `json:"value"`
}

// StoreOptions converts them.
func StoreOptions(values []conf.Value) Options {
	return each(values, func(v conf.Value) option { return option(v) })
}

// Load converts them back.
func (o Options) Load() []conf.Value {
	return each(o, func(v option) conf.Value { return conf.Value(v) })
}

// Plan is as slurm.Plan.
type Plan struct {
	Program []string `json:"program"`
	Flags   []flag   `json:"flags"`
	Rules   []rule   `json:"rules,omitempty"`
	Threads int      `json:"threads,omitempty"`
	GPU     string   `json:"gpu,omitempty"`
}

type flag struct {
	Words  []string `json:"words"`
	Source string   `json:"source"`
	Option string   `json:"option,omitempty"`
	Extra  bool     `json:"extra,omitempty"`
}

type rule struct {
	Path  string `json:"path"`
	Line  int    `json:"line"`
	Text  string `json:"text"`
	Name  string `json:"name"`
	Value string `json:"value"`
	Body  string `json:"body"`
}

// StorePlan converts one.
func StorePlan(p slurm.Plan) Plan {
	flags := each(p.Flags, func(f slurm.Flag) flag { return flag{f.Words, f.Source, f.Option, f.Extra} })
	return Plan{p.Program, flags, each(p.Rules, func(r conf.Rule) rule { return rule(r) }), p.Threads, p.GPU}
}

// Load converts it back.
func (p Plan) Load() slurm.Plan {
	flags := each(p.Flags, func(f flag) (loaded slurm.Flag) {
		if parsed := slurm.ParseFlags(f.Words, ""); len(parsed) > 0 {
			loaded = parsed[0]
		}
		loaded.Words, loaded.Source, loaded.Option, loaded.Extra = f.Words, f.Source, f.Option, f.Extra
		return loaded
	})
	rules := each(p.Rules, func(r rule) conf.Rule { return conf.Rule(r) })
	return slurm.Plan{Program: p.Program, Flags: flags, Rules: rules, Threads: p.Threads, GPU: p.GPU}
}

func each[From, To any](all []From, convert func(From) To) (converted []To) {
	for _, one := range all {
		converted = append(converted, convert(one))
	}
	return converted
}
