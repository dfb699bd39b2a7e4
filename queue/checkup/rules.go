package checkup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"kaldiq/conf"
	"kaldiq/queue/slurm"
)

// This file asks Slurm about each rule, and submits nothing.

// samples are values for the options whose meaning we know.
var samples = map[string]string{"mem": "100M", "num-threads": "1", "gpu": "1", "time": "1", "name": "check", "num-nodes": "1"}

// tryRule asks whether Slurm would take a job that uses one rule.
func (c *checker) tryRule(ctx context.Context, rule conf.Rule) {
	value, known := c.sampleFor(rule)
	what := fmt.Sprintf("--%s %s (%s)", rule.Name, value, rule.Place())
	setup, err := c.configure(conf.Value{Name: rule.Name, Text: value})
	if err != nil {
		c.problem(err.Error(), "mend that line")
		return
	}
	err = c.setup.Slurm.Test(ctx, setup.Plan)
	if err != nil && !known {
		// The fault may be in the value that we made up, so try the rule's other flags.
		setup.Plan.Flags = withoutValue(setup.Plan.Flags, rule)
		if err = c.setup.Slurm.Test(ctx, setup.Plan); err == nil {
			c.say(Note, "--%s (%s) is accepted apart from its value; to try one: kaldiq check --%[1]s VALUE", rule.Name, rule.Place())
			return
		}
	}
	_, seesGPUs := gpuPartition(c.site)
	switch {
	case err == nil:
		c.say(OK, "Slurm accepts %s", what)
	case rule.Name != "gpu" || setup.Request.GPUs == 0 || seesGPUs:
		c.refused(what, setup.Plan, err)
	case hidden(c.site) != "":
		c.say(Note, "%s is refused (%s); if the cluster has GPUs, add their --partition to that rule", what, slurm.AsError(err).Text)
	default:
		c.say(Note, "%s is refused, because no node has a GPU", what)
	}
}

// sampleFor is a value that reaches a rule, and whether it is known to make sense.
func (c *checker) sampleFor(rule conf.Rule) (value string, known bool) {
	if rule.Value != "*" {
		return rule.Value, true
	}
	if typed, found := c.options.Last(rule.Name); found {
		return typed, true
	}
	if sample, found := samples[rule.Name]; found {
		return sample, true
	}
	return "1", false
}

// withoutValue replaces a rule's flags by those that do not use $0.
func withoutValue(flags slurm.Flags, rule conf.Rule) slurm.Flags {
	const marker = "9876543"
	words, _ := conf.Choice{Value: conf.Value{Name: rule.Name, Text: marker}, Rule: rule}.Words()
	var kept []string
	for _, word := range words {
		if !strings.Contains(word, marker) {
			kept = append(kept, word)
		} else if !strings.HasPrefix(word, "-") && len(kept) > 0 {
			kept = kept[:len(kept)-1] // the flag whose value this is
		}
	}
	others := slices.DeleteFunc(flags, func(flag slurm.Flag) bool { return flag.Source == rule.String() })
	return append(others, slurm.ParseFlags(kept, rule.String())...)
}

func (c *checker) refused(what string, plan slurm.Plan, err error) {
	refusal := slurm.AsError(err)
	var names []string
	for _, p := range c.site.Partitions {
		names = append(names, p.Name)
	}
	choose := "use one of: " + strings.Join(names, ", ")
	if names == nil {
		choose = "the cluster's staff or manual can name the right one"
	}
	gpu, seesGPUs := gpuPartition(c.site)
	fix := cmp.Or(refusal.Hint, "try again when the cluster has room, and scontrol ping says that it is up")
	switch flag, named := plan.Flags.Last("partition"); {
	case named && refusal.Topic == slurm.AboutPartition:
		fix = fmt.Sprintf("there is no partition %q (from %s); %s", flag.Value, flag.Source, choose)
	case refusal.Topic == slurm.AboutNoPartition && names != nil:
		fix = "the cluster has no default partition; kaldiq init writes rules that name one of: " + strings.Join(names, ", ")
	case refusal.Topic == slurm.AboutNoPartition:
		fix = "the cluster has no default partition, so add --partition=NAME to the command line of conf/slurm.conf; " + choose
	case refusal.Topic == slurm.AboutSize && plan.Flags.Request().GPUs > 0 && seesGPUs && flag.Value != gpu.Name:
		fix = fmt.Sprintf("the GPUs are in the partition %s; add --partition=%[1]s to the rule, or let kaldiq init write the rules", gpu.Name)
	}
	c.problem(fmt.Sprintf("Slurm refuses %s: %s", what, refusal.Text), fix)
}
