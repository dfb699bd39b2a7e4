package slurm

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
)

// These mark the flags that kaldiq adds.
const (
	ourSource  = "kaldiq"
	warnSource = "--warn"
)

// Plan is how a call's jobs are submitted.
type Plan struct {
	// Dir is the folder in which it is run.
	Dir string
	// Program is sbatch, or a site's wrapper with its own arguments.
	Program []string
	Flags   Flags
	// Rules are the site's for the options in which a retry or a holder differs from the call.
	Rules []conf.Rule
	// Threads and GPU are the call's own --num-threads and --gpu.
	Threads int
	GPU     string
}

// SplitProgram separates a command line's program from its flags. In
// "sudo -n sbatch -p a", the -n is not for sbatch.
func SplitProgram(words []string) (program, flags []string) {
	end := slices.IndexFunc(words, func(word string) bool { return filepath.Base(word) == "sbatch" }) + 1
	end = min(max(end, 1), len(words))
	return words[:end], words[end:]
}

// NewPlan drops the flags that would conflict with each other or with ours,
// and refuses those that would change what is run. It spells out those that sbatch would take from env.
func NewPlan(program []string, flags Flags, rules []conf.Rule, env []string) (Plan, error) {
	if flag, found := flags.Last("array", "wrap", "test-only"); found {
		return Plan{}, fmt.Errorf("%s (from %s) cannot be used: kaldiq builds the job itself; use JOB=1:N for an array, and kaldiq explain for a dry run",
			flag.Words[0], flag.Source)
	}
	// With --wait or --quiet we would not learn the job's id.
	flags = flags.Without("wait", "quiet", "output", "error", "input", "open-mode")
	flags = append(flags.fromEnv(env), flags...)
	if _, named := flags.Last("clusters"); !named && Getenv(env, "SLURM_CLUSTERS") != "" {
		flags = append(flags, newFlag("clusters", Getenv(env, "SLURM_CLUSTERS"), "SLURM_CLUSTERS"))
	}
	rules = slices.DeleteFunc(slices.Clone(rules), func(rule conf.Rule) bool {
		return !slices.ContainsFunc(dimensions, func(d dimension) bool { return d.option == rule.Name })
	})
	return Plan{Program: program, Flags: flags.withoutConflicts(), Rules: rules}, nil
}

// withoutConflicts keeps the last kind of those flags of which sbatch refuses two together.
func (f Flags) withoutConflicts() Flags {
	for _, kinds := range [][]string{memoryFlags, cpuFlags} {
		last, _ := f.Last(kinds...)
		f = slices.DeleteFunc(f, func(flag Flag) bool { return slices.Contains(kinds, flag.Name) && flag.Name != last.Name })
	}
	return f
}

// Warned returns the plan with Slurm's warning to the batch script, which passes it on.
func (p Plan) Warned(w queue.Warning) Plan {
	p.Flags = append(p.Flags.Without("signal"), newFlag("signal", fmt.Sprintf("B:%s@%d", w.Signal, w.Before/time.Second), warnSource))
	return p
}

// Describe gives a job what its runners need to know of the flags: its name, and its --signal=[B:]SIGNAL[@SECONDS].
func (p Plan) Describe(job *queue.Job) {
	asked, lead, _ := strings.Cut(strings.ToUpper(p.Flags.Value("signal")), "@")
	colon := strings.IndexByte(asked, ':')
	job.JobName, job.Signal = p.Flags.Value("job-name"), strings.TrimPrefix(asked[colon+1:], "SIG")
	if job.Signal == "15" {
		job.Signal = "TERM"
	}
	job.SignalToSteps = job.Signal != "" && !strings.Contains(asked[:colon+1], "B")
	job.SignalLead = time.Minute // Slurm's default
	if seconds, err := strconv.Atoi(lead); err == nil {
		job.SignalLead = time.Duration(seconds) * time.Second
	}
}

// MayRequeue reports whether the user has not forbidden a requeue.
func (p Plan) MayRequeue() bool {
	_, never := p.Flags.Last("no-requeue")
	return !never
}

// Clusters returns the clusters that the job may be sent to, or nil for the default one.
func (p Plan) Clusters() []string {
	if names := p.Flags.Value("clusters"); names != "" {
		return strings.Split(names, ",")
	}
	return nil
}

// Order is what one submission adds to the plan.
type Order struct {
	// Name is used if the plan names no job.
	Name  string
	Token Token
	// Request is for the whole job. The rules are applied again where it differs from the plan's.
	Request queue.Resources
	// First and Count are the array's indices; a Count of 0 means no array.
	First, Count, Throttle int
	// Output is the job's own output file, if it has one, without its array index and extension.
	Output string
	// Requeue lets the job run again, where that is not the site's default.
	Requeue bool
}

func (f Flags) avoiding(nodes string) Flags {
	return append(f.Without("exclude"), newFlag("exclude", strings.TrimPrefix(f.Value("exclude")+","+nodes, ","), ourSource))
}

// Submit returns the flags of one submission. Ours go last, where nothing can override them.
func (p Plan) Submit(o Order) (Flags, error) {
	flags, err := p.flagsFor(o.Request)
	add := func(name, value string) { flags = append(flags.Without(name), newFlag(name, value, ourSource)) }
	if o.Request.Avoid != "" {
		flags = flags.avoiding(o.Request.Avoid)
	}
	if _, named := flags.Last("job-name"); !named {
		add("job-name", o.Name)
	}
	// Sites bill by a comment, or parse it. The output's path has the token too.
	if _, theirs := flags.Last("comment"); !theirs {
		add("comment", string(o.Token))
	}
	if o.Requeue && p.MayRequeue() {
		flags = append(flags, bareFlag("requeue", ourSource))
	}
	output := strings.ReplaceAll(o.Output, "%", "%%")
	if o.Count > 0 {
		array := fmt.Sprintf("%d-%d", o.First, o.First+o.Count-1)
		if o.Throttle > 0 && o.Throttle < o.Count {
			array += fmt.Sprintf("%%%d", o.Throttle)
		}
		add("array", array)
		output += ".%a"
	}
	if output += ".out"; o.Output == "" || strings.Contains(output, `\`) { // Slurm has no way to name such a file
		output = os.DevNull
	}
	add("output", output)
	add("error", output)
	add("input", os.DevNull)
	add("open-mode", "truncate")
	return append(flags, bareFlag("ignore-pbs", ourSource), bareFlag("parsable", ourSource)), err
}
