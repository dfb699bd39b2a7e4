package mapping

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/pick"
	"kaldiq/queue/ui"
)

// This file is a map that submits its tasks and passes on their output later: for --wait false, or
// because some of its items are under way in calls that were left running.

// joinDetached has the map's own call run beside those calls. It returns the tasks that are still theirs.
func (r *run) joinDetached(ctx context.Context, journals []string) (underWay queue.TaskSet, err error) {
	for _, path := range journals {
		s, _ := call.OpenUnended(path)
		if s == nil || !s.Ours {
			continue
		}
		if err := s.Verify(ctx, r.Tasks.Slurm); err != nil {
			return nil, fmt.Errorf("cannot ask about the runs that are under way: %w", err)
		}
		history, err := journal.Replay(path, nil)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		r.Tasks.Beside = append(r.Tasks.Beside, s.Call.ID)
		underWay.AddAll(history.Open())
		if staged := history.States()[queue.Staged].Len(); staged > 0 && r.Tasks.SubmitOnly {
			r.Display.Say(fmt.Sprintf("%d earlier tasks are yet to be submitted or retried, and wait for: %s", staged, call.AttachCommand(r.folder.dir)))
		}
	}
	return underWay, nil
}

// submit reads all of the input, and hands Slurm the items that are to run.
func (r *run) submit(ctx context.Context, f *feeder) (ui.Summary, error) {
	r.Tasks.Leave()
	return f.complete(r.feedCall(ctx, f))
}

// leave is all that --wait false does.
func (r *run) leave(ctx context.Context, f *feeder) ([]ui.Summary, error) {
	summary, err := r.submit(ctx, f)
	if err != nil || ctx.Err() != nil {
		return []ui.Summary{summary}, err
	}
	if r.Reduce != "" {
		if err = r.postponeReduce(f); err == nil {
			r.Display.Say("--reduce waits for: " + call.AttachCommand(r.folder.dir))
		}
	} else if summary.Unfinished() == 0 {
		r.Display.Say("every item has its result; without --wait false, this prints their output")
	}
	return []ui.Summary{summary}, err
}

// runBeside submits the new items at once, and then waits for them together with those under way.
func (r *run) runBeside(ctx context.Context, f *feeder, to io.Writer) (ui.Summary, error) {
	summary, err := r.submit(ctx, f)
	if summary.Job == nil || ctx.Err() != nil || err != nil && f.failure() == nil {
		return summary, err
	}
	if failed := r.takeOver(ctx, pick.Journals(summary.Job)); failed != nil {
		return ui.Summary{Job: summary.Job}, errors.Join(err, failed)
	}
	return r.collect(ctx, summary.Job, f.order.tasks, f.layout, to), err
}

// collect passes on the output of tasks whose calls have ended.
func (r *run) collect(ctx context.Context, job *queue.Job, tasks []queue.Task, l *layout, to io.Writer) ui.Summary {
	summary := ui.Summary{Total: len(tasks), Job: job, Describe: ListenerOf(job, r.Display).Describe}
	past, ended := pick.Of(job), newOrder()
	past.WithTimes, past.WithFailures = r.JSON, true
	for _, task := range tasks {
		last, stands := r.folder.standing(past, queue.PickIncomplete, task)
		o, failed := past.Failure(task)
		switch {
		case failed:
			last = o
		case stands:
			o = pick.Outcome(task, last.Status())
		default:
			o.Task, o.Verdict = task, queue.Verdict{Cause: queue.Stopped, Fact: "it has no result"}
			last = o
		}
		summary.Add(o)
		ended.add(task)
		ended.finished(last)
	}
	ended.end()
	r.passOn(ctx, func() error { return r.newPrinter(&r.Tasks, l, to).printAll(ctx, ended) })()
	return summary
}

// postponed is a --reduce that is yet to run.
type postponed struct {
	// Dir is where it was typed, and Tasks has the order of its input.
	Dir       string        `json:"dir"`
	Tasks     []queue.Task  `json:"tasks"`
	Command   string        `json:"command"`
	Options   kaldi.Options `json:"options"`
	Names     []string      `json:"names"`
	Tag       bool          `json:"tag"`
	JSON      bool          `json:"json"`
	KeepGoing bool          `json:"keep_going"`
}

func (f *workFolder) postponedFile() string { return f.data() + "/reduce.postponed" }

func (r *run) postponeReduce(f *feeder) error {
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	content, err := json.Marshal(postponed{dir, f.order.tasks, r.Reduce, r.reducerOptions, f.layout.names, r.Tag, r.JSON, r.KeepGoing})
	if err != nil {
		return err
	}
	return os.WriteFile(r.folder.postponedFile(), content, 0o600) // its options may hold a secret
}

// ReducePostponed runs the --reduce that --wait false has left in a folder, if any. The folder's calls must have ended.
func ReducePostponed(ctx context.Context, dir string, output io.Writer, display *ui.Display) (stages []ui.Summary, err error) {
	whole, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f := newFolder(whole)
	var p postponed
	content, unread := folder.ReadGuarded(f.postponedFile())
	taken := f.postponedFile() + ".taken" // by only one attach
	if unread != nil || json.Unmarshal(content, &p) != nil || os.Rename(f.postponedFile(), taken) != nil {
		return nil, nil
	}
	defer func() {
		if err == nil && len(stages) > 0 && stages[0].OK() && ctx.Err() == nil {
			err = os.Remove(taken)
		} else {
			err = errors.Join(err, os.Rename(taken, f.postponedFile()))
		}
	}()
	here, err := os.Getwd()
	if err = errors.Join(err, os.Chdir(p.Dir)); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.Chdir(here)) }()
	m := &Map{Options: Options{Reduce: p.Command, Tag: p.Tag, JSON: p.JSON, KeepGoing: p.KeepGoing}, Output: output, Display: display}
	if err := m.SetReducer(p.Options); err != nil {
		return nil, err
	}
	job, err := m.Tasks.NewJob(f.job(&m.Options, nil))
	if err != nil {
		return nil, err
	}
	job.QueueDir = folder.QueueDir(job)
	reducing, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &run{m, f, cancel}
	stages, err = r.withReduce(reducing, func(to io.Writer) (ui.Summary, error) {
		return r.collect(reducing, job, p.Tasks, &layout{Options: &m.Options, names: p.Names}, to), nil
	})
	if failure, failed := errors.AsType[outputFailure](context.Cause(reducing)); failed {
		err = errors.Join(err, failure.error)
	}
	if len(stages) < 2 {
		return nil, cmp.Or(err, fmt.Errorf("the --reduce of %s has not run, since not all of its tasks have succeeded; attach again after kaldiq rerun", dir))
	}
	return stages[1:], err
}
