package call

import (
	"errors"

	"kaldiq/queue"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
)

// This file writes the engine's facts in the journal, and reads them back.

// Record implements backend.Host.
func (l *loop) Record(record journal.Record) {
	l.drain()
	l.used = l.used || handsOver(record)
	l.journal.Append(record)
}

func handsOver(record journal.Record) bool {
	return record.Queued != nil || record.Running != nil || record.Launch != nil && record.Launch.Jobs == 0
}

// Commit implements backend.Host. A result's files go only once its verdict is written.
func (l *loop) Commit() error {
	l.drain()
	if !l.journal.Pending() && len(l.spent) == 0 {
		return nil
	}
	if err := l.owned(); errors.Is(err, folder.ErrReplaced) || errors.Is(err, folder.ErrAway) && !l.Stopping() {
		return err
	}
	if err := l.journal.Flush(); err != nil {
		return err
	}
	for _, id := range l.spent {
		l.files.Remove(id, l.known[id].hasEndFile)
		delete(l.known, id)
	}
	l.spent = l.spent[:0]
	return nil
}

// drain writes down what the engine has decided. Whoever adds or launches tasks knows more of that, and writes it.
func (l *loop) drain() {
	out := l.Drain()
	l.seals, l.cuts = append(l.seals, out.Seals...), append(l.cuts, out.Cuts...)
	for _, u := range out.Measures {
		l.measure(u)
	}
	var running queue.TaskSet
	for _, id := range out.Began {
		running.Add(id.Task)
	}
	for _, fact := range out.Facts {
		switch fact := fact.(type) {
		case engine.Recalled:
			l.changed = true
			l.journal.Append(journal.Record{Staged: &journal.Staged{Tasks: fact.Tasks}})
		case engine.Judged:
			if !fact.Superseded {
				running.Remove(fact.Task)
			}
			l.ended(fact.Outcome)
		}
	}
	if len(running) > 0 {
		l.journal.Append(journal.Record{Running: &journal.Running{Tasks: running}})
	}
}

func (l *loop) ended(o queue.Outcome) {
	l.changed, l.used = true, l.used || o.Submitted
	record := journal.AttemptOf(o, l.Job.Request)
	l.audience.Ended(o, record)
	l.journal.Append(journal.Record{Attempt: record})
	if o.Began {
		l.spent = append(l.spent, o.RunID)
	}
}

// add gives a growing call more tasks.
func (l *loop) add(added journal.Added, plan slurm.Plan) {
	if plan.Program != nil {
		l.plans[added.Request.Variant] = plan
	}
	l.Tell(engine.Added{Tasks: added.Tasks, Request: added.Request})
}

// replay applies a record that an earlier client wrote.
func (l *loop) replay(record journal.Record) {
	l.used = l.used || handsOver(record)
	switch launch := record.Launch; {
	case record.Added != nil:
		l.add(*record.Added, record.Added.Plan.Load())
	case launch != nil && launch.Jobs >= 0 && launch.Jobs <= launch.Tasks.Len() && launch.Pack >= 0 && l.Launch(launch.Launch) == nil:
		l.Tell(engine.Launched{Number: launch.Launch, Tasks: launch.Tasks, Layout: engine.Layout{Jobs: launch.Jobs, Pack: min(launch.Pack, queue.MaxTasks)}})
	case record.Staged != nil:
		l.Tell(engine.Recalled{Tasks: record.Staged.Tasks})
	case record.Attempt != nil:
		l.Tell(engine.Judged{Outcome: record.Attempt.Outcome(l.Job.Request)})
	}
	l.Drain()
}
