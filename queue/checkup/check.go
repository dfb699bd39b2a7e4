package checkup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
	"kaldiq/queue/ui"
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
	options    kaldi.Options
	report     func(Finding)
	partitions []slurm.Partition
	slurm      *slurm.Client
}

func (c *checker) say(level Level, format string, args ...any) {
	c.report(Finding{Level: level, Text: fmt.Sprintf(format, args...)})
}

func (c *checker) problem(text, fix string) { c.report(Finding{Problem, text, fix}) }

// Check tries the rules and the cluster as a call with these options would use them.
func Check(ctx context.Context, options kaldi.Options, report func(Finding)) {
	options.Values = append(slices.Clip(options.Values), conf.Value{Name: "backend", Text: string(conf.Slurm)})
	c := &checker{options: options, report: report}
	setup, err := call.Configure(options, call.NoAlias)
	var rules *conf.Rules
	if err == nil {
		rules, err = conf.LoadRules(setup.Config)
	}
	if err != nil {
		c.problem(err.Error(), "mend that, and run kaldiq check again")
		return
	}
	c.slurm = setup.Slurm
	c.say(OK, "read the settings, and the rules: %s", rules.Path)
	if !c.reachCluster(ctx) {
		return
	}
	if err := c.slurm.Test(ctx, setup.Plan); err != nil {
		c.refused("a plain job", setup.Plan, err)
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
	if c.tryJob(ctx, setup, dir) {
		c.tryHold(ctx, setup, dir)
	}
}

func (c *checker) reachCluster(ctx context.Context) bool {
	for _, program := range []string{"sbatch", "scontrol", "squeue", "scancel", "sinfo"} {
		if _, err := exec.LookPath(program); err != nil {
			c.problem(program+" is not on PATH", "log in to the cluster, or load its Slurm module; without Slurm, tasks run on this machine")
			return false
		}
	}
	site, err := c.slurm.Site(ctx, "")
	config := site.Config
	c.partitions = site.Partitions
	if err != nil {
		c.problem("cannot reach a cluster: "+err.Error(), "run this on a login node; if it is one, try scontrol ping, and ask the cluster's staff")
		return false
	}
	c.say(OK, "Slurm %s answers; %s", config.Version, arrayLimits(config))
	return true
}

// samples are values for the options whose meaning we know.
var samples = map[string]string{"mem": "100M", "num-threads": "1", "gpu": "1", "time": "1", "name": "check", "num-nodes": "1"}

// tryRule asks whether Slurm would take a job that uses one rule.
func (c *checker) tryRule(ctx context.Context, rule conf.Rule) {
	value, known := rule.Value, true
	if value == "*" {
		if value, known = c.options.Last(rule.Name); !known {
			value, known = samples[rule.Name]
		}
	}
	if !known {
		value = "1"
	}
	options := c.options
	options.Values = append(slices.Clip(options.Values), conf.Value{Name: rule.Name, Text: value})
	what := fmt.Sprintf("--%s %s (%s)", rule.Name, value, rule.Place())
	setup, err := call.Configure(options, call.NoAlias)
	if err != nil {
		c.problem(err.Error(), "mend that line")
		return
	}
	err = c.slurm.Test(ctx, setup.Plan)
	if err != nil && !known {
		// The fault may be in the value that we made up, so try the rule's other flags.
		setup.Plan.Flags = withoutValue(setup.Plan.Flags, rule)
		if err = c.slurm.Test(ctx, setup.Plan); err == nil {
			c.say(Note, "--%s (%s) is accepted apart from its value; to try one: kaldiq check --%[1]s VALUE", rule.Name, rule.Place())
			return
		}
	}
	switch {
	case err == nil:
		c.say(OK, "Slurm accepts %s", what)
	case rule.Name == "gpu" && setup.Request.GPUs > 0 && !slices.ContainsFunc(c.partitions, hasGPUs):
		c.say(Note, "%s is refused, because no node has a GPU", what)
	default:
		c.refused(what, setup.Plan, err)
	}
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
	said, fix := err.Error(), "kaldiq explain shows the flags, and the rule behind each"
	if refusal, ok := errors.AsType[*slurm.Error](err); ok {
		said, fix = refusal.Text, strings.TrimPrefix(refusal.Hint, "; ")
	}
	var names []string
	for _, p := range c.partitions {
		names = append(names, p.Name)
	}
	gpu, _ := gpuPartition(append(c.partitions, slurm.Partition{}))
	switch flag, named := plan.Flags.Last("partition"); {
	case named && strings.Contains(said, "partition name"):
		fix = fmt.Sprintf("there is no partition %q (from %s); use one of: %s", flag.Value, flag.Source, strings.Join(names, ", "))
	case strings.Contains(said, "No partition specified"):
		fix = fmt.Sprintf("the cluster has no default partition; kaldiq init writes rules that name one of: %s", strings.Join(names, ", "))
	case plan.Flags.Request().GPUs > 0 && hasGPUs(gpu) && flag.Value != gpu.Name:
		fix = fmt.Sprintf("the GPUs are in the partition %s; add --partition=%[1]s to the rule, or let kaldiq init write the rules", gpu.Name)
	}
	c.problem(fmt.Sprintf("Slurm refuses %s: %s", what, said), fix)
}

// jobPatience is how long the check waits for a job on a busy cluster.
const jobPatience = 3 * time.Minute

// run runs a task that does nothing, from a folder. The outcome's Task is 0 if it did not finish.
func (c *checker) run(ctx context.Context, setup call.Setup, from, log string) (outcome queue.Outcome, notices []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, jobPatience)
	defer cancel()
	setup.Retries, setup.Pick, setup.SubmitPatience, setup.StuckAfter, setup.Notices = 0, queue.PickAll, 0, 10*time.Second, nil
	job, err := setup.NewJob(queue.Job{Tasks: queue.Range(1, 1), Log: log, Command: "true"})
	if err != nil {
		return outcome, nil, err
	}
	job.Dir = job.Path(from)
	_, err = setup.Run(ctx, job, call.Listener{
		Display:  &ui.Display{Print: func(message string) { notices = append(notices, message) }},
		Finished: func(o queue.Outcome) { outcome = o },
	})
	return outcome, notices, err
}

