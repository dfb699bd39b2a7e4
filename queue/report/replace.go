package report

import (
	"hash/maphash"
	"slices"

	"kaldiq/queue"
)

// currentCalls is calls with only the chosen tasks, and without those whose log a later call has taken over.
func (t *Tree) currentCalls() []*call {
	calls, others := t.calls(), Tree{Journals: t.neighbours()}
	all := slices.Concat(calls, others.calls())
	slices.SortStableFunc(all, byAge)
	// Only the logs' hashes are kept, to save memory. That any two of a million share one has a chance of 1 in 30 million.
	seed, taken := maphash.MakeSeed(), map[uint64]bool{}
	for _, c := range slices.Backward(all) {
		for state, tasks := range c.tasks {
			c.tasks[state] = tasks.Where(func(task queue.Task) bool {
				log := maphash.String(seed, t.realLog(c, task))
				isFree := !taken[log] || c.logIsDevice()
				taken[log] = true
				return isFree && (t.Chosen == nil || t.Chosen.Has(task))
			})
		}
	}
	return calls
}
