package mapping

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/pick"
	"kaldiq/queue/text"
	"kaldiq/queue/ui"
)

func (r *run) runStages(ctx context.Context, f *feeder) ([]ui.Summary, error) {
	runTasks := r.runTasks
	if len(f.underWay) > 0 {
		runTasks = r.runBeside
	}
	switch {
	case r.Tasks.SubmitOnly:
		return r.leave(ctx, f)
	case r.Reduce != "":
		return r.withReduce(ctx, func(to io.Writer) (ui.Summary, error) { return runTasks(ctx, f, to) })
	}
	summary, err := runTasks(ctx, f, r.Output)
	return []ui.Summary{summary}, err
}

// withReduce gathers the tasks' output, and then reduces it.
func (r *run) withReduce(ctx context.Context, runTasks func(to io.Writer) (ui.Summary, error)) ([]ui.Summary, error) {
	gathered, err := os.Create(r.folder.data() + "/reduce.in")
	if err != nil {
		return nil, err
	}
	summary, err := runTasks(gathered)
	stages := []ui.Summary{summary}
	if err = errors.Join(err, gathered.Close()); err != nil || summary.Stopped > 0 || ctx.Err() != nil || !summary.OK() && !r.KeepGoing {
		return stages, err
	}
	summary, err = r.reduce(ctx, gathered.Name())
	return append(stages, summary), err
}

func (r *run) runTasks(ctx context.Context, f *feeder, to io.Writer) (ui.Summary, error) {
	if f.isStream { // its pace depends on where it runs
		if err := r.Tasks.Probe(ctx); err != nil {
			return ui.Summary{}, err
		}
		f.pace = paceFor(&r.Tasks)
	}
	out := r.newPrinter(&r.Tasks, f.layout, to)
	awaitPrinter := r.passOn(ctx, func() error { return out.printAll(ctx, f.order) })
	defer awaitPrinter()
	defer f.order.end()
	defer r.watchReader(func() bool {
		_, working := f.order.status()
		return working
	})()

	return f.complete(r.feedCall(ctx, f))
}

// complete adds to a call's summary the tasks that it did not have to run, and to its error the input's.
func (f *feeder) complete(summary ui.Summary, err error) (ui.Summary, error) {
	if summary.Job == nil {
		return summary, err
	}
	summary.Total += len(f.spared) + f.joined
	for _, spared := range f.spared {
		summary.Add(pick.Outcome(spared.task, spared.status))
	}
	return summary, errors.Join(err, f.failure())
}

// feedCall runs one call, which grows unless all its tasks are known at once, and alike.
func (r *run) feedCall(ctx context.Context, f *feeder) (ui.Summary, error) {
	batches, more, err := f.next(ctx)
	if err != nil || ctx.Err() != nil {
		return ui.Summary{}, err
	}
	described := r.folder.job(&r.Options, nil)
	if len(batches) > 0 && batches[0].Options == nil {
		described.Tasks, batches = batches[0].Tasks, batches[1:]
	}
	described.Whole, described.Growing = queue.Span{First: 1, Last: f.numbers.last}, more || len(batches) > 0
	job, err := r.Tasks.NewJob(described)
	if err != nil {
		return ui.Summary{}, err
	}
	listener := ListenerOf(job, r.Display)
	listener.Finished = f.order.finished
	r.Tasks.Pick = queue.PickAll // the feeder has picked
	if !job.Growing {
		return call.Run(ctx, &r.Tasks, job, listener)
	}
	feeding, stopFeeding := context.WithCancel(ctx)
	later, fed := make(chan call.Batch), make(chan error, 1)
	go func() { fed <- f.feed(feeding, batches, more, later) }()
	listener.More = later
	summary, err := call.Run(ctx, &r.Tasks, job, listener)
	stopFeeding()
	return summary, errors.Join(err, <-fed)
}

// ListenerOf names a job's tasks by their items, if it is a map's.
func ListenerOf(job *queue.Job, display *ui.Display) call.Listener {
	if job.CommandTable == "" {
		return call.Listener{Display: display}
	}
	f := newFolder(filepath.Dir(filepath.Dir(job.CommandTable)))
	return call.Listener{Display: display, Describe: func(task queue.Task) string {
		if job.Stdin != "" { // a shard
			return f.label(task)
		}
		return "item " + strconv.Quote(text.Shorten(f.label(task), 200))
	}}
}

func (r *run) reduce(ctx context.Context, input string) (ui.Summary, error) {
	r.reducer.Inherit(&r.Tasks)
	job, err := r.reducer.NewJob(queue.Job{
		Tasks: queue.Range(1, 1), Log: r.folder.dir + "/log/reduce.log", Command: r.Reduce,
		Files: queue.Files{Stdin: input, Stdout: r.folder.data() + "/reduce.out"},
	})
	if err != nil {
		return ui.Summary{}, err
	}
	var finished atomic.Bool
	defer r.watchReader(func() bool { return !finished.Load() })()
	summary, err := call.Run(ctx, &r.reducer, job, call.Listener{
		Display:  r.Display,
		Describe: func(queue.Task) string { return "the --reduce command" },
		Finished: func(queue.Outcome) { finished.Store(true) },
	})
	if err == nil && summary.OK() {
		r.passOn(ctx, func() error { return r.newPrinter(&r.reducer, nil, r.Output).printFile(ctx, job.Stdout) })()
	}
	return summary, err
}

// watchReader gives up if the reader goes away while there is work left.
// After that, it may have gone because it has all that it was to get.
func (r *run) watchReader(working func() bool) (stop func() bool) {
	return context.AfterFunc(cmp.Or(r.Reader, context.Background()), func() {
		if working() {
			r.cancel(ErrClosed)
		}
	})
}

// passOn starts writing output, which may get stuck on a pipe, and ends the map if that
// fails. wait returns when it is done, or ctx has ended.
func (r *run) passOn(ctx context.Context, write func() error) (wait func()) {
	writing, done := context.WithCancel(ctx)
	go func() {
		defer done()
		if err := write(); errors.Is(err, syscall.EPIPE) {
			r.cancel(ErrClosed)
		} else if err != nil {
			r.cancel(outputFailure{err})
		}
	}()
	return func() { <-writing.Done() }
}
