package report

import (
	"cmp"
	"hash/maphash"
	"path/filepath"
	"slices"
	"strings"

	"kaldiq/queue"
)

// currentCalls is calls with only the chosen tasks, and without those whose log a later call has taken over.
func (t *Tree) currentCalls() []*call {
	calls, mayShareLogs := t.calls(), overlapWith(t.Journals, t.aboveLink)
	others := Tree{Journals: slices.DeleteFunc(slices.Clone(t.others), func(j Journal) bool { return !mayShareLogs(j) })}
	withLogs := slices.DeleteFunc(slices.Concat(calls, others.calls()), (*call).logIsDevice)
	for _, rivals := range groupBy(withLogs, logNameWithoutDigits) {
		if len(rivals) > 1 {
			t.dropReplaced(rivals)
		}
	}
	if t.Chosen != nil {
		for _, c := range calls {
			c.keep(t.Chosen.Has)
		}
	}
	return calls
}

// keep forgets the call's other tasks.
func (c *call) keep(stays func(queue.Task) bool) {
	for state, tasks := range c.tasks {
		var kept queue.TaskSet
		for task := range tasks.All() {
			if stays(task) {
				kept.Add(task)
			}
		}
		c.tasks[state] = kept
	}
}

// logNameWithoutDigits is the same for any two calls that could write one log,
// such as JOB=1:9 acc.JOB.log and a rerun by hand of acc.7.log.
func logNameWithoutDigits(c *call) string {
	return strings.Map(func(r rune) rune {
		if r >= '0' && r <= '9' {
			return -1
		}
		return r
	}, filepath.Base(queue.Fill(c.log, c.variable, 0)))
}

func (t *Tree) dropReplaced(rivals []*call) {
	slices.SortStableFunc(rivals, func(a, b *call) int { return cmp.Compare(a.began, b.began) })
	// Only the logs' hashes are kept, to save memory. That any two of a million share one has a chance of 1 in 30 million.
	seed, taken := maphash.MakeSeed(), map[uint64]bool{}
	for _, c := range slices.Backward(rivals) {
		c.keep(func(task queue.Task) bool {
			log := maphash.String(seed, t.realLog(c, task))
			isFree := !taken[log]
			taken[log] = true
			return isFree
		})
	}
}
