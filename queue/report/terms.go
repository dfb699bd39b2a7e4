package report

import (
	"cmp"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// terms is what a call asked for, as far as its journal has been read.
type terms struct {
	*journal.Call
	// tasks counts those that were added while it ran too.
	tasks int
	// The first release's journals have only the header's part of these.
	request queue.Resources
	policy  queue.Policy
}

func (c *terms) requestOf(attempt *journal.Attempt) queue.Resources {
	return *cmp.Or(attempt.Request, &c.request)
}

// cpusOf allows for Slurm granting more than were asked for, such as both threads of a core.
func (c *terms) cpusOf(attempt *journal.Attempt) int {
	return max(attempt.GrantedCPUs, c.requestOf(attempt).Threads, 1)
}

func (c *terms) pack() int { return cmp.Or(c.policy.Pack, c.Pack, 1) }

func (c *terms) hasJobsOfTheirOwn() bool { return c.Backend == journal.OnSlurm && c.pack() == 1 }

// couldBeHeld is false for a call that needs a job of its own.
func (c *terms) couldBeHeld() bool { return c.policy.Continue == 0 && c.policy.Warn.Signal == "" }

// gpusAtOnce is how many GPUs its tasks could use together.
func (c *terms) gpusAtOnce() int { return c.request.GPUs * queue.Least(c.tasks, c.policy.MaxRunning) }
