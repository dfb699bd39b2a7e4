package slurm

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// This file decides whether a step can stand in for a batch job. It knows the flags
// for which it can, since a plugin may add flags of its own that change what a task sees.

var (
	// sizeFlags are those in which the calls that share a holder may differ.
	sizeFlags = slices.Concat([]string{"job-name", "time", "nodes", "ntasks", "ntasks-per-node"}, cpuFlags, memoryFlags, gpuFlags)
	// placingFlags say where a job runs and who pays. Each has the key under which scontrol shows it.
	placingFlags = map[string]string{
		"account": "Account", "comment": "Comment", "constraint": "Features", "exclude": "ExcNodeList", "nodefile": "ReqNodeList",
		"nodelist": "ReqNodeList", "partition": "Partition", "qos": "QOS", "reservation": "Reservation", "tmp": "MinTmpDiskNode", "wckey": "WCKey",
	}
	// harmlessFlags are either honoured by a slot, or make no difference to a task on one node.
	harmlessFlags = []string{
		"chdir", "contiguous", "export", "ignore-pbs", "kill-on-invalid-dep", "mail-user", "nice", "no-kill", "no-requeue",
		"oversubscribe", "parsable", "prefer", "priority", "requeue", "switches", "use-min-nodes", "verbose", "wait-all-nodes",
	}
	// harmlessVariables are sbatch's, beside those that a plan spells out as flags.
	harmlessVariables = []string{
		"SBATCH_DEBUG", "SBATCH_ERROR", "SBATCH_IGNORE_PBS", "SBATCH_INPUT", "SBATCH_NO_KILL", "SBATCH_OPEN_MODE",
		"SBATCH_OUTPUT", "SBATCH_REQUEUE", "SBATCH_WAIT_ALL_NODES", "SBATCH_WCKEY",
	}
)

// BeyondAStep names a flag or a variable that no step could honour, or returns "".
func (p Plan) BeyondAStep(env []string) string {
	for _, flag := range p.Flags {
		if !p.stepHonours(flag) {
			name, _, _ := strings.Cut(flag.Words[0], "=")
			return name
		}
	}
	if !stepHonoursHint(p.hint(env)) {
		return "SLURM_HINT"
	}
	for _, pair := range scrub(env) {
		name, value, _ := strings.Cut(pair, "=")
		spelt := slices.ContainsFunc(flagSpecs, func(spec flagSpec) bool { return spec.env == name })
		steers := strings.HasPrefix(name, "SBATCH_") || strings.HasPrefix(name, "PYXIS_CONTAINER_")
		if steers && value != "" && !spelt && !slices.Contains(harmlessVariables, name) {
			return name
		}
	}
	return ""
}

func (p Plan) stepHonours(flag Flag) bool {
	switch flag.Name {
	case "hint":
		return stepHonoursHint(flag.Value)
	case "mail-type":
		return !p.Mails()
	case "signal":
		return flag.Source == warnSource // a slot's runner gives that warning itself
	case "nodes":
		return p.Flags.Count("nodes") == 1
	case "mem", "mem-per-cpu", "mem-per-gpu":
		return p.Flags.Request().Memory > 0 // or it is all of a node's, or a value for sbatch to refuse
	case "time":
		_, valid := ParseTime(flag.Value)
		return valid
	}
	return slices.Contains(sizeFlags, flag.Name) || slices.Contains(harmlessFlags, flag.Name) || placingFlags[flag.Name] != ""
}

func stepHonoursHint(hint string) bool {
	return hint == "" || hint == "multithread" || hint == "nomultithread"
}

func (p Plan) hint(env []string) string {
	return cmp.Or(p.Flags.Value("hint"), Getenv(scrub(env), "SLURM_HINT"))
}

// Mails reports whether Slurm is asked to send mail about the job.
func (p Plan) Mails() bool {
	kinds := p.Flags.Value("mail-type")
	return kinds != "" && !strings.EqualFold(kinds, "NONE")
}

// BeyondAHolder also names a flag whose amount a holder could not ask for several times over.
func (p Plan) BeyondAHolder(env []string) string {
	if name := p.BeyondAStep(env); name != "" {
		return name
	}
	for _, name := range []string{"ntasks", "ntasks-per-node"} {
		if p.Flags.Count(name) > 1 {
			return "--" + name
		}
	}
	if gres := p.Flags.Gres(); strings.Contains(gres, ",") || hasOtherGres(gres) {
		return "--gres=" + gres
	}
	return ""
}

// Shared returns what calls must have in common to share a holder.
func (p Plan) Shared(env []string) []string {
	variables := Unset(scrub(env), func(name string) bool {
		return !strings.HasPrefix(name, "SBATCH_") && name != "SLURM_ACCOUNT" && name != "SLURM_HINT"
	})
	slices.Sort(variables)
	return slices.Concat(p.Program, p.Flags.Without(sizeFlags...).Words(), []string{gresKind(p.Flags.Gres())}, variables)
}

// ForHolder returns the plan without the call's name, and for one node: Slurm would
// spread a --gpus over several. A holder's size is a Request like any other.
func (p Plan) ForHolder() Plan {
	p.Flags = append(p.Flags.Without("job-name", "nodes"), Flag{Name: "nodes", Source: ourSource, Extra: true}.withValue("1"))
	return p
}

// Gres returns the GPUs and other generic resources that the flags ask for, as a step's --gres.
func (f Flags) Gres() string {
	items := strings.Split(f.Value("gres"), ",")
	if flag, found := f.Last(gpuFlags[1:]...); found && CountGPUs(f.Value("gres")) == 0 {
		for item := range strings.SplitSeq(flag.Value, ",") {
			items = append(items, "gpu:"+item)
		}
	}
	return strings.Join(slices.DeleteFunc(items, func(item string) bool {
		return item == "" || strings.EqualFold(item, "none") || strings.HasSuffix(item, ":0")
	}), ",")
}

// gresKind is an item without its count: gpu:a100 for gpu:a100:2.
func gresKind(item string) string {
	last := strings.LastIndexByte(item, ':')
	if _, err := strconv.Atoi(item[last+1:]); err == nil && last > 0 {
		return item[:last]
	}
	return item
}

// hasOtherGres reports whether a list has anything but GPUs.
func hasOtherGres(gres string) bool {
	return gres != "" && slices.ContainsFunc(strings.Split(gres, ","), func(item string) bool { return CountGPUs(item) == 0 })
}
