package slurm

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

// ourSource marks the flags that kaldiq adds.
const ourSource = "kaldiq"

// Plan is how a call's jobs are submitted.
type Plan struct {
	// Program is sbatch, or a site's wrapper with its own arguments.
	Program []string
	Flags   Flags
}

// SplitProgram separates a command line's program from its flags. In
// "sudo -n sbatch -p a", the -n is not for sbatch.
func SplitProgram(words []string) (program, flags []string) {
	end := slices.IndexFunc(words, func(word string) bool { return filepath.Base(word) == "sbatch" }) + 1
	end = min(max(end, 1), len(words))
	return words[:end], words[end:]
}

// NewPlan drops the flags that would conflict with each other or with ours,
// and refuses those that would change what is run.
func NewPlan(program []string, flags Flags) (Plan, error) {
	if flag, found := flags.Last("array", "wrap", "test-only"); found {
		return Plan{}, fmt.Errorf("%s (from %s) cannot be used: kaldiq builds the job itself; use JOB=1:N for an array, and kaldiq explain for a dry run",
			flag.Words[0], flag.Source)
	}
	// With --wait or --quiet we would not learn the job's id.
	flags = flags.Without("wait", "quiet", "output", "error", "input", "open-mode")
	// sbatch refuses two kinds of memory flag together.
	if last, found := flags.Last(memoryFlags...); found {
		flags = slices.DeleteFunc(flags, func(f Flag) bool { return slices.Contains(memoryFlags, f.Name) && f.Name != last.Name })
	}
	return Plan{program, flags}, nil
}

// Warning returns the signal that the user asked for before the time limit, as kill names it, or "".
func (p Plan) Warning() string {
	signal, _, _ := strings.Cut(p.Flags.Value("signal"), "@")
	signal = strings.TrimPrefix(strings.ToUpper(signal[strings.IndexByte(signal, ':')+1:]), "SIG")
	if signal == "15" {
		return "TERM"
	}
	return signal
}

// Clusters returns the clusters that the job may be sent to, or nil for the default one.
func (p Plan) Clusters() []string {
	if names := cmp.Or(p.Flags.Value("clusters"), os.Getenv("SLURM_CLUSTERS")); names != "" {
		return strings.Split(names, ",")
	}
	return nil
}

// sizeFlags are those in which the calls that share a holder may differ.
var sizeFlags = []string{"job-name", "time", "cpus-per-task", "nodes", "ntasks", "ntasks-per-node", "mem", "mem-per-cpu"}

// Shared returns what calls must have in common to share a holder.
func (p Plan) Shared() []string {
	return slices.Concat(p.Program, p.Flags.Without(sizeFlags...).Words())
}

// JobOnly names a flag that a step in a shared holder could not honour.
func (p Plan) JobOnly() (name string, found bool) {
	if flag, ok := p.Flags.Last("begin", "dependency", "exclusive", "hold", "licenses", "signal", "mem-per-gpu", "cpus-per-gpu",
		"mincpus", "cores-per-socket", "sockets-per-node", "threads-per-core", "extra-node-info", "hint", "tres-per-task", "deadline", "time-min"); ok {
		return "--" + flag.Name, true
	}
	for _, name := range []string{"nodes", "ntasks", "ntasks-per-node"} {
		if p.Flags.Count(name) > 1 {
			return "--" + name, true
		}
	}
	if flag, ok := p.Flags.Last(memoryFlags...); ok && p.Flags.Request().Memory == 0 { // all of a node's, or a value for sbatch to refuse
		return "--" + flag.Name, true
	}
	if _, timeValid := ParseTime(cmp.Or(p.Flags.Value("time"), "1")); !timeValid {
		return "--time", true
	}
	if gres := p.Flags.Value("gres"); gres != "" && gres != "none" && gres != "gpu:0" {
		return "--gres", true
	}
	return "--clusters", p.Clusters() != nil
}

