package queue

import (
	"slices"
	"time"
)

// backlog holds the staged tasks, grouped by what they ask for.
type backlog struct {
	groups []group
	size   int
}

type group struct {
	request Resources
	// retry keeps retries apart from first attempts: Slurm may refuse a
	// doubled request, and that must not end the call.
	retry bool
	tasks TaskSet
	// since is when the group began to wait.
	since time.Time
}

func (b *backlog) add(task Task, request Resources, retry bool) {
	i := slices.IndexFunc(b.groups, func(g group) bool { return g.request == request && g.retry == retry })
	if i < 0 {
		// Retries go first, so that they do not wait for the rest.
		if i = 0; !retry {
			i = len(b.groups)
		}
		b.groups = slices.Insert(b.groups, i, group{request: request, retry: retry, since: time.Now()})
	}
	b.groups[i].tasks.Add(task)
	b.size++
}

// take removes up to n tasks of the first group.
func (b *backlog) take(n int) group {
	first := &b.groups[0]
	taken := *first
	taken.tasks, first.tasks = first.tasks.Cut(n)
	if len(first.tasks) == 0 {
		b.groups = b.groups[1:]
	}
	b.size -= taken.tasks.Len()
	return taken
}
