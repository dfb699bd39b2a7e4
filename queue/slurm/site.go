package slurm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

// Config is the part of a cluster's configuration that concerns us.
type Config struct {
	Version string
	// MaxArraySize is one more than the highest index; 0 means that arrays are off.
	MaxArraySize int
	// MaxArrayTasks is the most elements in one array.
	MaxArrayTasks int
	MaxSteps      int
	// WholeCores says that a job gets every thread of its cores.
	WholeCores bool
	// StrictOrder says that jobs may start in the order of their submission, whatever their priority.
	StrictOrder bool
	Memory      DefaultMemory
	Requeue     RequeuePolicy
}

// RequeuePolicy says when Slurm runs a batch job again by itself.
type RequeuePolicy struct{ AfterNodeFailure, AfterPreemption bool }

// DefaultMemory is what a job gets if it does not ask. With neither set, it has no limit of its own.
type DefaultMemory struct{ PerCPU, PerNode queue.Size }

func readDefaultMemory(fields map[string]string) (m DefaultMemory) {
	m.PerCPU, _ = queue.ParseSize(fields["DefMemPerCPU"])
	m.PerNode, _ = queue.ParseSize(fields["DefMemPerNode"])
	return m
}

// Config asks the controller for its configuration.
func (Client) Config(ctx context.Context, cluster string) (Config, error) {
	// The exit status is that of pinging each controller, so a dead backup makes it 1.
	output, err := ask(ctx, cluster, "scontrol", "show", "config")
	config, ok := parseConfig(output)
	if !ok {
		return Config{}, cmp.Or(err, fmt.Errorf("scontrol show config does not give MaxArraySize"))
	}
	return config, nil
}

func parseConfig(output string) (config Config, ok bool) {
	fields := map[string]string{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(line, "=")
		fields[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	size, err := strconv.Atoi(fields["MaxArraySize"])
	config = Config{
		Version: fields["SLURM_VERSION"], MaxArraySize: size, MaxArrayTasks: size, Memory: readDefaultMemory(fields),
	}
	for item := range strings.SplitSeq(strings.ToUpper(fields["SelectTypeParameters"]), ",") {
		unit := strings.TrimSuffix(item, "_MEMORY") // CR_CORE_DEFAULT_DIST_BLOCK is about something else
		config.WholeCores = config.WholeCores || unit == "CR_CORE" || unit == "CR_SOCKET"
	}
	config.StrictOrder = fields["SchedulerType"] == "sched/builtin"
	requeues := fields["JobRequeue"] == "1"
	config.Requeue = RequeuePolicy{requeues, requeues && strings.Contains(fields["PreemptMode"], "REQUEUE")}
	config.MaxSteps, _ = strconv.Atoi(fields["MaxStepCount"])
	for item := range strings.SplitSeq(strings.ToLower(fields["SchedulerParameters"]), ",") {
		if n, err := strconv.Atoi(strings.TrimPrefix(item, "max_array_tasks=")); err == nil {
			config.MaxArrayTasks = min(n, size)
		}
	}
	return config, err == nil
}

// Partition is a partition, and the largest of its nodes. Zero means no limit.
type Partition struct {
	Name                 string
	Default, Up          bool
	DefaultTime, MaxTime time.Duration
	Memory               DefaultMemory
	Nodes                int
	// These are the most that any one node has.
	NodeCPUs, NodeGPUs, ThreadsPerCore int
	NodeMemory                         queue.Size
}

// Partitions asks which partitions the cluster has.
func (Client) Partitions(ctx context.Context) ([]Partition, error) {
	settings, err := ask(ctx, "", "scontrol", "-o", "show", "partition")
	if err != nil {
		return nil, err
	}
	nodes, err := ask(ctx, "", "sinfo", "-h", "-a", "-e", "-o", "%R|%c|%m|%Z|%G")
	if err != nil {
		return nil, err
	}
	return parsePartitions(settings, nodes), nil
}

func parsePartitions(settings, nodes string) []Partition {
	var partitions []Partition
	for line := range strings.Lines(settings) {
		fields := keyValues(line)
		p := Partition{Name: fields["PartitionName"], Default: fields["Default"] == "YES", Up: fields["State"] == "UP", Memory: readDefaultMemory(fields)}
		p.DefaultTime, _ = ParseTime(fields["DefaultTime"])
		p.MaxTime, _ = ParseTime(fields["MaxTime"])
		p.Nodes, _ = strconv.Atoi(fields["TotalNodes"])
		if p.Name != "" {
			partitions = append(partitions, p)
		}
	}
	for line := range strings.Lines(nodes) {
		fields := strings.Split(strings.TrimSpace(line), "|")
		i := slices.IndexFunc(partitions, func(p Partition) bool { return p.Name == fields[0] })
		if i < 0 || len(fields) < 5 {
			continue
		}
		cpus, _ := strconv.Atoi(strings.TrimSuffix(fields[1], "+"))
		memory, _ := queue.ParseSize(strings.TrimSuffix(fields[2], "+"))
		threads, _ := strconv.Atoi(strings.TrimSuffix(fields[3], "+"))
		p := &partitions[i]
		p.NodeCPUs, p.NodeMemory = max(p.NodeCPUs, cpus), max(p.NodeMemory, memory)
		p.ThreadsPerCore, p.NodeGPUs = max(p.ThreadsPerCore, threads), max(p.NodeGPUs, CountGPUs(fields[4]))
	}
	return partitions
}

// Test asks whether Slurm would take a job with the plan's flags, and submits nothing.
func (Client) Test(ctx context.Context, plan Plan) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	cmd := command(ctx, slices.Concat(plan.Program, plan.Flags.Words(), []string{"--test-only"}), SubmitEnv())
	cmd.Stdin = strings.NewReader("#!/bin/sh\n:\n")
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	said := strings.Replace(string(output), "allocation failure: ", "Batch job submission failed: ", 1)
	return &Refusal{Classify(said), cmp.Or(Tidy(said), err.Error()), hint(said, plan.Flags)}
}

// Unconfigured reports whether sbatch says that it has no configuration. It
// reads that before its flags, so this does not reach the controller.
func Unconfigured(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	output, _ := command(ctx, []string{"sbatch", "--version"}, SubmitEnv()).CombinedOutput()
	return Classify(string(output)) == NoCluster
}
