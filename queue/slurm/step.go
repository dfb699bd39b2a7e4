package slurm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// Amount is some of one node's resources. No Memory means that Slurm does not ration it.
type Amount struct {
	CPUs   int
	Memory queue.Size
	GPUs   int
}

// Node is an allocation's share of one node.
type Node struct {
	Name string
	Amount
}

// Allocation is a running job, and its share of each node.
type Allocation struct {
	Record
	Shares []Node
}

// Allocation asks about a job that is no array, or one element by its own id. One that has gone has no State.
func (c *Client) Allocation(ctx context.Context, job string) (a Allocation, err error) {
	site, err := c.Site(ctx, "")
	if err != nil {
		return a, err
	}
	args := []string{"-d", "show", "job", job}
	if site.hidesNodes { // -d would fail, and on 22.05 crash
		args = args[1:]
	}
	output, err := c.query(ctx, "", "scontrol", args...)
	if err != nil {
		return a, unlessNoSuchJob(err)
	}
	groups := parseAllocation(output, job)
	for record := range strings.SplitSeq("\n"+output, "\nJobId=") {
		if !strings.HasPrefix(record, job+" ") {
			continue
		}
		a.read(keyValues(afterName(record)))
		if site.hidesNodes && a.Node != "" {
			groups = []Node{{a.Node, evenShare(afterName(record), site.rationsMemory)}}
		}
	}
	for _, group := range groups {
		names := group.Name
		if strings.ContainsAny(names, "[,") {
			if names, err = c.ask(ctx, "", "scontrol", "show", "hostnames", names); err != nil {
				return a, err
			}
		}
		for name := range strings.FieldsSeq(names) {
			a.Shares = append(a.Shares, Node{name, group.Amount})
		}
	}
	return a, nil
}

// evenShare is what a job has on each node, if it has the same on all.
func evenShare(record string, rationsMemory bool) Amount {
	var r Record
	fields := keyValues(record)
	r.read(fields)
	nodes := max(r.Nodes, 1)
	share := Amount{CPUs: r.Granted.CPUs / nodes, Memory: r.Granted.Memory}
	if perNode, _ := queue.ParseSize(fields["MinMemoryNode"]); perNode == 0 {
		share.Memory /= queue.Size(nodes)
	}
	if !rationsMemory {
		share.Memory = 0
	}
	_, last, _ := strings.Cut(record, " TresPer") // these come after the free text
	gres := keyValues("TresPer" + last)
	tasks, _ := strconv.Atoi(fields["NumTasks"])
	share.GPUs = max(CountGPUs(gres["TresPerNode"]), CountGPUs(gres["TresPerJob"])/nodes, CountGPUs(strings.ReplaceAll(gres["TresPerTask"], "=", ":"))*max(tasks, 1)/nodes)
	return share
}

// parseAllocation returns groups of nodes with equal shares. An array's first
// id also brings up its other elements, which are not ours.
func parseAllocation(output, job string) (groups []Node) {
	ours := false
	for line := range strings.Lines(output) {
		fields := keyValues(line)
		if strings.HasPrefix(line, "JobId=") {
			ours = fields["JobId"] == job
		}
		if !ours || !strings.HasPrefix(strings.TrimSpace(line), "Nodes=") {
			continue
		}
		cpus, _ := parseIndices(fields["CPU_IDs"])
		memory, _ := queue.ParseSize(fields["Mem"])
		gpus := CountGPUs(fields["GRES"] + fields["GRES_IDX"]) // the latter up to 19.05
		groups = append(groups, Node{fields["Nodes"], Amount{len(cpus), memory, gpus}})
	}
	return groups
}

// Release is a Slurm version without its dot: 2205 for 22.05.
type Release int

func parseRelease(output string) Release {
	for word := range strings.FieldsSeq(output) {
		var year, month int
		if _, err := fmt.Sscanf(word, "%d.%d", &year, &month); err == nil {
			return Release(year*100 + month)
		}
	}
	return 9999
}

// StepOrder describes one step.
type StepOrder struct {
	Job, Node string
	Name      string
	Amount
	// Gres is the request for GPUs, as --gres takes it.
	Gres string
	// Overlap is for a caller that is itself a step, and so has the CPUs already.
	Overlap bool
}

