package slurm

import (
	"context"
	"fmt"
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

// Allocation returns the nodes of a running job.
func (Client) Allocation(ctx context.Context, job string) ([]Node, error) {
	output, err := ask(ctx, "", "scontrol", "-d", "show", "job", job)
	if err != nil {
		return nil, err
	}
	var nodes []Node
	for _, group := range parseAllocation(output, job) {
		names := group.Name
		if strings.ContainsAny(names, "[,") {
			if names, err = ask(ctx, "", "scontrol", "show", "hostnames", names); err != nil {
				return nil, err
			}
		}
		for name := range strings.FieldsSeq(names) {
			nodes = append(nodes, Node{name, group.Amount})
		}
	}
	if nodes == nil {
		return nil, fmt.Errorf("job %s has no nodes; has it ended?", job)
	}
	return nodes, nil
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

// SrunRelease asks srun for its version. One that it cannot read is taken as new.
func (Client) SrunRelease(ctx context.Context) (Release, error) {
	output, err := ask(ctx, "", "srun", "--version")
	return parseRelease(output), err
}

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
	Token     Token
	Amount
	// Gres is the request for GPUs, as --gres takes it.
	Gres    string
	Time    time.Duration
	Dir     string
	Release Release
	// Overlap is for a caller that is itself a step, and so has the CPUs already.
	Overlap bool
}

// Argv returns the srun that runs command as the step. Without -c, --exclusive
// and --gres, steps would run one at a time, and without --mem each would get the whole job's.
func (o StepOrder) Argv(command []string) []string {
	argv := []string{
		"srun", "--jobid=" + o.Job, "--nodes=1", "--ntasks=1", "--cpus-per-task=" + strconv.Itoa(o.CPUs),
		"--job-name=" + o.Name + "." + string(o.Token), "--chdir=" + o.Dir, "--export=ALL", "--input=none", "--mpi=none",
	}
	// Up to 20.02, --exclusive is what gives a step only its own CPUs, and steps overlap without it.
	// --exact came during 20.11, and from 26.05 a site can stop --exclusive from implying it.
	switch {
	case !o.Overlap:
		argv = append(argv, "--exclusive")
	case o.Release >= 2011:
		argv = append(argv, "--overlap")
	}
	if o.Release >= 2108 {
		argv = append(argv, "--exact")
	}
	if o.Node != "" {
		argv = append(argv, "--nodelist="+o.Node)
	}
	if o.Memory > 0 {
		argv = append(argv, "--mem="+o.Memory.Flag())
	}
	if o.Time > 0 {
		argv = append(argv, "--time="+queue.SlurmTime(o.Time))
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

// StepFailure says why an srun ended without starting its task.
type StepFailure int

// Only the text tells them apart.
const (
	// StepsForbidden is any text that we do not know: sites refuse in their own words.
	StepsForbidden StepFailure = iota
	AllocationOver
	ControllerAway
)

// ClassifyStep reads the stderr of an srun whose task never began.
func ClassifyStep(stderr string) StepFailure {
	switch kind := Classify(stderr); {
	case kind == Unanswered || kind == Unavailable && !strings.Contains(stderr, "nodes are busy"):
		return ControllerAway
	case text.ContainsAny(stderr, "Invalid job id", "has expired", "already completing or completed", "Step limit reached",
		"Job step aborted", " CANCELLED AT ", "Job credential revoked", "is pending execution", "Node failure", "suspended"):
		return AllocationOver
	}
	return StepsForbidden
}

// Step is a live step.
type Step struct{ ID, Name string }

// Of reports whether the step belongs to the call with this token.
func (s Step) Of(token Token) bool { return strings.HasSuffix(s.Name, string(token)) }

// Steps lists the steps that srun has started in a job.
func (Client) Steps(ctx context.Context, job string) (steps []Step, err error) {
	output, err := squeue(ctx, "", "-s", "-j", job, "-o", "%i|%j")
	for line := range strings.Lines(output) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), "|")
		_, number, _ := strings.Cut(id, ".")
		if _, notNumber := strconv.Atoi(number); notNumber == nil { // not batch or extern
			// In an array squeue says 12_3.0, and the step knows itself by its element's own id.
			steps = append(steps, Step{job + "." + number, name})
		}
	}
	return steps, err
}

// Terminate sends SIGTERM to a call's steps in a job. Cancelling them would send SIGKILL at once.
func (c Client) Terminate(ctx context.Context, job string, token Token) error {
	steps, err := c.Steps(ctx, job)
	args := []string{"--signal=TERM"}
	for _, step := range steps {
		if step.Of(token) {
			args = append(args, step.ID)
		}
	}
	if len(args) > 1 {
		_, err = ask(ctx, "", "scancel", args...)
	}
	return err
}
