package call

import (
	"errors"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
)

// This file keeps the journal up with the engine.

// Record implements backend.Host.
func (l *loop) Record(record journal.Record) {
	l.drain()
	l.journal.Append(record)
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
		l.files.Remove(id)
		delete(l.known, id)
	}
	l.spent = l.spent[:0]
	return nil
}

// drain writes down what the engine has decided.
func (l *loop) drain() {
	out := l.Drain()
	l.seals, l.cuts = append(l.seals, out.Seals...), append(l.cuts, out.Cuts...)
	for _, u := range out.Measures {
		l.measure(u)
	}
	for _, fact := range out.Facts {
		l.changed = true
		if fact.Judged != nil {
			l.ended(*fact.Judged)
		} else {
			l.journal.Store(journal.Record{Staged: &journal.About{Tasks: fact.Recalled}})
		}
	}
	if len(out.Began) > 0 {
		l.journal.Append(journal.Record{Running: &journal.About{Tasks: out.Began}})
	}
}

func (l *loop) ended(o queue.Outcome) {
	l.journal.Used = l.journal.Used || o.Submitted
	record := journal.AttemptOf(o, l.Job.Request)
	l.audience.Ended(o, record)
	l.journal.Store(journal.Record{Attempt: record})
	if o.Began {
		l.spent = append(l.spent, o.RunID)
	}
}
