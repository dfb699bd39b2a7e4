// Package slurm is the only code that runs Slurm's commands and reads their
// output. It is written for Slurm 19.05 to 26.05.
package slurm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue/text"
)

const (
	// sbatch can retry for two minutes, and wait out a standby controller for three.
	submitTimeout = 6 * time.Minute
	queryTimeout  = time.Minute
)

// Client runs Slurm's commands.
type Client struct{}

// command prepares a command in a session of its own. In ours, Ctrl-C would
// kill an sbatch whose job id we still need, and a wrapper could read the terminal.
func command(ctx context.Context, argv, env []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env, cmd.SysProcAttr, cmd.WaitDelay = env, &syscall.SysProcAttr{Setsid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// ask runs a command that only reads, or that is safe to repeat.
func ask(ctx context.Context, cluster, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	env := queryEnv()
	if cluster != "" {
		args = append([]string{"-M", cluster}, args...)
		env = slices.DeleteFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "SLURM_CLUSTERS=") })
	}
	var stdout, stderr bytes.Buffer
	cmd := command(ctx, append([]string{program}, args...), env)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	switch said := Tidy(stderr.String()); {
	case err == nil:
	case ctx.Err() != nil:
		err = fmt.Errorf("%s %w", program, errNoAnswer)
	case Classify(said) == NoCluster:
		err = fmt.Errorf("%s finds no cluster here (%s)", program, noConfiguration)
	case said != "":
		err = fmt.Errorf("%s: %s", program, said)
	default:
		err = fmt.Errorf("%s: %w", program, err)
	}
	return stdout.String(), err
}

var errNoAnswer = errors.New("did not answer in time")

// Unreachable reports whether a query failed because the controller is away, and so may work later.
func Unreachable(err error) bool {
	kind := Classify(err.Error())
	return errors.Is(err, errNoAnswer) || kind == Unanswered || kind == Unavailable
}

// Submit runs sbatch with a script on its stdin. A failure is a *Refusal, and
// may not mean that there is no job.
func (c Client) Submit(ctx context.Context, plan Plan, order Order, script string) (JobID, error) {
	ctx, cancel := context.WithTimeout(ctx, submitTimeout)
	defer cancel()
	var stdout bytes.Buffer
	stderr := &fullWatcher{full: cancel}
	cmd := command(ctx, plan.Argv(order), SubmitEnv())
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(script), &stdout, stderr
	err := cmd.Run()
	if errors.Is(err, exec.ErrWaitDelay) { // a wrapper left a child behind
		err = nil
	}
	if ids := parseJobIDs(stdout.String()); len(ids) > 0 && err == nil {
		return c.whichJob(ctx, ids, order.Token), nil
	}
	said := stdout.String() + "\n" + stderr.text.String()
	refusal := &Refusal{Kind: Classify(said), Text: Tidy(said)}
	switch {
	case cmd.Process == nil && !errors.Is(err, syscall.EAGAIN) && ctx.Err() == nil:
		return JobID{}, &Refusal{Permanent, err.Error(), "; check the command line of your slurm.conf"}
	case refusal.Kind == Full: // also when we have ended it for saying so
	case err == nil:
		refusal.Kind, refusal.Text = Unrecognised, strings.TrimSuffix("it printed no job id; "+refusal.Text, "; ")
	case cmd.ProcessState == nil || !cmd.ProcessState.Exited() || cmd.ProcessState.ExitCode() == statusTimedOut:
		refusal.Kind, refusal.Text = Unanswered, "it did not finish: "+err.Error()
	case refusal.Text == "":
		refusal.Text = err.Error()
	}
	if refusal.Kind == Permanent || refusal.Kind == Unrecognised {
		refusal.Hint = hint(said, plan.Flags)
	}
	return JobID{}, refusal
}

// statusTimedOut is from a wrapper that runs sbatch under timeout(1).
const statusTimedOut = 124

// fullWatcher collects sbatch's stderr, and ends it once it says that the queue is full.
type fullWatcher struct {
	text bytes.Buffer
	full func()
}

func (w *fullWatcher) Write(p []byte) (int, error) {
	w.text.Write(p)
	if text.ContainsAny(w.text.String(), fullNotices...) {
		w.full()
	}
	return len(p), nil
}

// parseJobIDs finds the lines that could be an id, whatever a wrapper has printed around them.
func parseJobIDs(stdout string) (ids []JobID) {
	for line := range strings.Lines(stdout) {
		line = strings.TrimSpace(line)
		if rest, ok := strings.CutPrefix(line, "Submitted batch job "); ok { // a wrapper that drops --parsable
			line = strings.Replace(rest, " on cluster ", ";", 1)
		}
		if job, cluster, _ := strings.Cut(line, ";"); isJobID(job) && !strings.ContainsAny(cluster, " \t") && !slices.Contains(ids, JobID{job, cluster}) {
			ids = append(ids, JobID{job, cluster})
		}
	}
	return ids
}

