package journal

import (
	"slices"

	"kaldiq/queue"
)

// States lists the seven task states in the order that reports show them.
var States = []queue.State{
	queue.Staged, queue.Pending, queue.Running, queue.Completed, queue.Failed, queue.Killed, queue.Interrupted,
}

// History is what a journal's records come to. It is the one place that follows a task through them, at a byte a task.
type History struct {
	Tasks queue.TaskSet
	// Queued has the job of each launch that Slurm accepted, and Holders the token of each held allocation that was used.
	Queued  map[int]*Queued
	Holders []string
	// Variants has the tasks that were added with each request, and the options that gave it.
	Variants map[int]Added
	// Detached and Replaced are as in their records.
	Detached bool
	Replaced queue.TaskSet

	first queue.Task
	state []uint8 // an index into States, for each task from the first
}

func newHistory(tasks queue.TaskSet) *History {
	h := &History{Queued: map[int]*Queued{}, Variants: map[int]Added{}}
	if len(tasks) > 0 && tasks[len(tasks)-1].Last > queue.MaxTasks { // only a call that starts from 1 can grow
		h.first = tasks[0].First
	}
	h.add(&Added{Tasks: tasks})
	return h
}

// Replay reads a journal's history. verdict, if set, is told of each task's last attempt.
func (r *Reader) Replay(verdict func(*Attempt)) (*History, error) {
	h := newHistory(r.Call.Tasks)
	return h, r.Scan(func(record Record) {
		h.apply(record)
		if a := record.Verdict(); a != nil && verdict != nil {
			verdict(a)
		}
	})
}

// Replay opens the journal too.
func Replay(path string, verdict func(*Attempt)) (*History, error) {
	reader, err := Open(path)
	if err != nil {
		return newHistory(nil), err
	}
	defer reader.Close()
	return reader.Replay(verdict)
}

// Verdict returns the attempt, if the record is a task's last.
func (r Record) Verdict() *Attempt {
	if r.Attempt == nil || r.Attempt.Again {
		return nil
	}
	return r.Attempt
}

func (h *History) apply(record Record) {
	switch a := record.Attempt; {
	case record.Added != nil:
		h.add(record.Added)
	case record.Queued != nil:
		h.Queued[record.Queued.Launch] = record.Queued
		h.set(record.Queued.Tasks, queue.Pending)
	case record.Running != nil:
		h.set(record.Running.Tasks, queue.Running)
	case record.Staged != nil:
		h.set(record.Staged.Tasks, queue.Staged)
	case record.Holder != nil:
		h.Holders = append(h.Holders, record.Holder.Token)
	case record.Detached != nil:
		h.Detached = true
	case record.Replaced != nil:
		for task := range record.Replaced.Tasks.All() {
			h.Replaced.Add(task)
		}
	case a == nil:
	case !a.Again:
		h.set(queue.SetOf(a.Task), a.State)
	case a.InPlace || a.Cause == queue.Requeued:
		h.set(queue.SetOf(a.Task), queue.Pending)
	default:
		h.set(queue.SetOf(a.Task), queue.Staged)
	}
}

func (h *History) add(added *Added) {
	variant := h.Variants[added.Request.Variant]
	variant.Options = append(variant.Options, added.Options...)
	for task := range added.Tasks.All() {
		if place := int(task - h.first); place >= 0 && place <= queue.MaxTasks {
			h.Tasks.Add(task)
			variant.Tasks.Add(task)
			h.state = append(h.state, make([]uint8, max(place+1-len(h.state), 0))...)
		}
	}
	h.Variants[added.Request.Variant] = variant
}

// set passes over a task that the call does not have, as in a damaged journal.
func (h *History) set(tasks queue.TaskSet, state queue.State) {
	index := slices.Index(States, state)
	for task := range tasks.All() {
		if h.Tasks.Has(task) && index >= 0 {
			h.state[task-h.first] = uint8(index)
		}
	}
}

// State returns that of one of its tasks.
func (h *History) State(task queue.Task) queue.State { return States[h.state[task-h.first]] }

// States returns the tasks in each state that any is in.
func (h *History) States() map[queue.State]queue.TaskSet {
	states := map[queue.State]queue.TaskSet{}
	for task := range h.Tasks.All() {
		set := states[h.State(task)]
		set.Add(task)
		states[h.State(task)] = set
	}
	return states
}

// Unfinished returns the tasks that have no verdict.
func (h *History) Unfinished() (tasks queue.TaskSet) {
	for task := range h.Tasks.All() {
		if state := h.State(task); state == queue.Staged || state == queue.Pending || state == queue.Running {
			tasks.Add(task)
		}
	}
	return tasks
}
