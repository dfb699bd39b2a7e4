package slurm

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// firstFederatedID is where the ids of a federation's jobs start.
const firstFederatedID = 1 << 26

// Show returns the records of one job. None, with no error, means that it is gone.
func (c *Client) Show(ctx context.Context, job JobID, who Identity) ([]Record, error) {
	c.budget().charge()
	return c.show(ctx, job, who)
}

func (c *Client) show(ctx context.Context, job JobID, who Identity) ([]Record, error) {
	args := []string{"-o", "show", "job", job.ID}
	if id, _ := strconv.Atoi(job.ID); job.Cluster != "" {
		args = append([]string{"--all"}, args...) // or a job that runs on a sibling would look gone
	} else if id < firstFederatedID {
		args = append([]string{"--local"}, args...) // spares the controller a second request
	}
	output, err := c.ask(ctx, job.Cluster, "scontrol", args...)
	if err != nil {
		return nil, unlessNoSuchJob(err)
	}
	records := parseScontrol(output, job.ID, who)
	if records == nil && !strings.Contains(output, " JobState=") {
		return nil, &Error{Text: fmt.Sprintf("scontrol's answer has no job in it: %q", output[:min(len(output), 100)])}
	}
	return records, nil
}

func unlessNoSuchJob(err error) error {
	if KindOf(err) == NoSuchJob {
		return nil
	}
	return err
}

// squeue names the user, which keeps the controller from packing up its whole queue.
func (c *Client) squeue(ctx context.Context, cluster string, args ...string) (string, error) {
	output, err := c.ask(ctx, cluster, "squeue", append([]string{"-h", "-a", "-u", strconv.Itoa(os.Getuid())}, args...)...)
	return output, unlessNoSuchJob(err)
}

// Found is a job that carries a token.
type Found struct {
	JobID
	Live, Pending bool
	// Ending is for a job that is no array. It is still live, since it may be on its way back to the queue.
	Ending bool
	// Marks is its output file and its comment.
	Marks string
}

// Carries reports whether the job has a token: in its comment, or where the user has one of their own, in its output's path.
func (f Found) Carries(token Token) bool {
	return strings.Contains(f.Marks, string(token)) || strings.Contains(f.Marks, token.inPath())
}

// Find returns the jobs that carry a token, on the given clusters or else the default one.
func (c *Client) Find(ctx context.Context, clusters []string, token Token) ([]Found, error) {
	if len(clusters) == 0 {
		clusters = []string{""}
	}
	var jobs []Found
	for _, cluster := range clusters {
		c.budget().charge()
		output, err := c.squeue(ctx, cluster, "-t", "all", "-O", "ArrayJobID:12,State:20,Comment:60,StdOut:0")
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, parseFound(output, cluster, token)...)
	}
	return jobs, nil
}

func parseFound(output, cluster string, token Token) (jobs []Found) {
	var row Found
	for line := range strings.Lines(output) {
		// Any other line is the rest of a comment or a path that has a newline in it.
		if fields := strings.Fields(line); len(fields) > 2 && isJobID(fields[0]) && strings.HasPrefix(line[min(12, len(line)):], fields[1]) {
			_, final := finalStates[fields[1]]
			row = Found{JobID: JobID{fields[0], cluster}, Live: !final, Pending: fields[1] == "PENDING", Ending: fields[1] == "COMPLETING"}
		}
		if row.Marks += line; row.ID == "" || !row.Carries(token) {
			continue
		}
		if i := slices.IndexFunc(jobs, func(f Found) bool { return f.JobID == row.JobID }); i >= 0 {
			jobs[i].Live, jobs[i].Pending = jobs[i].Live || row.Live, jobs[i].Pending || row.Pending
		} else {
			jobs = append(jobs, row)
		}
	}
	return jobs
}

// Cancel ends jobs or array elements. It returns before their processes have died.
func (c *Client) Cancel(ctx context.Context, cluster string, ids ...string) error {
	_, err := c.ask(ctx, cluster, "scancel", ids...)
	return unlessNoSuchJob(err)
}

// KillStep ends a step outright. With the signal named, scancel goes to the nodes;
// the controller would refuse for as long as the job is suspended.
func (c *Client) KillStep(ctx context.Context, step string) error {
	_, err := c.ask(ctx, "", "scancel", "--signal=KILL", step)
	return unlessNoSuchJob(err)
}

// Throttle changes how many of an array's elements may run at once.
func (c *Client) Throttle(ctx context.Context, job JobID, limit int) error {
	_, err := c.ask(ctx, job.Cluster, "scontrol", "update", "JobId="+job.ID, "ArrayTaskThrottle="+strconv.Itoa(limit))
	return unlessNoSuchJob(err) // which is said of each finished element
}
