package journal

import (
	"slices"

	"kaldiq/queue"
)

// States lists the seven task states in the order that reports show them.
var States = []queue.State{
	queue.Staged, queue.Pending, queue.Running, queue.Completed, queue.Failed, queue.Killed, queue.Interrupted,
}

// tally follows each task's state through a journal's records, at a byte a task.
type tally struct {
	tasks queue.TaskSet
	state []uint8 // an index into States, for each task from the first
}

func newTally(tasks queue.TaskSet) *tally {
	t := &tally{tasks: tasks}
	if len(tasks) > 0 {
		t.state = make([]uint8, min(int(tasks[len(tasks)-1].Last-tasks[0].First)+1, queue.MaxTasks))
	}
	return t
}

func (t *tally) apply(record Record) {
	switch {
	case record.Queued != nil:
		t.set(record.Queued.Tasks, queue.Pending)
	case record.Running != nil:
		t.set(record.Running.Tasks, queue.Running)
	case record.Staged != nil:
		t.set(record.Staged.Tasks, queue.Staged)
	case record.Attempt != nil:
		attempt := record.Attempt
		state := attempt.State
		if attempt.Cause == queue.Requeued {
			state = queue.Pending
		} else if attempt.Again {
			state = queue.Staged
		}
		t.set(queue.Range(attempt.Task, attempt.Task), state)
	}
}

func (t *tally) set(tasks queue.TaskSet, state queue.State) {
	index := slices.Index(States, state)
	for task := range tasks.All() {
		if slot := t.slot(task); slot != nil && index >= 0 {
			*slot = uint8(index)
		}
	}
}

// slot is nil for a task that the call does not have, as in a damaged journal.
func (t *tally) slot(task queue.Task) *uint8 {
	if !t.tasks.Has(task) || int(task-t.tasks[0].First) >= len(t.state) {
		return nil
	}
	return &t.state[task-t.tasks[0].First]
}

func (t *tally) states() map[queue.State]queue.TaskSet {
	sets := make([]queue.TaskSet, len(States))
	for task := range t.tasks.All() {
		if slot := t.slot(task); slot != nil {
			sets[*slot].Add(task)
		}
	}
	states := map[queue.State]queue.TaskSet{}
	for i, set := range sets {
		if len(set) > 0 {
			states[States[i]] = set
		}
	}
	return states
}
