package call

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
)

// This file is cancel --task. Whoever owns the call carries the order out, so it is the same with and without a client.

var cancelledAlone = queue.Verdict{Cause: queue.Cancelled, Fact: "cancelled by kaldiq cancel --task"}

// noteCancels comes before any verdict, since a result may be an order's doing.
func (l *loop) noteCancels() {
	for _, tasks := range l.files.NewCancels() {
		l.Drop(engine.Drop{Tasks: tasks, Verdict: cancelledAlone, Ends: true})
		l.cancelled = append(l.cancelled, tasks)
	}
}

// stopCancelled has runners end such tasks, or pass over them.
func (l *loop) stopCancelled() {
	for _, tasks := range l.cancelled {
		for _, launch := range l.Launches() {
			for task := range launch.Open().Shared(tasks).All() {
				id := launch.NextRun(task)
				l.files.AskToStop(id)
				if !launch.InSlot() && l.files.Revoke(id) { // a slot's task has no queue to wait in
					l.Revoked(id)
				}
			}
		}
	}
	l.cancelled = nil
}

// CancelTasks ends those of some tasks that have no verdict, waits for that, and returns them. The others run on.
func (s *Stored) CancelTasks(ctx context.Context, cluster *slurm.Client, tasks queue.TaskSet) ([]Target, error) {
	tasks, err := s.unfinished(tasks)
	if len(tasks) == 0 || err != nil {
		return nil, err
	}
	if err := s.work.CancelTasks(tasks); err != nil {
		return nil, err
	}
	r, err := s.borrow(ctx, cluster)
	if r != nil {
		r.judge(engine.Prompt)
		r.Mode = backend.Reaping // for the jobs that have nothing left to do
		err = r.finish(ctx, nil)
	}
	err = unlessDriven(err)
	limit := s.Job().OwnGrace() + endPatience
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for left := tasks; len(left) > 0 && err == nil; left, err = s.unfinished(left) {
		if !queue.Sleep(ctx, 200*time.Millisecond) {
			return nil, fmt.Errorf("the order to cancel %s stands, but has had no effect in %s", left, queue.Clock(limit))
		}
	}
	if err != nil {
		return nil, err
	}
	return []Target{{Kind: TaskTarget, ID: tasks.String()}}, nil
}

// unfinished returns those of some tasks to which the reports would give no verdict.
func (s *Stored) unfinished(tasks queue.TaskSet) (queue.TaskSet, error) {
	folder.Freshen(s.work.Journal())
	reader, err := journal.Open(s.work.Journal())
	if errors.Is(err, os.ErrNotExist) { // it ended before it had handed any task over
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer reader.Close()
	history, err := Preview(reader, func(journal.Record) {})
	return history.Open().Shared(tasks), err
}
