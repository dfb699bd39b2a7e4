package slurm

import (
	"cmp"
	"slices"
	"strings"

	"kaldiq/queue"
)

// This file works out what a batch job would be granted, as far as a site shows that.

// Amount is some of one node's resources. No Memory means that Slurm does not ration it.
type Amount struct {
	CPUs   int
	Memory queue.Size
	GPUs   int
}

// Ask is what a call's flags ask for each task.
type Ask struct {
	// CPUs is 0 if no flag names them, and so is Memory.
	CPUs         int
	Memory       queue.Size
	MemoryPerCPU bool
	// GPUs may come from --gpu alone, where a partition gives them unasked. Gres then lacks them.
	GPUs int
	Gres string
	// OneThread says that each CPU is to be a core of its own.
	OneThread bool
}

// Ask reads what tasks with this request ask for.
func (p Plan) Ask(request queue.Resources, env []string) Ask {
	ask := Ask{
		Memory: request.Memory, MemoryPerCPU: request.MemoryPerCPU,
		GPUs: request.GPUs, Gres: p.Flags.Gres(), OneThread: p.hint(env) == "nomultithread",
	}
	cpus := max(request.Threads, 1) * max(p.Flags.Count("ntasks"), p.Flags.Count("ntasks-per-node"))
	if _, named := p.Flags.Last(cpuFlags...); named || cpus > 1 {
		ask.CPUs = cpus
	}
	if ask.Gres == "" && p.GPU != "" {
		ask.GPUs = CountGPUs("gpu:" + p.GPU)
	}
	return ask
}

// Defaults is what Slurm adds to an Ask.
type Defaults struct {
	// Grain is the fewest CPUs that can be had: 2 where a job gets both threads of a core.
	Grain  int
	Memory DefaultMemory
	PerGPU PerGPU
	// Node is set where a job gets all of a node's CPUs and GPUs.
	Node Amount
	// NoGPUs says that Slurm knows of none here, though a rule may lead to nodes that have some.
	NoGPUs bool
}

// PerGPU is DefCpuPerGPU and DefMemPerGPU.
type PerGPU struct {
	CPUs   int
	Memory queue.Size
}

// readPerGPU reads a JobDefaults.
func readPerGPU(list string) PerGPU {
	fields := keyValues(strings.ReplaceAll(list, ",", " "))
	memory, _ := queue.ParseSize(fields["DefMemPerGPU"])
	return PerGPU{CPUs: number(fields["DefCpuPerGPU"]), Memory: memory}
}

// Defaults takes, of several partitions, what gives most.
func (s Site) Defaults(partitions string) Defaults {
	d := Defaults{Grain: 1, Memory: s.Memory, PerGPU: s.PerGPU, NoGPUs: s.lacksGPUs()}
	for _, p := range s.Named(partitions) {
		d.Memory = cmp.Or(p.Memory, d.Memory)
		d.PerGPU = PerGPU{CPUs: cmp.Or(p.PerGPU.CPUs, d.PerGPU.CPUs), Memory: cmp.Or(p.PerGPU.Memory, d.PerGPU.Memory)}
		if s.WholeCores {
			d.Grain = max(d.Grain, p.CPUsPerCore)
		}
		if s.WholeNodes || p.WholeNodes {
			d.Node = Amount{CPUs: max(d.Node.CPUs, p.NodeCPUs), GPUs: max(d.Node.GPUs, p.NodeGPUs)}
		}
	}
	return d
}

// MaySurprise reports whether a job in these partitions may well get other than its Defaults say.
func (s Site) MaySurprise(partitions string) bool {
	return s.RewritesJobs || s.WholeNodes ||
		slices.ContainsFunc(s.Named(partitions), func(p Partition) bool { return p.WholeNodes || p.MixedCores && s.WholeCores })
}

func (s Site) lacksGPUs() bool {
	seen := false
	for _, p := range s.Partitions {
		if p.NodeGPUs > 0 {
			return false
		}
		seen = seen || p.NodeCPUs > 0
	}
	return seen
}

// CPUsPerCore is 2 where a partition's CPUs are the threads of its cores.
func (s Site) CPUsPerCore(partitions string) int {
	most := 1
	for _, p := range s.Named(partitions) {
		most = max(most, p.CPUsPerCore)
	}
	return most
}

// Grant is what a job gets. It has no Memory if it gets no limit of its own.
func (d Defaults) Grant(ask Ask) Amount {
	if d.NoGPUs && ask.Gres == "" {
		ask.GPUs = 0
	}
	grain := max(d.Grain, 1)
	cpus := cmp.Or(ask.CPUs, d.PerGPU.CPUs*ask.GPUs, 1)
	if ask.OneThread {
		cpus *= grain
	}
	granted := Amount{CPUs: max((cpus+grain-1)/grain*grain, d.Node.CPUs), GPUs: max(ask.GPUs, d.Node.GPUs)}
	asked := queue.Resources{Threads: granted.CPUs, Memory: ask.Memory, MemoryPerCPU: ask.MemoryPerCPU}.TotalMemory()
	granted.Memory = cmp.Or(queue.Size(asked.Megabytes())*queue.MiB,
		d.PerGPU.Memory*queue.Size(granted.GPUs), d.Memory.PerCPU*queue.Size(granted.CPUs), d.Memory.PerNode)
	return granted
}
