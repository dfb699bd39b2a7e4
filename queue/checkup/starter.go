// Package checkup helps a newcomer: it writes rules for a cluster, and tries out those that there are.
package checkup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
)

// StarterRules returns a commented slurm.conf for a cluster, which must have a partition.
func StarterRules(config slurm.Config, partitions []slurm.Partition) string {
	var out strings.Builder
	fmt.Fprintf(&out, `# Rules that turn a recipe's options (--mem 4G, --gpu 1) into sbatch flags, written by kaldiq init.
# After a change, kaldiq check tries them, and kaldiq explain shows what a call would submit.
#
#   option NAME=* FLAGS       flags for --NAME with any value, which is $0
#   option NAME=VALUE FLAGS   flags for exactly this value
#   default NAME=VALUE        as if --NAME VALUE had been typed
#
# The cluster runs Slurm %s. %s.
# Its partitions, with the most that one node has:
#
`, config.Version, text.Capitalise(arrayLimits(config)))
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "#   partition\tnodes\tCPUs\tmemory\tGPUs\ttime limit\t\n")
	for _, p := range partitions {
		remark := map[bool]string{true: "the default"}[p.Default]
		if !p.Up {
			remark = "not up"
		}
		fmt.Fprintf(table, "#   %s\t%d\t%d\t%s\t%d\t%s\t%s\n", p.Name, p.Nodes, p.NodeCPUs, p.NodeMemory, p.NodeGPUs, limit(p.MaxTime), remark)
	}
	_ = table.Flush() // a Builder cannot fail

	usual := usualPartition(partitions)
	out.WriteString("\n# Flags that every job needs go here, such as --account=speech.\ncommand sbatch --ntasks-per-node=1" + partitionFlag(usual) + `

# --mem is for each thread, as Kaldi's recipes expect. For the whole task, use --mem=$0.
option mem=* --mem-per-cpu=$0
option mem=0

option num_threads=* --cpus-per-task=$0
option time=* --time=$0
option name=* --job-name=$0
option num_nodes=* --nodes=$0

`)
	if gpu, found := gpuPartition(partitions); found {
		flag := " --partition=" + text.Quote(gpu.Name)
		if gpu.Name == usual.Name {
			flag = ""
		}
		fmt.Fprintf(&out, "option gpu=* --gres=gpu:$0%s\n", flag)
	} else {
		out.WriteString("# No node has a GPU, so any other --gpu is refused.\n")
	}
	fmt.Fprintf(&out, "option gpu=0\n\n# --partition %s, say, beats the lines above.\noption partition=* --partition=$0\n", usual.Name)
	fmt.Fprintf(&out, "\n# A job without --time gets: %s. A lower limit often starts sooner.\n# default time=%s\n",
		limit(cmp.Or(usual.DefaultTime, usual.MaxTime)), queue.SlurmTime(min(4*time.Hour, cmp.Or(usual.MaxTime, 4*time.Hour))))
	lines := strings.Split(out.String(), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, " ")
	}
	return strings.Join(lines, "\n")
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

func partitionFlag(p slurm.Partition) string {
	if p.Default {
		return ""
	}
	return " --partition=" + text.Quote(p.Name)
}

// best returns the first of the partitions that score highest.
func best(partitions []slurm.Partition, merits ...func(slurm.Partition) bool) slurm.Partition {
	return slices.MaxFunc(partitions, func(a, b slurm.Partition) int {
		for _, has := range merits {
			if has(a) != has(b) {
				return map[bool]int{true: 1, false: -1}[has(a)]
			}
		}
		return cmp.Compare(a.Nodes, b.Nodes)
	})
}

func usable(p slurm.Partition) bool    { return p.Up && p.Nodes > 0 }
func isDefault(p slurm.Partition) bool { return p.Default }
func hasGPUs(p slurm.Partition) bool   { return p.NodeGPUs > 0 }

// allowsHours tells a partition for real work from one for debugging.
func allowsHours(p slurm.Partition) bool { return p.MaxTime == 0 || p.MaxTime > 2*time.Hour }

func usualPartition(partitions []slurm.Partition) slurm.Partition {
	return best(partitions, usable, isDefault, allowsHours, func(p slurm.Partition) bool { return !hasGPUs(p) })
}

func gpuPartition(partitions []slurm.Partition) (slurm.Partition, bool) {
	p := best(partitions, hasGPUs, usable, allowsHours, func(p slurm.Partition) bool { return strings.Contains(strings.ToLower(p.Name), "gpu") }, isDefault)
	return p, hasGPUs(p)
}
