package queue

import (
	"sync"
	"sync/atomic"
)

// InParallel calls work(0) to work(n-1), at most so many at once, and waits for them all.
func InParallel(n, atOnce int, work func(i int)) {
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range min(n, atOnce) {
		workers.Go(func() {
			for next := taken.Add(1); next <= int64(n); next = taken.Add(1) {
				work(int(next - 1))
			}
		})
	}
	workers.Wait()
}

// Count is how many of a list pass a test.
func Count[T any](list []T, passes func(T) bool) (n int) {
	for _, one := range list {
		if passes(one) {
			n++
		}
	}
	return n
}