// whichJob tells our job from a number in a wrapper's banner. If Slurm cannot, it is the last.
func (c Client) whichJob(ctx context.Context, ids []JobID, token Token) JobID {
	for _, id := range ids[:len(ids)-1] {
		found, _ := c.Find(ctx, []string{id.Cluster}, token)
		if slices.ContainsFunc(found, func(job Found) bool { return job.JobID == id }) {
			return id
		}
	}
	return ids[len(ids)-1]
}

// firstFederatedID is where the ids of a federation's jobs start.
const firstFederatedID = 1 << 26

// Show returns the records of one job. None, with no error, means that it is gone.
func (Client) Show(ctx context.Context, job JobID, who Identity) ([]Record, error) {
	args := []string{"-o", "show", "job", job.ID}
	if id, _ := strconv.Atoi(job.ID); job.Cluster != "" {
		args = append([]string{"--all"}, args...) // or a job that runs on a sibling would look gone
	} else if id < firstFederatedID {
		args = append([]string{"--local"}, args...) // spares the controller a second request
	}
	output, err := ask(ctx, job.Cluster, "scontrol", args...)
	if err != nil {
		if strings.Contains(output+err.Error(), "Invalid job id specified") {
			return nil, nil
		}
		return nil, err
	}
	records := parseScontrol(output, job.ID, who)
	if records == nil && !strings.Contains(output, " JobState=") {
		return nil, fmt.Errorf("scontrol's answer has no job in it: %q", output[:min(len(output), 100)])
	}
	return records, nil
}

// squeue names the user, which keeps the controller from packing up its whole queue.
func squeue(ctx context.Context, cluster string, args ...string) (string, error) {
	output, err := ask(ctx, cluster, "squeue", append([]string{"-h", "-a", "-u", strconv.Itoa(os.Getuid())}, args...)...)
	if err != nil && strings.Contains(err.Error(), "Invalid job id specified") {
		return "", nil
	}
	return output, err
}

// List returns the records of several jobs of one cluster, with one query. Up
// to 21.08 it omits a job in some rare states, so only Show can say that one is gone.
func (Client) List(ctx context.Context, cluster string, ids []string) ([]Record, error) {
	output, err := squeue(ctx, cluster, "-t", "all", "-r", "-j", strings.Join(ids, ","), "-O", squeueFormat())
	return parseSqueue(output), err
}

// Found is a job that has a token in its comment.
type Found struct {
	JobID
	Comment string
	Live    bool
}

// Carries reports whether the job has a token.
func (f Found) Carries(token Token) bool { return strings.Contains(f.Comment, string(token)) }

// Find returns the jobs that carry a token, on the given clusters or else the default one.
func (Client) Find(ctx context.Context, clusters []string, token Token) ([]Found, error) {
	if len(clusters) == 0 {
		clusters = []string{""}
	}
	var jobs []Found
	for _, cluster := range clusters {
		output, err := squeue(ctx, cluster, "-t", "all", "-o", "%F|%T|%k")
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(output) {
			fields := strings.SplitN(line, "|", 3)
			if len(fields) < 3 || !isJobID(fields[0]) || !strings.Contains(fields[2], string(token)) {
				continue
			}
			id := JobID{fields[0], cluster}
			i := slices.IndexFunc(jobs, func(f Found) bool { return f.JobID == id })
			if i < 0 {
				i, jobs = len(jobs), append(jobs, Found{JobID: id, Comment: fields[2]})
			}
			if _, final := finalStates[fields[1]]; !final {
				jobs[i].Live = true
			}
		}
	}
	return jobs, nil
}

// Cancel ends jobs, array elements or steps. It returns before their processes have died.
func (Client) Cancel(ctx context.Context, cluster string, ids ...string) error {
	_, err := ask(ctx, cluster, "scancel", ids...)
	if err != nil && text.ContainsAny(err.Error(), "Invalid job id specified", "already completing or completed") &&
		!strings.Contains(err.Error(), "Unable to contact") {
		return nil
	}
	return err
}

// Throttle changes how many of an array's elements may run at once.
func (Client) Throttle(ctx context.Context, job JobID, limit int) error {
	output, err := ask(ctx, job.Cluster, "scontrol", "update", "JobId="+job.ID, "ArrayTaskThrottle="+strconv.Itoa(limit))
	if err != nil && strings.Contains(output+err.Error(), "already finished") { // said of each finished element
		return nil
	}
	return err
}

// Defer lowers a pending job's priority: enough to let its owner's later jobs pass, and little enough for age to make up.
func (Client) Defer(ctx context.Context, job string) error {
	_, err := ask(ctx, "", "scontrol", "update", "JobId="+job, "Nice=1000")
	return err
}
