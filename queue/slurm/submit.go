package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// sbatch can retry for two minutes, and wait out a standby controller for three.
const submitTimeout = 6 * time.Minute

// Submit runs sbatch with a script on its stdin. A failure is an *Error, and
// may not mean that there is no job.
func (c *Client) Submit(ctx context.Context, plan Plan, order Order, script string) (JobID, error) {
	if order.Request.Avoid != "" && c.needsAvoided(ctx, plan, order.Request) {
		order.Request.Avoid = ""
	}
	flags, err := plan.Submit(order)
	if err != nil {
		return JobID{}, &Error{Kind: Permanent, Text: err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, submitTimeout)
	defer cancel()
	var stdout bytes.Buffer
	stderr := &fullWatcher{full: cancel}
	cmd, began := c.command(ctx, slices.Concat(plan.Program, flags.Words()), scrub(c.Env)), time.Now()
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = plan.Dir, strings.NewReader(script), &stdout, stderr
	err = cmd.Run()
	said := stdout.String() + "\n" + stderr.text.String()
	c.trace(cmd.Args, began, strings.TrimSpace(said), err)
	if errors.Is(err, exec.ErrWaitDelay) { // a wrapper left a child behind
		err = nil
	}
	if ids := parseJobIDs(stdout.String()); len(ids) > 0 && err == nil {
		return c.whichJob(ctx, ids, order.Token), nil
	}
	refusal := &Error{Kind: Classify(said), Text: Tidy(said)}
	switch {
	case cmd.Process == nil && !errors.Is(err, syscall.EAGAIN) && ctx.Err() == nil:
		return JobID{}, &Error{Kind: Permanent, Text: err.Error(), Hint: "check the command line of your slurm.conf"}
	case refusal.Kind == Full: // also when we have ended it for saying so
	case err == nil:
		refusal.Kind, refusal.Text = Unrecognised, strings.TrimSuffix("it printed no job id; "+refusal.Text, "; ")
	case cmd.ProcessState == nil || !cmd.ProcessState.Exited() || cmd.ProcessState.ExitCode() == statusTimedOut:
		refusal.Kind, refusal.Text = Unanswered, "it did not finish: "+err.Error()
	case refusal.Text == "":
		refusal.Text = err.Error()
	}
	refusal.explain(said, flags)
	if refusal.Kind == Full && (refusal.Topic == AboutAccount || refusal.Topic == AboutQOS) {
		c.checkQuotaIsNotZero(ctx, refusal, plan, order)
	}
	return JobID{}, refusal
}

// needsAvoided reports whether Slurm could run a request only on a node that it is to avoid.
func (c *Client) needsAvoided(ctx context.Context, plan Plan, request queue.Resources) bool {
	plan.Flags, _ = plan.flagsFor(request) // Submit reports it
	elsewhere := plan
	elsewhere.Flags = plan.Flags.avoiding(request.Avoid)
	return c.Test(ctx, elsewhere) != nil && c.Test(ctx, plan) == nil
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
func (c *Client) whichJob(ctx context.Context, ids []JobID, token Token) JobID {
	for _, id := range ids[:len(ids)-1] {
		found, _ := c.Find(ctx, []string{id.Cluster}, token)
		if slices.ContainsFunc(found, func(job Found) bool { return job.JobID == id }) {
			return id
		}
	}
	return ids[len(ids)-1]
}

// Test asks whether Slurm would take a job with the plan's flags, and submits nothing.
// Slurm accepts many a job that then waits for ever, such as one over its partition's time limit.
func (c *Client) Test(ctx context.Context, plan Plan) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	cmd, began := c.command(ctx, slices.Concat(plan.Program, plan.Flags.Words(), []string{"--test-only"}), scrub(c.Env)), time.Now()
	cmd.Dir, cmd.Stdin = plan.Dir, strings.NewReader("#!/bin/sh\n:\n")
	output, err := cmd.CombinedOutput()
	c.trace(cmd.Args, began, string(output), err)
	if err == nil {
		return nil
	}
	said := strings.Replace(string(output), "allocation failure: ", "Batch job submission failed: ", 1)
	refusal := &Error{Kind: Classify(said), Text: cmp.Or(Tidy(said), err.Error())}
	refusal.explain(said, plan.Flags)
	return refusal
}

// Unconfigured reports whether sbatch says that it has no configuration. It
// reads that before its flags, so this does not reach the controller.
func (c *Client) Unconfigured(ctx context.Context) bool {
	_, err := c.ask(ctx, "", "sbatch", "--version")
	return KindOf(err) == NoCluster
}