// Holder returns the plan of an allocation for this plan's tasks to run in. No limit means none.
func (p Plan) Holder(name string, size Amount, limit time.Duration) Plan {
	flags := p.Flags.Without(sizeFlags...)
	add := func(name, value string) { flags = append(flags, newFlag(name, value, ourSource)) }
	add("job-name", name)
	add("nodes", "1")
	add("ntasks", strconv.Itoa(size.CPUs))
	if size.Memory > 0 {
		add("mem", size.Memory.Flag())
	}
	if limit > 0 {
		add("time", queue.SlurmTime(limit))
	}
	// Its steps would not come back with it.
	return Plan{p.Program, append(flags, Flag{Words: []string{"--no-requeue"}, Source: ourSource})}
}

// Order is what one submission adds to the plan.
type Order struct {
	// Name is used if the plan names no job.
	Name  string
	Token Token
	// Request replaces the plan's memory and time where it differs, as a retry's does.
	Request queue.Resources
	// Pack multiplies the time limit.
	Pack int
	// First and Count are the array's indices; a Count of 0 means no array.
	First, Count, Throttle int
	// Output is the job's own output file, before and after its array index.
	OutputBefore, OutputAfter string
}

// Submit returns the flags of one submission. Ours go last, where nothing can override them.
func (p Plan) Submit(o Order) Flags {
	flags, planned := slices.Clone(p.Flags), p.Flags.Request()
	add := func(name, value string) { flags = append(flags.Without(name), newFlag(name, value, ourSource)) }
	if o.Request.Memory != planned.Memory && o.Request.Memory > 0 {
		flags = flags.Without(memoryFlags...)
		add(map[bool]string{false: "mem", true: "mem-per-cpu"}[o.Request.MemoryPerCPU], o.Request.Memory.Flag())
	}
	if limit := o.Request.Time * time.Duration(max(o.Pack, 1)); limit != planned.Time && limit > 0 {
		add("time", queue.SlurmTime(limit))
	}
	if o.Request.Avoid != "" {
		add("exclude", strings.TrimPrefix(flags.Value("exclude")+","+o.Request.Avoid, ","))
	}
	if _, named := flags.Last("job-name"); !named {
		add("job-name", o.Name)
	}
	// Some sites bill by the comment, so theirs is kept.
	add("comment", strings.TrimSpace(flags.Value("comment")+" "+string(o.Token)))

	output := strings.ReplaceAll(o.OutputBefore, "%", "%%")
	if o.Count > 0 {
		array := fmt.Sprintf("%d-%d", o.First, o.First+o.Count-1)
		if o.Throttle > 0 && o.Throttle < o.Count {
			array += fmt.Sprintf("%%%d", o.Throttle)
		}
		add("array", array)
		output += ".%a"
	}
	if output += o.OutputAfter; strings.Contains(output, `\`) {
		output = os.DevNull // Slurm has no way to name such a file
	}
	add("output", output)
	add("error", output)
	add("input", os.DevNull)
	add("open-mode", "truncate")
	return append(flags, Flag{Words: []string{"--ignore-pbs"}, Source: ourSource}, Flag{Words: []string{"--parsable"}, Source: ourSource})
}

// Argv returns the whole command line of one submission.
func (p Plan) Argv(o Order) []string { return slices.Concat(p.Program, p.Submit(o).Words()) }

// Token marks our jobs in their comment. A call's token is a prefix of those of its submissions.
type Token string

const tokenPrefix = "kaldiq:"

// AnyToken is a prefix of every token.
const AnyToken Token = tokenPrefix

// ID is the random part of a call's token.
func (t Token) ID() string { return strings.Trim(strings.TrimPrefix(string(t), tokenPrefix), ":") }

// NewToken returns the token of the call or holder with this id.
func NewToken(id string) Token {
	return Token(tokenPrefix + id[strings.LastIndexByte(id, '.')+1:] + ":")
}

// Launch returns the token of one submission. Each try has its own, or a lookup
// might adopt the record that a refused one left.
func (t Token) Launch(n int) Token { return Token(fmt.Sprintf("%s%d:", t, n)) }
