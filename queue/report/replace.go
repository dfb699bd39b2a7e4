package report

import (
	"cmp"
	"hash/maphash"
	"math/bits"
	"path/filepath"
	"slices"
	"strings"

	"kaldiq/queue"
)

// currentCalls is calls without the tasks whose log a later call has taken over.
func (t *Tree) currentCalls() []*call {
	calls := t.calls()
	others := slices.DeleteFunc(slices.Clone(t.others), func(j Journal) bool { return !t.mayShareLogs(j) })
	withLogs := slices.DeleteFunc(slices.Concat(calls, t.unasked().read(others)), (*call).logIsDevice)
	for rivals := range groupBy(withLogs, logNameWithoutDigits) {
		if len(rivals) > 1 {
			t.dropReplaced(rivals)
		}
	}
	return calls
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
	total := 0
	for _, c := range rivals {
		total += c.counts().Total
	}
	taken := newPathSet(total)
	for _, c := range slices.Backward(rivals) {
		logOf := t.realLogs(c)
		for i, tasks := range c.tasks {
			kept := make(queue.TaskSet, 0, len(tasks.set))
			for task := range tasks.set.All() {
				if taken.add(logOf(task)) {
					kept.Add(task)
				}
			}
			c.tasks[i].set = kept
		}
	}
}

// pathSet is a set of fixed capacity that keeps only each path's hash. A
// million paths take 16 MB, where a map of them takes over 100; the chance
// that any two of them share a hash is 1 in 30 million.
type pathSet struct {
	seed  maphash.Seed
	slots []uint64 // 0 is a free slot
}

func newPathSet(capacity int) pathSet {
	return pathSet{maphash.MakeSeed(), make([]uint64, capacity*2)}
}

// add reports whether path is new to the set.
func (s pathSet) add(path string) bool {
	hash, size := max(maphash.String(s.seed, path), 1), uint64(len(s.slots))
	for i, _ := bits.Mul64(hash, size); s.slots[i] != hash; i = (i + 1) % size {
		if s.slots[i] == 0 {
			s.slots[i] = hash
			return true
		}
	}
	return false
}
