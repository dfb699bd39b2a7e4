package call

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
	"kaldiq/queue/ui"
)

// This file carries on calls whose clients have gone.

// carryOn drives a call that we have taken over.
func (r *restored) carryOn(ctx context.Context, listener Listener, summary *ui.Summary) error {
	r.recorder.Listener, r.recorder.summary = listener, summary
	if r.work.Stopped() {
		r.Stop("its client died while it was being cancelled")
	}
	if r.paused != nil {
		listener.Display.Say(fmt.Sprintf("warning: nothing more will be submitted for %s: %v", text.NearPath(r.work.Journal()), r.paused))
	}
	if r.isSuperseded() {
		r.Stop("a later run has taken over its logs")
	}
	listener.Display.Say(fmt.Sprintf("taking over the call for %s, whose client (process %d on %s) has gone; %d of %d tasks have no verdict yet",
		r.Job.Log, r.dead.PID, r.dead.Host, r.Unfinished(), r.Progress().Total))
	defer r.work.Announce(r.Job)()
	r.journal.Used = true // or an interruption would discard its journal
	return r.drive(ctx)
}

// resume takes over the same call if it has died, and clears any other away. It returns the tasks that are left to consider.
func (s starter) resume(ctx context.Context, job *queue.Job, listener Listener, summary *ui.Summary) (left queue.TaskSet, err error) {
	var same *Stored
	err = s.clearRivals(ctx, job, describeCall(job, s.Kind()), listener.Display, func(rival *Stored) bool {
		if same == nil && s.isSame(job, rival) {
			same = rival
		}
		return same == rival
	})
	if same == nil || err != nil {
		return job.Tasks, err
	}
	same.guarded = true // what it runs is what was just typed
	left = job.Tasks.Where(func(task queue.Task) bool { return !same.Call.Tasks.Has(task) })
	r, err := same.takeOver(ctx, false, s.Slurm, func(a *journal.Attempt) {
		if o := a.Outcome(job.Request); s.Pick == queue.PickFailed && !o.OK {
			left.Add(o.Task)
		} else {
			listener.count(summary, o)
		}
	})
	switch client, driven := errors.AsType[drivenBy](err); {
	case driven:
		return nil, client.inTheWayOf(job.Log)
	case errors.Is(err, errEnded):
		return s.resume(ctx, job, listener, summary)
	case err != nil:
		return nil, err
	}
	// What only the client heeds is as it was typed this time.
	p := &r.Job.Policy
	p.Retries, p.MaxMemory, p.MaxTime, p.MaxRunning, p.Poll, p.Detach, p.FailFast = s.Retries, s.MaxMemory, s.MaxTime, s.MaxRunning, s.Poll, s.Detach, s.FailFast
	r.settings.Progress, r.settings.Follow, r.plans[0] = s.Progress, s.Follow, s.Plan
	r.settings.SubmitOnly = s.SubmitOnly
	return left, r.carryOn(ctx, listener, summary)
}

// isSame reports whether a call was made in the same folder, with the same logs, tasks, command and request.
func (s starter) isSame(job *queue.Job, other *Stored) bool {
	if !other.isWhole() || other.work.Stopped() || job.Growing || other.Call.Backend != s.Kind() {
		return false
	}
	theirs := other.Job()
	return sameFile(job.Dir, theirs.Dir) && folder.SameLogs(job, theirs) && job.Whole == theirs.Whole && !theirs.Growing &&
		job.Var == theirs.Var && sameCommand(job.Command, theirs.Command) && job.Files == theirs.Files && job.Request == theirs.Request &&
		slices.Equal(job.Wrapper, theirs.Wrapper) && (job.Pipefail == queue.On) == (theirs.Pipefail == queue.On) && job.Continue == theirs.Continue &&
		sameFlags(s.Plan.WithoutSecrets(s.Slurm.Env).Flags, other.Setup.Plan.Load().Flags)
}

// sameFlags overlooks an --ntasks-per-node=1, which the built-in rules of earlier releases have.
func sameFlags(a, b slurm.Flags) bool {
	const perNode = "ntasks-per-node"
	return a.Count(perNode) == b.Count(perNode) && slices.Equal(a.Without(perNode).Words(), b.Without(perNode).Words())
}

// sameCommand overlooks the random name that ESPnet gives the file at which a training's nodes meet.
func sameCommand(a, b string) bool {
	random := regexp.MustCompile(`\.dist_init_[0-9a-f-]{36}`)
	return random.ReplaceAllString(a, "") == random.ReplaceAllString(b, "")
}

// Attached is how a call that was attached to ended.
type Attached struct {
	Summary ui.Summary
	Style   conf.ExitStyle
	Err     error
}

// AttachAll waits for each of the user's calls among these journals that has not ended, and takes over those that have no client.
func AttachAll(ctx context.Context, cluster *slurm.Client, paths []string, display *ui.Display) []Attached {
	var calls []*Stored
	for _, path := range paths {
		if s := OpenOwn(path, display.Say); s != nil {
			calls = append(calls, s)
		}
	}
	slices.SortFunc(calls, func(a, b *Stored) int { return a.Call.Began.Time().Compare(b.Call.Began.Time()) })
	results := make([]Attached, len(calls))
	queue.InParallel(len(calls), len(calls), func(i int) {
		s, own := calls[i], display
		if len(calls) > 1 { // their progress lines would overwrite each other
			own = &ui.Display{Print: display.Say, Background: true}
		}
		results[i] = Attached{Summary: ui.Summary{Job: s.Job()}, Style: s.Setup.Settings.Load().ExitStatus}
		results[i].Err = s.attach(ctx, cluster, Listener{Display: own}, &results[i].Summary)
	})
	return results
}

func (s *Stored) attach(ctx context.Context, cluster *slurm.Client, listener Listener, summary *ui.Summary) error {
	count := func(a *journal.Attempt) { summary.Add(a.Outcome(summary.Job.Request)) }
	for told := false; ctx.Err() == nil; queue.Sleep(ctx, 200*time.Millisecond) {
		r, err := s.takeOver(ctx, false, cluster, count)
		switch client, driven := errors.AsType[drivenBy](err); {
		case err == nil:
			summary.Total = r.Progress().Total
			return r.carryOn(ctx, listener, summary)
		case errors.Is(err, errEnded):
			return s.readVerdicts(summary, count)
		case !driven:
			return err
		case !told && ctx.Err() == nil:
			told = true
			listener.Display.Say(fmt.Sprintf("waiting for the call for %s, which process %d on %s is driving", summary.Job.Log, client.PID, client.Host))
		}
	}
	return nil
}

// readVerdicts counts the tasks of a call that another client has ended.
func (s *Stored) readVerdicts(summary *ui.Summary, count func(*journal.Attempt)) error {
	history, err := journal.Replay(s.work.Journal(), count)
	if err != nil {
		return fmt.Errorf("the call for %s ended with no verdict, and its client has said why: %w", summary.Job.Log, err)
	}
	summary.Total = history.Tasks().Len()
	return nil
}