func (c *checker) tryJob(ctx context.Context, setup call.Setup, dir string) bool {
	setup.Hold = 0
	began := time.Now()
	outcome, _, err := c.run(ctx, setup, ".", dir+"/job.log")
	switch {
	case ctx.Err() != nil:
	case err != nil:
		c.problem("cannot run a job: "+err.Error(), "mend that, and run kaldiq check again")
	case outcome.Task == 0:
		c.problem("a tiny job did not run within "+queue.Clock(jobPatience), "try when the queue is shorter, or elsewhere: kaldiq check -p PARTITION")
	case outcome.OK:
		c.say(OK, "a tiny job ran on %s in %.0f s: that node has bash, and can write in this folder", outcome.Node, time.Since(began).Seconds())
		return true
	case strings.Contains(outcome.Message(), "execve"):
		c.problem("a node has no "+runner.Bash+": "+outcome.Message(), "ask the cluster's staff to install bash, which is all that kaldiq needs there")
	case strings.Contains(outcome.Message(), "path.sh"):
		c.problem("a tiny job failed: "+outcome.Message(), "every task sources ./path.sh; mend it, and try: bash -c '. ./path.sh; echo fine'")
	case outcome.Cause == queue.Stuck:
		c.problem("a tiny job was "+outcome.Message(), "it asks for more than its partition or QOS allows: "+strings.Join(setup.Plan.Flags.Words(), " ")+
			"; kaldiq init --print lists the limits, and kaldiq explain the rule behind each flag")
	case !outcome.Began && outcome.Cause == queue.Setup:
		c.problem("the nodes cannot see this folder, or cannot write in it: "+outcome.Message(), "work on storage that the nodes share, such as your home or scratch folder, and not in /tmp")
	default:
		c.problem("a tiny job failed: "+outcome.Message(), "look up the message in docs/failures.md")
	}
	return false
}

// tryHold works in a folder of its own, so that it neither uses nor ends a recipe's holders.
func (c *checker) tryHold(ctx context.Context, setup call.Setup, dir string) {
	wanted := setup.Hold > 0
	setup.Hold, setup.HoldTime = time.Second, time.Minute
	outcome, notices, err := c.run(ctx, setup, dir, "hold.log")
	journals, _ := os.ReadDir(dir + "/q")
	for _, entry := range journals { // if this fails, the holder ends by itself within seconds
		_ = call.Canceller{Slurm: c.slurm, Cancelled: func(int, call.Target) {}, Notice: func(string) {}, Under: dir}.CancelAll(context.WithoutCancel(ctx), []string{dir + "/q/" + entry.Name()})
	}
	why := "no allocation could be held just now"
	switch {
	case ctx.Err() != nil:
		return
	case err == nil && outcome.OK && strings.Contains(outcome.Job, "."):
		c.say(OK, "--hold works: a task ran as a step of a held allocation")
		return
	case err != nil:
		why = err.Error()
	case !outcome.OK:
		why = outcome.Message()
	case len(notices) > 0:
		why, _, _ = strings.Cut(notices[0], ", so --hold is off")
	}
	if wanted {
		c.problem("--hold does not work here: "+why, "drop --hold, or run the recipe inside salloc with --backend step")
	} else {
		c.say(Note, "--hold would not work here: %s", why)
	}
}
