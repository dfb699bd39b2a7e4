package call

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
	"kaldiq/queue/ui"
)

// ClearRivals makes sure that no other call can write a job's logs. It cancels
// what a dead client has left running, and refuses if the client lives.
func (s *Setup) ClearRivals(ctx context.Context, job *queue.Job, display *ui.Display) error {
	job.QueueDir = folder.QueueDir(job)
	return s.clearRivals(ctx, job, describeCall(job, s.kind()), display, nil)
}

// rivalsOf yields the other calls that have not ended, and may share a log with a job.
func rivalsOf(job *queue.Job, id string) iter.Seq[*stored] {
	return func(yield func(*stored) bool) {
		if job.LogIsDevice() {
			return
		}
		reals := folder.Reals{}
		ours := realLog(job, reals)
		for _, work := range folder.Neighbours(job) {
			if filepath.Base(work.Dir) == id+folder.WorkSuffix {
				continue
			}
			// With no journal it has ended, or has yet to look for us.
			head, err := journal.Head(work.Journal())
			if err != nil || !ours.mayMeet(realLog(jobAt(filepath.Dir(work.Dir), &head), reals)) {
				continue
			}
			if rival, _ := openUnended(work.Journal()); rival != nil && (rival.ours || work.Beside) && !yield(rival) {
				return
			}
		}
	}
}

// Of two calls that start together, each registers before it looks, so at least one sees the other.
// spare, if set, is asked about each dead one, and keeps it from being cancelled.
func (s *Setup) clearRivals(ctx context.Context, job *queue.Job, ours journal.Call, display *ui.Display, spare func(*stored) bool) error {
	for rival := range rivalsOf(job, ours.ID) {
		task, theirs := sharedLogs(job, rival.job())
		if len(theirs) == 0 {
			continue
		}
		client, lives := rival.driver(ctx)
		// If both have seen the other, the later one gives way.
		for tries := 0; lives && ours.Began < rival.call.Began && tries < 10 && queue.Sleep(ctx, 50*time.Millisecond); tries++ {
			client, lives = rival.driver(ctx)
		}
		if lives {
			return errRunning(client, job.LogOf(task))
		}
		if spare != nil && spare(rival) {
			continue
		}
		if err := s.endRival(ctx, rival, theirs, display); errors.Is(err, errDetached) {
			dir := text.Quote(nearPath(rival.queueDir()))
			return fmt.Errorf("a detached call is running and writes %s too; wait for it with kaldiq attach --dir %s, "+
				"take it over by typing it again with --detach true, or end it with kaldiq cancel --dir %[2]s", job.LogOf(task), dir)
		} else if err != nil {
			return fmt.Errorf("an earlier call has died, and its tasks may still write %s: %w; once they have ended, remove %s", job.LogOf(task), err, rival.work.Journal())
		}
		if client, lives := rival.driver(ctx); lives { // another was quicker to take it over
			return errRunning(client, job.LogOf(task))
		}
	}
	return nil
}

func errRunning(client folder.Client, log string) error {
	return fmt.Errorf("another call (process %d on %s) is running and writes %s too; wait for it, end it with kaldiq cancel, or use another log", client.PID, client.Host, log)
}

// errDetached says that a rival's jobs were left running on purpose.
var errDetached = errors.New("its jobs are running")

// endRival makes sure that a call with no client does no more for some of its tasks.
func (s *Setup) endRival(ctx context.Context, rival *stored, shared queue.TaskSet, display *ui.Display) error {
	if !rival.ours {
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
	case inTheWay && r.detached && (s.Detach != queue.On || r.Job.Detach != queue.On):
		return errors.Join(errDetached, r.giveBack())
	case !inTheWay && len(running) > 0:
		r.Tell(engine.Dropped{Tasks: shared, Verdict: queue.Verdict{Cause: queue.Stopped, Fact: "a later call took over its log"}})
		r.judge(engine.Prompt)
		if len(r.Open().Shared(shared)) == 0 {
			return r.giveBack()
		}
	}
	cancelled, err := r.reap(ctx, clientDied)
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
func (s *stored) checkJobsHaveEnded(ctx context.Context, cluster *slurm.Client) (failure error) {
	reader, err := journal.Open(s.work.Journal())
	if err != nil {
		return err
	}
	defer reader.Close()
	err = reader.Scan(func(record journal.Record) {
		if queued := record.Queued; queued != nil && failure == nil {
			var records []slurm.Record
			records, failure = cluster.Show(ctx, slurm.JobID{ID: queued.Job, Cluster: queued.Cluster}, slurm.Identity{Token: slurm.NewToken(s.call.ID)})
			for _, record := range records {
				if record.Status().Phase < queue.Over {
					failure = fmt.Errorf("job %s is another user's", queued.Job)
				}
			}
		}
	})
	return errors.Join(err, failure)
}

// logPattern is a job's log as the kernel sees it: a real path up to the variable, and the rest, with a NUL for that.
type logPattern struct{ start, rest string }

func realLog(job *queue.Job, reals folder.Reals) logPattern {
	fixed := queue.FixedStart(job.Log, job.Var)
	start := reals.Of(job.Path(fixed))
	if fixed != job.Log {
		return logPattern{start, strings.ReplaceAll(job.Log[len(fixed):], job.Var, "\x00")}
	}
	if _, err := os.Readlink(start); err == nil {
		start = folder.Real(start)
	}
	return logPattern{start: start}
}

// mayMeet goes by the files' names alone. Calls side by side in one folder are common, and mostly differ before any number.
func (p logPattern) mayMeet(other logPattern) bool {
	name := func(p logPattern) string { // as a journal's first line has it
		_, name := filepath.Split(p.start)
		return string([]rune(name))
	}
	return strings.Contains(p.rest+other.rest, "/") || strings.HasPrefix(name(p), name(other)) || strings.HasPrefix(name(other), name(p))
}

// sameLogs reports whether each task has the same log in both jobs.
func sameLogs(a, b *queue.Job, reals folder.Reals) bool {
	first, second := realLog(a, reals), realLog(b, reals)
	return first.start == second.start && filepath.Clean(first.rest) == filepath.Clean(second.rest)
}

// sharedLogs finds the tasks of theirs whose logs are also ours, and the first such task of ours.
func sharedLogs(ours, theirs *queue.Job) (first queue.Task, shared queue.TaskSet) {
	reals, logs := folder.Reals{}, map[string]queue.Task{}
	our, their := realLog(ours, reals), realLog(theirs, reals)
	switch {
	case theirs.LogIsDevice() || !our.mayMeet(their):
		return 0, nil
	case our.rest != "" && our == their:
		shared = mayHave(ours).Shared(mayHave(theirs))
		return hull(shared).First, shared
	}
	for task := range theirs.Tasks.All() {
		logs[reals.Of(their.start+queue.Fill(their.rest, "\x00", task))] = task
	}
	for task := range ours.Tasks.All() {
		if other, found := logs[reals.Of(our.start+queue.Fill(our.rest, "\x00", task))]; found {
			if shared == nil {
				first = task
			}
			shared.Add(other)
		}
	}
	return first, shared
}

// mayHave is the tasks that a job has, or could come to have.
func mayHave(job *queue.Job) queue.TaskSet {
	if job.Growing {
		return queue.Range(1, queue.MaxTasks)
	}
	return job.Tasks
}
