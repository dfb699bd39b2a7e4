package engine

import (
	"slices"

	"kaldiq/queue"
)

// states has each task's place in queue.States, at a byte a task.
type states map[queue.Task][statesInBlock]uint8

const statesInBlock = 64

func (e *Engine) stateOf(task queue.Task) queue.State {
	return queue.States[e.states[task/statesInBlock][task%statesInBlock]]
}

func (e *Engine) setState(task queue.Task, state queue.State) {
	block := e.states[task/statesInBlock]
	block[task%statesInBlock] = uint8(slices.Index(queue.States, state))
	e.states[task/statesInBlock] = block
}

// Mark notes that tasks are pending or running. The news may come late, so it takes none of them back.
func (e *Engine) Mark(tasks queue.TaskSet, state queue.State) {
	earlier := queue.States[:slices.Index(queue.States, state)]
	for task := range tasks.Shared(e.tasks).All() {
		if slices.Contains(earlier, e.stateOf(task)) {
			e.setState(task, state)
		}
	}
}

// Tasks returns all that the call has. The caller must not change it.
func (e *Engine) Tasks() queue.TaskSet { return e.tasks }

// States returns the tasks in each state that any is in.
func (e *Engine) States() map[queue.State]queue.TaskSet {
	states := map[queue.State]queue.TaskSet{}
	for task := range e.tasks.All() {
		state := e.stateOf(task)
		set := states[state]
		set.Add(task)
		states[state] = set
	}
	return states
}

// Open returns the tasks that have no verdict.
func (e *Engine) Open() queue.TaskSet {
	return e.tasks.Where(func(task queue.Task) bool { return !e.stateOf(task).Final() })
}
