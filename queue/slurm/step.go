package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue/text"
)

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
	// Gres is its GPUs and other generic resources, as --gres takes them.
	Gres string
	// OneThread says that its job counts a core as one CPU.
	OneThread bool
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
	if o.OneThread { // Slurm tells a batch job its cores, and a step their threads
		command = append([]string{"/usr/bin/env", "SLURM_CPUS_ON_NODE=" + strconv.Itoa(o.CPUs)}, command...)
	}
	if o.Node != "" {
		argv = append(argv, "--nodelist="+o.Node)
	}
	if o.Overlap && release < 2205 { // steps then overlap only in CPUs, and the caller's may have all the memory
		argv = append(argv, "--mem=0")
	} else if o.Memory > 0 {
		argv = append(argv, "--mem="+o.Memory.Flag())
	}
	return slices.Concat(argv, []string{"--gres=" + cmp.Or(o.Gres, "none")}, command)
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
	// Shortage is of processes, memory, descriptors or ports, on this host or the node.
	Shortage
)

// ClassifyStep reads the stderr of an srun whose command never began.
func ClassifyStep(stderr string) StepFailure {
	switch kind := Classify(stderr); {
	case strings.TrimSpace(stderr) == "", text.ContainsAny(strings.ToLower(stderr), "too many open files", "fork:", "pthread_create",
		"cannot allocate memory", "malloc", "no space left", "address already in use", "ports in range", "error while loading shared"):
		return Shortage
	case kind == Unanswered || kind == RateLimited || kind == Unavailable && !strings.Contains(stderr, "nodes are busy"):
		return ControllerAway
	case text.ContainsAny(stderr, "Invalid job id", "has expired", "already completing or completed", "Step limit reached",
		"Job step aborted", " CANCELLED AT ", "Job credential revoked", "is pending execution", "Node failure", "suspended"):
		return AllocationOver
	case text.ContainsAny(strings.ToLower(stderr), "temporarily unavailable", "timed out", "credential expired",
		// No step asks for more than was granted. A controller that has just started
		// says this of a named node that has yet to register.
		"memory required by task"):
		return Shortage
	}
	return StepsForbidden
}

// Steps lists the ids of the steps that srun has started in a job, and that have not ended.
// squeue would miss those that a step manager runs.
func (c *Client) Steps(ctx context.Context, job string) (steps []string, err error) {
	output, err := c.query(ctx, "", "scontrol", "-o", "show", "step", job)
	if strings.HasPrefix(output, "Job step ") && strings.Contains(output, " not found") {
		return nil, nil
	}
	for line := range strings.Lines(output) {
		_, number, _ := strings.Cut(keyValues(line)["StepId"], ".")
		if _, notNumber := strconv.Atoi(number); notNumber == nil { // not batch or extern
			// In an array scontrol says 12_3.0, and the step knows itself by its element's own id.
			steps = append(steps, job+"."+number)
		}
	}
	return steps, unlessNoSuchJob(err)
}
