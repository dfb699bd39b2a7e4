package checkup

import (
	"context"
	"fmt"
	"os"
	"slices"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/configure"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/slurm"
)

// Level is how much a finding matters.
type Level string

// Only a Problem makes the check fail.
const (
	OK      Level = "ok"
	Note    Level = "note"
	Problem Level = "problem"
)

// Finding is the result of one test. A Problem has a Fix.
type Finding struct {
	Level     Level
	Text, Fix string
}

// checker holds what the tests have learnt so far.
type checker struct {
	options kaldi.Options
	report  func(Finding)
	setup   configure.Setup
	site    slurm.Site
	noticed map[string]bool
}

func (c *checker) say(level Level, format string, args ...any) {
	c.report(Finding{Level: level, Text: fmt.Sprintf(format, args...)})
}

func (c *checker) problem(text, fix string) { c.report(Finding{Problem, text, fix}) }

// configure is the setup of a call with these further options. It passes on each notice that a call would give, once.
func (c *checker) configure(more ...conf.Value) (configure.Setup, error) {
	options := c.options
	options.Values = slices.Concat(options.Values, more, []conf.Value{{Name: "backend", Text: string(conf.Slurm)}})
	setup, err := configure.New(options, configure.NoAlias)
	for _, notice := range setup.Notices {
		if !c.noticed[notice] {
			c.noticed[notice] = true
			c.say(Note, "%s", notice)
		}
	}
	setup.Notices = nil
	return setup, err
}

// Check tries the rules and the cluster as a call with these options would use them.
func Check(ctx context.Context, options kaldi.Options, report func(Finding)) {
	c := &checker{options: options, report: report, noticed: map[string]bool{}}
	c.tryCluster(ctx)
	c.showHost()
}

func (c *checker) tryCluster(ctx context.Context) {
	var rules *conf.Rules
	var err error
	if c.setup, err = c.configure(); err == nil {
		rules, err = conf.LoadRules(c.setup.Config)
	}
	if err != nil {
		c.problem(err.Error(), "mend that, and run kaldiq check again")
		return
	}
	c.say(OK, "read the settings, and the rules: %s", rules.Path)
	if !c.reachCluster(ctx) {
		return
	}
	if err := c.setup.Slurm.Test(ctx, c.setup.Plan); err != nil {
		c.refused("a plain job", c.setup.Plan, err)
		return // every rule would be refused for the same reason
	}
	c.say(OK, "Slurm accepts a plain job")
	for _, rule := range rules.Effective() {
		c.tryRule(ctx, rule)
	}
	dir, err := os.MkdirTemp(".", "kaldiq-check-")
	if err != nil {
		c.problem("cannot write in this folder: "+err.Error(), "run recipes in a folder of your own, on storage that the nodes share")
		return
	}
	defer func() { _ = os.RemoveAll(dir) }() // nothing in it is worth an error
	if c.tryJob(ctx, dir) {
		c.tryHold(ctx, dir)
	}
}

func (c *checker) reachCluster(ctx context.Context) bool {
	for _, program := range []string{"sbatch", "scontrol", "squeue", "scancel", "sinfo"} {
		if !queue.IsProgram(program) {
			c.problem(program+" is not on PATH", "log in to the cluster, or load its Slurm module; without Slurm, tasks run on this machine")
			return false
		}
	}
	var err error
	if c.site, err = c.setup.Slurm.Site(ctx, ""); err != nil {
		c.problem("cannot reach a cluster: "+err.Error(), "run this on a login node; if it is one, try scontrol ping, and ask the cluster's staff")
		return false
	}
	c.say(OK, "Slurm %s answers; %s", c.site.Version, arrayLimits(c.site.Config))
	if what := hidden(c.site); what != "" {
		c.say(Note, "the cluster does not show you its %s, so kaldiq learns their limits only from what it refuses", what)
	}
	return true
}
