package report

import "kaldiq/queue"

// Counts is how many tasks are in each state.
type Counts struct {
	Staged      int `json:"staged"`
	Pending     int `json:"pending"`
	Running     int `json:"running"`
	Completed   int `json:"completed"`
	Failed      int `json:"failed"`
	Killed      int `json:"killed"`
	Interrupted int `json:"interrupted"`
	Total       int `json:"total"`
}

// CountsOf takes the count for each state.
func CountsOf(n map[queue.State]int) Counts {
	c := Counts{
		Staged: n[queue.Staged], Pending: n[queue.Pending], Running: n[queue.Running],
		Completed: n[queue.Completed], Failed: n[queue.Failed], Killed: n[queue.Killed], Interrupted: n[queue.Interrupted],
	}
	c.Total = c.unfinished() + c.Completed + c.unsuccessful()
	return c
}

// ByState has the counts in the order of queue.States.
func (c Counts) ByState() []int {
	return []int{c.Staged, c.Pending, c.Running, c.Completed, c.Failed, c.Killed, c.Interrupted}
}

func (c Counts) unfinished() int { return c.Staged + c.Pending + c.Running }

func (c Counts) unsuccessful() int { return c.Failed + c.Killed + c.Interrupted }

func countTasks(calls ...*call) Counts {
	n := map[queue.State]int{}
	for _, c := range calls {
		for state, tasks := range c.tasks {
			n[state] += tasks.Len()
		}
	}
	return CountsOf(n)
}

// unfinishedOf has each journal with a task that has not ended.
func unfinishedOf(calls []*call) (journals []Journal) {
	for _, c := range calls {
		if countTasks(c).unfinished() > 0 {
			journals = append(journals, *c.Journal)
		}
	}
	return journals
}

// Experiment is one row of the list.
type Experiment struct {
	Path string `json:"experiment"`
	Counts
}

// List is where a Tree's experiments stand. A task that a later call has replaced does not count.
type List struct {
	Experiments []Experiment
	All         Counts
	// Unfinished has each journal with a task that has not ended.
	Unfinished []Journal
}

// List reads little more than each journal's first and last lines.
func (t *Tree) List() List {
	calls := t.currentCalls()
	list := List{All: countTasks(calls...), Unfinished: unfinishedOf(calls)}
	for _, calls := range groupBy(calls, (*call).experiment) {
		list.Experiments = append(list.Experiments, Experiment{calls[0].Experiment, countTasks(calls...)})
	}
	return list
}
