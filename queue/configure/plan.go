package configure

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/slurm"
)

// This file turns what was typed into a request, and the flags for it.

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

// newPlan puts the flags in order: the command line, the rules, one-dash options, then --sbatch.
func newPlan(rules *conf.Rules, choices conf.Choices, short, extra []string) (slurm.Plan, error) {
	submitter, err := rules.Submitter()
	if err != nil {
		return slurm.Plan{}, err
	}
	program, words := slurm.SplitProgram(submitter.Words)
	flags := slurm.ParseFlags(words, rules.Command.String())
	for _, choice := range choices {
		given, err := slurm.FlagsOf(choice)
		if err != nil {
			return slurm.Plan{}, err
		}
		flags = append(flags, given...)
	}
	byRules := len(flags)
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
	for i := byRules; i < len(flags); i++ {
		flags[i].Extra = true
	}
	if err := kaldi.RefuseGridEngine(rules, program, flags); err != nil {
		return slurm.Plan{}, err
	}
	return slurm.NewPlan(slices.Concat(submitter.Shell, program), flags, rules.Options, os.Environ())
}
