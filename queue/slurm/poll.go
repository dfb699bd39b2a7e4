package slurm

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/private"
)

// Poll is a waiting call's question.
type Poll struct {
	Jobs []Watched
	Who  Identity
	// After is how fresh the answer must be: its query began no earlier.
	After time.Time
	// Urgent says that a result waits for it.
	Urgent bool
	// Many says that the caller has other questions like it.
	Many bool
}

// Watched is a job, and the indices in it that have no verdict, in order.
type Watched struct {
	JobID
	Indices []int
}

// Answer is what came of a Poll.
type Answer struct {
	// RetryAt is set if the budget has no turn for it before then. There is then nothing else.
	RetryAt time.Time
	Began   time.Time
	// Jobs has an entry for each of the Poll's.
	Jobs []Elements
}

// Elements is what Slurm said of one job.
type Elements struct {
	ByIndex map[int]*Record
	// Complete says that an element with no record is gone.
	Complete bool
	Err      error
}

// Poll asks within the budget. A call that waits alone for one job uses scontrol,
// which is cheapest. Otherwise one squeue lists the user's jobs for all who wait.
func (c *Client) Poll(ctx context.Context, p Poll) Answer {
	answer := Answer{Jobs: make([]Elements, len(p.Jobs))}
	shared := c.budget().hasCompany() || len(p.Jobs) > 1 || p.Many
	listings := map[string]listing{}
	for i, job := range p.Jobs {
		if shared {
			listed, known := listings[job.Cluster]
			if !known {
				listed = c.list(ctx, job.Cluster, p)
				listings[job.Cluster] = listed
			}
			if !listed.retryAt.IsZero() {
				return Answer{RetryAt: listed.retryAt}
			}
			answer.Began, answer.Jobs[i].Err = queue.Earliest(answer.Began, listed.began), listed.err
			answer.Jobs[i].ByIndex, _ = byIndex(parseSqueue(listed.rows, func(id string) bool { return id == job.ID }))
			if listed.err != nil || !slices.ContainsFunc(job.Indices, func(index int) bool { return answer.Jobs[i].ByIndex[index] == nil }) {
				continue
			}
			// squeue omits a job that runs on a sibling cluster, and up to 21.08 one in some rare states.
			if id, _ := strconv.Atoi(job.ID); id < firstFederatedID && c.Release() >= 2205 {
				answer.Jobs[i].Complete = true
				continue
			}
		}
		turn, retryAt := c.budget().take(p.Urgent || shared)
		if turn == nil && shared {
			continue
		} else if turn == nil {
			return Answer{RetryAt: retryAt}
		}
		answer.Began = queue.Earliest(answer.Began, time.Now())
		p.Who.awaited = func(index int) bool {
			_, found := slices.BinarySearch(job.Indices, index)
			return found
		}
		records, err := c.show(ctx, job.JobID, p.Who)
		turn(err)
		found, partial := byIndex(records)
		answer.Jobs[i] = Elements{found, !partial && err == nil, err}
	}
	return answer
}

type listing struct {
	rows           string
	began, retryAt time.Time
	err            error
}

// list returns all of the user's jobs: from another client's answer if that is fresh enough, and else from Slurm.
func (c *Client) list(ctx context.Context, cluster string, p Poll) (l listing) {
	path := c.budget().path + "." + private.Key(cluster)
	if c.budget().path == "" {
		path = ""
	}
	// The first line is when its query began. Its mtime is no earlier, and spares reading one that is stale.
	if info, err := os.Stat(path); err == nil && !info.ModTime().Before(p.After.Add(-time.Second)) {
		content, _ := os.ReadFile(path)
		first, rows, _ := strings.Cut(string(content), "\n")
		if nanoseconds, err := strconv.ParseInt(first, 10, 64); err == nil {
			if began := time.Unix(0, nanoseconds); !began.Before(p.After) && !began.After(time.Now()) {
				return listing{rows: rows, began: began}
			}
		}
	}
	turn, retryAt := c.budget().take(p.Urgent)
	if turn == nil {
		return listing{retryAt: retryAt}
	}
	l.began = time.Now()
	l.rows, l.err = c.squeue(ctx, cluster, "-t", "all", "-r", "-O", squeueFormat())
	if l.err == nil && path != "" {
		_ = queue.Publish(path, 0o600, fmt.Sprintf("%d\n%s", l.began.UnixNano(), l.rows)) // or the others ask for themselves
	}
	turn(l.err)
	return l
}
