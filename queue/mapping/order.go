package mapping

import (
	"context"
	"sync"

	"kaldiq/queue"
)

// ending is the little that must be remembered of a task until its turn to be printed.
type ending struct {
	state queue.State
	// code is 0 for a failure that has no exit status, and seconds negative where they are unknown.
	code    int32
	seconds float32
	// began says that the task's output file is this attempt's.
	began bool
}

func endingOf(o queue.Outcome) ending {
	e := ending{state: o.State(), code: int32(o.Code), seconds: -1, began: o.Began}
	if !o.Started.IsZero() && !o.Ended.IsZero() {
		e.seconds = float32(max(o.Ended.Sub(o.Started), 0).Seconds())
	}
	return e
}

// order has the tasks that are yet to be printed, as their items came. Their
// endings are told on the call's goroutine, which a slow reader must not hold up.
type order struct {
	mu      sync.Mutex
	changed sync.Cond
	tasks   []queue.Task
	endings map[queue.Task]ending
	// complete says that no more tasks will be added, and over that no more will finish.
	complete, over bool
}

func newOrder() *order {
	o := &order{endings: map[queue.Task]ending{}}
	o.changed.L = &o.mu
	return o
}

func (o *order) change(do func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	do()
	o.changed.Broadcast()
}

func (o *order) add(task queue.Task) { o.change(func() { o.tasks = append(o.tasks, task) }) }

func (o *order) finished(how queue.Outcome) { o.change(func() { o.endings[how.Task] = endingOf(how) }) }

func (o *order) endInput() { o.change(func() { o.complete = true }) }

func (o *order) end() { o.change(func() { o.over = true }) }

// status says whether any task may yet come or finish.
func (o *order) status() (inputOpen, working bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.complete, !o.complete || len(o.endings) < len(o.tasks)
}

// awaitRoom returns how many more tasks fit in a window. Waiting until that is half
// of it makes batches, where each freed place would make a job.
func (o *order) awaitRoom(ctx context.Context, window int) int {
	defer context.AfterFunc(ctx, func() { o.change(func() {}) })()
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.tasks) > window/2 && ctx.Err() == nil {
		o.changed.Wait()
	}
	return window - len(o.tasks)
}

// next waits for the first task's ending. A task that the call has stopped never gets one of its own.
func (o *order) next() (task queue.Task, e ending, found bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.over && (len(o.tasks) == 0 || o.endings[o.tasks[0]].state == "") {
		o.changed.Wait()
	}
	if len(o.tasks) == 0 {
		return 0, e, false
	}
	task, o.tasks = o.tasks[0], o.tasks[1:]
	if e, found = o.endings[task]; !found {
		e = ending{state: queue.Interrupted, seconds: -1}
	}
	delete(o.endings, task)
	o.changed.Broadcast()
	return task, e, true
}
