// Package checkup helps a newcomer: it writes rules for a cluster, and tries out those that there are.
package checkup

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
)

// StarterRules returns a commented slurm.conf for a cluster, from as much as that shows.
func StarterRules(site slurm.Site) string {
	var out strings.Builder
	fmt.Fprintf(&out, `# Rules that turn a recipe's options (--mem 4G, --gpu 1) into sbatch flags, written by kaldiq init.
# After a change, kaldiq check tries them, and kaldiq explain shows what a call would submit.
#
#   option NAME=* FLAGS       flags for --NAME with any value, which is $0
#   option NAME=VALUE FLAGS   flags for exactly this value
#   default NAME=VALUE        as if --NAME VALUE had been typed
#
# The cluster runs Slurm %s. %s.
`, site.Version, text.Capitalise(arrayLimits(site.Config)))
	writePartitions(&out, site)
	usual := usualPartition(site.Partitions)
	fmt.Fprintf(&out, `
# Flags that every job needs go here, such as --account=speech.
# Without --export=ALL, a site's SBATCH_EXPORT=NONE would take even PATH from the tasks.
command sbatch --export=ALL%s

# --mem is for each thread, as Kaldi's recipes expect. For the whole task, use --mem=$0.
option mem=* --mem-per-cpu=$0
option mem=0

option num_threads=* --cpus-per-task=$0
option time=* --time=$0
option name=* --job-name=$0
option num_nodes=* --nodes=$0

%soption gpu=0

# --partition %s, say, beats the lines above.
option partition=* --partition=$0
`, partitionFlag(usual, usual.Default), gpuRule(site, usual), cmp.Or(usual.Name, "long"))
	out.WriteString("\n# ")
	if usual.Name != "" {
		fmt.Fprintf(&out, "A job without --time gets: %s. ", limit(cmp.Or(usual.DefaultTime, usual.MaxTime)))
	}
	fmt.Fprintf(&out, "A lower limit often starts sooner.\n# default time=%s\n", queue.SlurmTime(queue.Least(4*time.Hour, usual.MaxTime)))
	lines := strings.Split(out.String(), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, " ")
	}
	return strings.Join(lines, "\n")
}

// hidden names what a site keeps from the user, as PrivateData does, or is "".
func hidden(site slurm.Site) string {
	switch {
	case len(site.Partitions) == 0:
		return "partitions"
	case !slices.ContainsFunc(site.Partitions, func(p slurm.Partition) bool { return p.NodeCPUs > 0 }):
		return "nodes"
	}
	return ""
}

func writePartitions(out io.Writer, site slurm.Site) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	switch {
	case len(site.Partitions) == 0:
		fmt.Fprint(out, "# It does not show you its partitions. If it has no default, add --partition=NAME to the command line.\n")
	case hidden(site) != "":
		fmt.Fprint(table, "# It does not show you its nodes. Its partitions:\n#\n#   partition\tnodes\ttime limit\t\n")
	default:
		fmt.Fprint(table, "# Its partitions, with the most that one node has:\n#\n#   partition\tnodes\tCPUs\tmemory\tGPUs\ttime limit\t\n")
	}
	for _, p := range site.Partitions {
		remark := ""
		if !p.Up {
			remark = "not up"
		} else if p.Default {
			remark = "the default"
		}
		fmt.Fprintf(table, "#   %s\t%d\t", p.Name, p.Nodes)
		if hidden(site) == "" {
			fmt.Fprintf(table, "%d\t%s\t%d\t", p.NodeCPUs, p.NodeMemory, p.NodeGPUs)
		}
		fmt.Fprintf(table, "%s\t%s\n", limit(p.MaxTime), remark)
	}
	_ = table.Flush() // a Builder cannot fail
}

// gpuRule counts CPUs itself, because Slurm 20.11 refuses --cpus-per-gpu here.
func gpuRule(site slurm.Site, usual slurm.Partition) string {
	gpu, found := gpuPartition(site)
	rule := "# One CPU for each GPU, unless --num-threads says otherwise; cut takes the 2 from --gpu a100:2.\n" +
		"option gpu=* --gres=gpu:$0 --cpus-per-task=$(echo $0 | cut -d: -f2)"
	switch {
	case found && hidden(site) != "":
		return "# Only its name says that this partition has GPUs.\n" + rule + partitionFlag(gpu, gpu.Name == usual.Name) + "\n"
	case found:
		return rule + partitionFlag(gpu, gpu.Name == usual.Name) + "\n"
	case hidden(site) != "":
		return "# If the GPUs are in a partition of their own, add --partition=NAME to this rule.\n" + rule + "\n"
	}
	return "# No node has a GPU, so any other --gpu is refused.\n"
}

func limit(d time.Duration) string {
	if d == 0 {
		return "no limit"
	}
	return queue.SlurmTime(d)
}

func arrayLimits(config slurm.Config) string {
	if config.MaxArraySize == 0 {
		return "arrays are off (MaxArraySize=0), so kaldiq submits each task as a job"
	}
	return fmt.Sprintf("an array has at most %d tasks (MaxArraySize=%d); kaldiq splits a larger call",
		min(config.MaxArrayTasks, config.MaxArraySize), config.MaxArraySize)
}

func partitionFlag(p slurm.Partition, implied bool) string {
	if implied || p.Name == "" {
		return ""
	}
	return " --partition=" + text.Quote(p.Name)
}

// best narrows the partitions by each merit that any has, and takes the largest. Of none, it returns one with no name.
func best(partitions []slurm.Partition, merits ...func(slurm.Partition) bool) slurm.Partition {
	if len(partitions) == 0 {
		return slurm.Partition{}
	}
	for _, has := range merits {
		if slices.ContainsFunc(partitions, has) {
			partitions = slices.DeleteFunc(slices.Clone(partitions), func(p slurm.Partition) bool { return !has(p) })
		}
	}
	return slices.MaxFunc(partitions, func(a, b slurm.Partition) int { return cmp.Compare(a.Nodes, b.Nodes) })
}

func usable(p slurm.Partition) bool    { return p.Up && p.Nodes > 0 }
func isDefault(p slurm.Partition) bool { return p.Default }
func hasGPUs(p slurm.Partition) bool   { return p.NodeGPUs > 0 }

// allowsHours tells a partition for real work from one for debugging.
func allowsHours(p slurm.Partition) bool { return p.MaxTime == 0 || p.MaxTime > 2*time.Hour }

func usualPartition(partitions []slurm.Partition) slurm.Partition {
	return best(partitions, usable, isDefault, allowsHours, func(p slurm.Partition) bool { return !hasGPUs(p) && !namedForGPUs(p) })
}

func namedForGPUs(p slurm.Partition) bool { return strings.Contains(strings.ToLower(p.Name), "gpu") }

// gpuPartition goes by names alone where the nodes are hidden.
func gpuPartition(site slurm.Site) (slurm.Partition, bool) {
	offersGPUs := hasGPUs
	if hidden(site) != "" {
		offersGPUs = namedForGPUs
	}
	p := best(site.Partitions, offersGPUs, usable, allowsHours, namedForGPUs, isDefault)
	return p, offersGPUs(p)
}