// Argv returns the srun that runs command as the step. Without -c, --exclusive
// and --gres, steps would run one at a time, and without --mem each would get the whole job's.
func (o StepOrder) Argv(release Release, command []string) []string {
	argv := []string{
		"srun", "--jobid=" + o.Job, "--nodes=1", "--ntasks=1",
		// Each call that uses the step brings its own folder, environment and limits.
		"--job-name=" + o.Name, "--chdir=/", "--export=NONE", "--propagate=NONE", "--mpi=none",
	}
	// Up to 20.02, --exclusive is what gives a step only its own CPUs, and steps overlap without it.
	// --exact came during 20.11, and from 26.05 a site can stop --exclusive from implying it.
	switch cpus := strconv.Itoa(o.CPUs); {
	case o.Overlap:
		// Given a count of CPUs, each overlapping step would be bound to the same first cores. So they share all of the job's.
		command = append([]string{"/usr/bin/env", "SLURM_CPUS_PER_TASK=" + cpus}, command...)
		if release >= 2011 {
			argv = append(argv, "--overlap", "--whole")
		}
	case release >= 2108:
		argv = append(argv, "--cpus-per-task="+cpus, "--exclusive", "--exact")
	default:
		argv = append(argv, "--cpus-per-task="+cpus, "--exclusive")
	}
	if o.Node != "" {
		argv = append(argv, "--nodelist="+o.Node)
	}
	if o.Overlap && release < 2205 { // steps then overlap only in CPUs, and the caller's may have all the memory
		argv = append(argv, "--mem=0")
	} else if o.Memory > 0 {
		argv = append(argv, "--mem="+o.Memory.Flag())
	}
	if o.Gres == "" {
		o.Gres = "none"
	}
	return slices.Concat(argv, []string{"--gres=" + o.Gres}, command)
}

// Gres returns what the flags ask for in the way of GPUs, as a step's --gres.
func (f Flags) Gres() string {
	flag, _ := f.Last(gpuFlags...)
	if flag.Name == "gres" || flag.Value == "" {
		return flag.Value
	}
	return "gpu:" + strings.ReplaceAll(flag.Value, ",", ",gpu:")
}

// Srun starts a step. Nothing ends it but its own command, its job or a signal.
func (c *Client) Srun(order StepOrder, command []string, stdin, stderr *os.File) (*exec.Cmd, error) {
	cmd := c.command(context.Background(), order.Argv(c.Release(), command), srunEnv(c.Env))
	cmd.Stdin, cmd.Stderr = stdin, stderr
	err := cmd.Start()
	c.trace(cmd.Args[:len(cmd.Args)-1], time.Now(), "", err) // the last word is a page of bash
	return cmd, err
}

// StepFailure says why an srun ended without starting its command.
type StepFailure int

// Only the text tells them apart.
const (
	// StepsForbidden is any text that we do not know: sites refuse in their own words.
	StepsForbidden StepFailure = iota
	AllocationOver
	ControllerAway
)

// ClassifyStep reads the stderr of an srun whose command never began.
func ClassifyStep(stderr string) StepFailure {
	switch kind := Classify(stderr); {
	case kind == Unanswered || kind == RateLimited || kind == Unavailable && !strings.Contains(stderr, "nodes are busy"):
		return ControllerAway
	case text.ContainsAny(stderr, "Invalid job id", "has expired", "already completing or completed", "Step limit reached",
		"Job step aborted", " CANCELLED AT ", "Job credential revoked", "is pending execution", "Node failure", "suspended"):
		return AllocationOver
	}
	return StepsForbidden
}

// Steps lists the ids of the steps that srun has started in a job, and that have not ended.
func (c *Client) Steps(ctx context.Context, job string) (steps []string, err error) {
	c.budget().charge()
	output, err := c.squeue(ctx, "", "-s", "-j", job, "-o", "%i")
	for id := range strings.FieldsSeq(output) {
		_, number, _ := strings.Cut(id, ".")
		if _, notNumber := strconv.Atoi(number); notNumber == nil { // not batch or extern
			// In an array squeue says 12_3.0, and the step knows itself by its element's own id.
			steps = append(steps, job+"."+number)
		}
	}
	return steps, err
}
