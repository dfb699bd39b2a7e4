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
	first queue.Task
	state []uint8 // an index into States, for each task from the first
}

func newTally(tasks queue.TaskSet) *tally {
	t := &tally{}
	if len(tasks) > 0 && tasks[len(tasks)-1].Last > queue.MaxTasks { // only a call that starts from 1 can grow
		t.first = tasks[0].First
	}
	t.add(tasks)
	return t
}

func (t *tally) add(tasks queue.TaskSet) {
	for task := range tasks.All() {
		if place := int(task - t.first); place >= 0 && place <= queue.MaxTasks {
			t.tasks.Add(task)
			t.state = append(t.state, make([]uint8, max(place+1-len(t.state), 0))...)
		}
	}
}

func (t *tally) apply(record Record) {
	switch {
	case record.Added != nil:
		t.add(record.Added.Tasks)
	case record.Queued != nil:
		t.set(record.Queued.Tasks, queue.Pending)
	case record.Running != nil:
		t.set(record.Running.Tasks, queue.Running)
	case record.Staged != nil:
		t.set(record.Staged.Tasks, queue.Staged)
	case record.Attempt != nil:
		attempt := record.Attempt
		state := attempt.State
		if attempt.Cause == queue.Requeued || attempt.InPlace {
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
	if !t.tasks.Has(task) {
		return nil
	}
	return &t.state[task-t.first]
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
