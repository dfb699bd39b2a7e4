package engine

import (
	"slices"
	"time"

	"kaldiq/queue"
)

// wish is what tasks must have in common to be launched together.
type wish struct {
	Request queue.Resources
	// Retry keeps further attempts apart from first ones: Slurm may refuse a
	// doubled request, and that must not end the call.
	Retry bool
}

// backlog holds the staged tasks.
type backlog struct {
	groups []*group
	size   int
}

type group struct {
	wish
	tasks queue.TaskSet
	size  int
	// since is when the group began to wait.
	since time.Time
}

func (b *backlog) add(task queue.Task, wanted wish, now time.Time) {
	i := slices.IndexFunc(b.groups, func(g *group) bool { return g.wish == wanted })
	if i < 0 {
		// Retries go first, so that they do not wait for the rest.
		i = len(b.groups)
		if wanted.Retry {
			i = 0
		}
		b.groups = slices.Insert(b.groups, i, &group{wish: wanted, since: now})
	}
	b.groups[i].tasks.Add(task)
	b.groups[i].size++
	b.size++
}

func (b *backlog) remove(task queue.Task) (from *group, found bool) {
	for i, g := range b.groups {
		if !g.tasks.Remove(task) {
			continue
		}
		b.size--
		g.size--
		if g.size == 0 {
			b.groups = slices.Delete(b.groups, i, i+1)
		}
		return g, true
	}
	return nil, false
}
