package call

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/configure"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
	"kaldiq/queue/ui"
)

// ClearRivals makes sure that no other call can write a job's logs. It cancels
// what a dead client has left running, and refuses if the client lives.
func ClearRivals(ctx context.Context, setup *configure.Setup, job *queue.Job, display *ui.Display) error {
	job.QueueDir = folder.QueueDir(job)
	return starter{setup}.clearRivals(ctx, job, describeCall(job, setup.Kind()), display, nil)
}

// rivalsOf yields the other calls that have not ended, and may share a log with a job.
func rivalsOf(job *queue.Job, id string) iter.Seq[*Stored] {
	return func(yield func(*Stored) bool) {
		if job.LogIsDevice() {
			return
		}
		ours := folder.PatternOf(job)
		for _, work := range folder.Neighbours(job) {
			if filepath.Base(work.Dir) == id+folder.WorkSuffix {
				continue
			}
			reader, err := journal.Open(work.Journal())
			if err != nil { // it has ended, or has yet to look for us
				continue
			}
			_ = reader.Close()
			if !ours.MayMeet(folder.PatternOf(reader.Call.Job(filepath.Dir(work.Dir)))) {
				continue
			}
			if rival, _ := OpenUnended(work.Journal()); rival != nil && (rival.Ours || work.Beside) && !yield(rival) {
				return
			}
		}
	}
}

// Of two calls that start together, each registers before it looks, so at least one sees the other.
// spare, if set, is asked about each dead one, and keeps it from being cancelled.
func (s starter) clearRivals(ctx context.Context, job *queue.Job, ours journal.Call, display *ui.Display, spare func(*Stored) bool) error {
	for rival := range rivalsOf(job, ours.ID) {
		task, theirs := folder.SharedLogs(job, rival.Job())
		if len(theirs) == 0 || slices.Contains(s.Beside, rival.Call.ID) {
			continue
		}
		client, lives := rival.driver(ctx)
		// If both have seen the other, the later one gives way.
		for tries := 0; lives && ours.Began < rival.Call.Began && tries < 10 && queue.Sleep(ctx, 50*time.Millisecond); tries++ {
			client, lives = rival.driver(ctx)
		}
		if lives {
			return drivenBy(client).inTheWayOf(job.LogOf(task))
		}
		if spare != nil && spare(rival) {
			continue
		}
		err := s.endRival(ctx, rival, theirs, display)
		switch other, driven := errors.AsType[drivenBy](err); {
		case driven: // another was quicker to take it over
			return other.inTheWayOf(job.LogOf(task))
		case errors.Is(err, errDetached):
			dir := text.Quote(text.NearPath(rival.queueDir()))
			return fmt.Errorf("a detached call is running and writes %s too; wait for it with kaldiq attach --dir %s, "+
				"take it over by typing it again with --detach true, or end it with kaldiq cancel --dir %[2]s", job.LogOf(task), dir)
		case err != nil:
			return fmt.Errorf("an earlier call has died, and its tasks may still write %s: %w; once they have ended, remove %s", job.LogOf(task), err, rival.work.Journal())
		}
	}
	return nil
}

func (client drivenBy) inTheWayOf(log string) error {
	return fmt.Errorf("another call (process %d on %s) is running and writes %s too; wait for it, end it with kaldiq cancel, or use another log", client.PID, client.Host, log)
}

// errDetached says that a rival's jobs were left running on purpose.
var errDetached = errors.New("its jobs are running")

// endRival makes sure that a call with no client does no more for some of its tasks.
func (s starter) endRival(ctx context.Context, rival *Stored, shared queue.TaskSet, display *ui.Display) error {
	if !rival.Ours {
		return rival.checkJobsHaveEnded(ctx, s.Slurm)
	}
	r, err := rival.borrow(ctx, s.Slurm)
	for began := time.Now(); slurm.Unreachable(err) && time.Since(began) < s.SubmitPatience && queue.Sleep(ctx, 2*time.Second); {
		r, err = rival.borrow(ctx, s.Slurm)
	}
	if r == nil {
		return err
	}
	r.recorder.keeps = func(o queue.Outcome) bool {
		return o.Began && shared.Has(o.Task) && (s.Pick == queue.PickAll || o.Cause == queue.Stopped)
	}
	running := r.Unended()
	switch inTheWay := len(running.Shared(shared)) > 0; {
	case inTheWay && r.journal.Detached && (s.Detach != queue.On || r.Job.Detach != queue.On):
		return r.finish(ctx, errDetached)
	case !inTheWay && (len(running) > 0 || r.outlivesClient()):
		r.Drop(engine.Drop{Tasks: shared, Verdict: queue.Verdict{Cause: queue.Stopped, Fact: "a later call took over its log"}})
		r.judge(engine.Prompt)
		if len(r.Open().Shared(shared)) == 0 {
			return r.finish(ctx, nil)
		}
	}
	cancelled, err := r.reap(ctx, engine.ClientDied)
	if len(cancelled) > 0 && err == nil {
		what := cancelled[0].String()
		if len(cancelled) > 1 {
			what += fmt.Sprintf(" and %d more", len(cancelled)-1)
		}
		display.Say("cancelled " + what + ", which a call that died had left to write the same logs")
	}
	return err
}

// checkJobsHaveEnded is for another user's call, which is not ours to cancel or settle.
func (s *Stored) checkJobsHaveEnded(ctx context.Context, cluster *slurm.Client) error {
	history, err := journal.Replay(s.work.Journal(), nil)
	for _, queued := range history.Queued {
		records, failed := cluster.Show(ctx, slurm.JobID{ID: queued.Job, Cluster: queued.Cluster}, slurm.Identity{Token: slurm.NewToken(s.Call.ID)})
		if slices.ContainsFunc(records, func(record slurm.Record) bool { return record.Status().Phase < queue.Over }) {
			failed = fmt.Errorf("job %s is another user's", queued.Job)
		}
		if failed != nil {
			return failed
		}
	}
	return err
}
