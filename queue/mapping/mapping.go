// Package mapping is kaldiq map: it builds a Job from a stream of items, and
// passes on the tasks' output in order.
package mapping

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"sync"
	"syscall"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/text"
	"kaldiq/queue/ui"
)

// Options are map's own.
type Options struct {
	Command         []string
	Nul             bool
	ColumnSeparator string
	Shards          int
	KeepGoing       bool
	Reduce          string
	Dir             string
}

// ErrClosed is why a map ends when nobody reads its output any more.
var ErrClosed = errors.New("the output was closed")

// Map is one run.
type Map struct {
	Options
	// Tasks and Reducer say how the two stages run.
	Tasks, Reducer call.Setup
	Input          io.Reader
	Output         io.Writer
	// ReaderGone is closed if nobody is left to read Output.
	ReaderGone <-chan struct{}
	Display    *ui.Display
}

// Result is how a map ended.
type Result struct {
	// Stages has a summary of the tasks and then, if it ran, of --reduce.
	Stages []ui.Summary
	// Kept is the folder of a run that went wrong.
	Kept string
}

// outputFailure ends a map whose output cannot be passed on.
type outputFailure struct{ error }

// Run runs the map.
func (m *Map) Run(ctx context.Context) (result Result, err error) {
	f := newFolder(m.Dir)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	fail := func(err error) {
		if errors.Is(err, syscall.EPIPE) {
			cancel(ErrClosed)
		} else if err != nil {
			cancel(outputFailure{err})
		}
	}
	job, err := m.prepare(ctx, f)
	if job != nil && err == nil {
		result.Stages, err = m.runStages(ctx, fail, f, job)
	}
	cause := context.Cause(ctx)
	closed := errors.Is(cause, ErrClosed)
	if failure, failed := errors.AsType[outputFailure](cause); failed {
		err = errors.Join(err, failure.error)
	}
	keep := errors.Is(err, call.ErrLeftRunning)
	for _, stage := range result.Stages {
		cutShort := !closed && (err != nil || cause != nil || stage.Stopped > 0)
		keep = keep || stage.Failed > 0 || cutShort && stage.Succeeded > 0
	}
	if keep {
		result.Kept = f.dir
	} else if f.temporary {
		if failed := os.RemoveAll(f.dir); failed != nil {
			m.Display.Say("warning: cannot remove the work folder: " + failed.Error())
		}
	}
	if closed && err == nil {
		err = ErrClosed
	}
	return result, err
}

// prepare reads the input. It returns no job if there is nothing to do.
func (m *Map) prepare(ctx context.Context, f folder) (*queue.Job, error) {
	input := &staged{dir: f.data() + "." + randomName()}
	defer func() { _ = os.RemoveAll(input.dir) }() // unless it has been moved to its place
	var readErr error
	wait := inBackground(ctx, func() { readErr = input.read(m.Input, m.Options) })
	if wait(); ctx.Err() != nil {
		return nil, nil
	}
	if readErr != nil || input.tasks == 0 {
		return nil, readErr
	}
	job, err := m.Tasks.NewJob(f.job(m.Options, input.tasks))
	if err != nil {
		return nil, err
	}
	if !f.temporary {
		// Any other map in this folder, whatever its size, would lose its files.
		everything := *job
		everything.Tasks = queue.Range(1, queue.MaxTasks)
		if err := m.Tasks.ClearRivals(ctx, &everything, m.Display); err != nil {
			return nil, err
		}
	}
	return job, f.adopt(input, job, m.Tasks.Pick != queue.PickAll)
}

func (m *Map) runStages(ctx context.Context, fail func(error), f folder, job *queue.Job) ([]ui.Summary, error) {
	if m.Reduce == "" {
		summary, err := m.runTasks(ctx, fail, f, job, m.Output)
		return []ui.Summary{summary}, err
	}
	gathered, err := os.Create(f.data() + "/reduce.in")
	if err != nil {
		return nil, err
	}
	summary, err := m.runTasks(ctx, fail, f, job, gathered)
	stages := []ui.Summary{summary}
	if err = errors.Join(err, gathered.Close()); err != nil || summary.Stopped > 0 || ctx.Err() != nil || !summary.OK() && !m.KeepGoing {
		return stages, err
	}
	m.Reducer.Inherit(&m.Tasks)
	reduce, err := m.Reducer.NewJob(queue.Job{
		Tasks: queue.Range(1, 1), Log: f.dir + "/log/reduce.log", Command: m.Reduce, Files: queue.Files{Stdin: gathered.Name(), Stdout: f.data() + "/reduce.out"},
	})
	if err != nil {
		return stages, err
	}
	summary, err = m.runStage(ctx, fail, &m.Reducer, reduce, call.Listener{Describe: func(queue.Task) string { return "the --reduce command" }})
	if err == nil && summary.OK() {
		wait := inBackground(ctx, func() { fail(copyOutput(ctx, m.Output, reduce.Stdout)) })
		wait()
	}
	return append(stages, summary), err
}

func (m *Map) runTasks(ctx context.Context, fail func(error), f folder, job *queue.Job, to io.Writer) (ui.Summary, error) {
	order := newOrdered(m.KeepGoing)
	wait := inBackground(ctx, func() {
		fail(order.each(job.Tasks, func(task queue.Task) error { return copyOutput(ctx, to, f.output(task)) }))
	})
	summary, err := m.runStage(ctx, fail, &m.Tasks, job, call.Listener{Finished: order.finished, Describe: func(task queue.Task) string {
		item, _ := (&queue.Table{Dir: f.data() + "/items"}).Entry(task)
		if m.Shards > 0 {
			return item
		}
		return "item " + strconv.Quote(text.Shorten(item, 200))
	}})
	order.end()
	wait()
	return summary, err
}

// runStage runs a job, and gives up if the reader goes away while tasks are left.
// After the last, it may have gone because it has all that it was to get.
func (m *Map) runStage(ctx context.Context, fail func(error), setup *call.Setup, job *queue.Job, listener call.Listener) (ui.Summary, error) {
	left, finished, over := job.Tasks.Len(), listener.Finished, make(chan struct{})
	stopWatching := sync.OnceFunc(func() { close(over) })
	defer stopWatching()
	listener.Display, listener.Finished = m.Display, func(outcome queue.Outcome) {
		if left--; left == 0 {
			stopWatching()
		}
		if finished != nil {
			finished(outcome)
		}
	}
	go func() {
		select {
		case <-over:
		case <-m.ReaderGone:
			if !isClosed(over) {
				fail(syscall.EPIPE)
			}
		}
	}()
	return setup.Run(ctx, job, listener)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// inBackground starts work that may get stuck on a pipe. wait returns when it is done, or ctx has ended.
func inBackground(ctx context.Context, work func()) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return func() {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}
