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

// In is the count for one of the seven states.
func (c *Counts) In(state queue.State) int { return *c.field(state) }

// Unfinished counts the tasks that are staged, pending or running.
func (c *Counts) Unfinished() int { return c.Staged + c.Pending + c.Running }

func (c *Counts) field(state queue.State) *int {
	switch state {
	case queue.Staged:
		return &c.Staged
	case queue.Pending:
		return &c.Pending
	case queue.Running:
		return &c.Running
	case queue.Completed:
		return &c.Completed
	case queue.Failed:
		return &c.Failed
	case queue.Killed:
		return &c.Killed
	case queue.Interrupted:
		return &c.Interrupted
	}
	return new(int)
}

func (c *Counts) add(call *call) {
	for _, tasks := range call.tasks {
		n := tasks.set.Len()
		*c.field(tasks.state) += n
		c.Total += n
	}
}

func (c *call) counts() *Counts {
	var counts Counts
	counts.add(c)
	return &counts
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
	// Unfinished has the path of each journal with a task that has not ended.
	Unfinished []string
}

// List reads little more than each journal's first and last lines.
func (t *Tree) List() (list List) {
	for calls := range groupBy(t.currentCalls(), byExperiment) {
		experiment := Experiment{Path: calls[0].Experiment}
		for _, c := range calls {
			experiment.add(c)
			list.All.add(c)
			if c.counts().Unfinished() > 0 {
				list.Unfinished = append(list.Unfinished, c.Path)
			}
		}
		list.Experiments = append(list.Experiments, experiment)
	}
	return list
}
