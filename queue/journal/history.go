package journal

import (
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/engine"
)

// History is what a journal's records come to. It is the one place that replays them, for a
// client and for a report alike, and it leaves each task's state to the engine.
type History struct {
	*engine.Engine
	// Queued has the job of each launch that Slurm accepted.
	Queued map[int]*Queued
	// Variants has all the tasks that were added with each request, and the options and plan that it came with.
	Variants map[int]Added
	// Detached and Replaced are as in their records.
	Detached bool
	Replaced queue.TaskSet
	// Used says that a task has been handed over.
	Used bool

	request queue.Resources
}

// NewHistory returns that of a call which began at this time, and has no records.
func NewHistory(job *queue.Job, began time.Time) *History {
	return &History{
		Engine: engine.New(job, began, time.Now), Queued: map[int]*Queued{},
		Variants: map[int]Added{0: {Tasks: slices.Clone(job.Tasks)}}, request: job.Request,
	}
}

// Replay reads a journal's history. visit, if set, is told of each record once that has been applied.
func (r *Reader) Replay(visit func(Record)) (*History, error) {
	h := NewHistory(r.Call.Job(""), r.Call.Began.Time())
	return h, h.Replay(r, visit)
}

// Replay opens the journal too. verdict, if set, is told of each task's last attempt.
func Replay(path string, verdict func(*Attempt)) (*History, error) {
	reader, err := Open(path)
	if err != nil {
		return NewHistory(&queue.Job{}, time.Time{}), err
	}
	defer reader.Close()
	return reader.Replay(Verdicts(verdict))
}

// Replay applies all of a journal's records.
func (h *History) Replay(r *Reader, visit func(Record)) error {
	return r.Scan(func(record Record) {
		h.Apply(record)
		if visit != nil {
			visit(record)
		}
	})
}

// Verdict returns the attempt, if the record is a task's last.
func (r Record) Verdict() *Attempt {
	if r.Attempt == nil || r.Attempt.Again {
		return nil
	}
	return r.Attempt
}

// Verdicts returns a visitor that passes on those, if there is anyone to tell.
func Verdicts(tell func(*Attempt)) func(Record) {
	return func(record Record) {
		if a := record.Verdict(); a != nil && tell != nil {
			tell(a)
		}
	}
}

// Apply does what a record says has happened.
func (h *History) Apply(record Record) {
	switch {
	case record.Added != nil:
		h.add(record.Added)
	case record.Launch != nil:
		h.launch(record.Launch)
	case record.Queued != nil:
		h.Queued[record.Queued.Launch], h.Used = record.Queued, true
		h.Mark(record.Queued.Tasks, queue.Pending)
	case record.Running != nil:
		h.Used = true
		h.Mark(record.Running.Tasks, queue.Running)
	case record.Staged != nil:
		h.Recall(record.Staged.Tasks)
		h.Drain() // or it would be written again
	case record.Attempt != nil:
		h.EndAttempt(record.Attempt.Outcome(h.request), record.Attempt.State)
	case record.Detached != nil:
		h.Detached = true
	case record.Replaced != nil:
		h.Replaced.AddAll(record.Replaced.Tasks)
	}
}

func (h *History) add(added *Added) {
	h.Add(added.Tasks, added.Request, time.Now())
	variant, known := h.Variants[added.Request.Variant]
	if !known {
		variant.Variant, variant.Options = added.Variant, added.Options
	}
	variant.Tasks.AddAll(added.Tasks)
	h.Variants[added.Request.Variant] = variant
}

// launch passes over one that is damaged.
func (h *History) launch(l *Launch) {
	h.Used = h.Used || l.Jobs == 0
	if l.Jobs >= 0 && l.Jobs <= l.Tasks.Len() && l.Pack >= 0 && h.Launch(l.Launch) == nil {
		h.HandOver(l.Launch, l.Tasks, engine.Layout{Jobs: l.Jobs, Pack: min(l.Pack, queue.MaxTasks)})
	}
}
