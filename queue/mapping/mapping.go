// Package mapping is kaldiq map: it makes a call's tasks from a stream of
// items, and passes on their output in order.
//
//	input ─► source ─► feeder ─► call
//	                     │         │ endings
//	                     └─► order ◄┘ ─► printer ─► output
package mapping

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/configure"
	"kaldiq/queue/folder"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/pick"
	"kaldiq/queue/text"
	"kaldiq/queue/ui"
)

// ErrClosed is why a map ends when nobody reads its output any more.
var ErrClosed = errors.New("the output was closed")

// Map is one run.
type Map struct {
	Options
	// Tasks and reducer say how the two stages run.
	Tasks, reducer configure.Setup
	// reducerOptions made reducer.
	reducerOptions kaldi.Options
	Input          *os.File
	Output         io.Writer
	// Reader, if set, ends when nobody is left to read Output.
	Reader  context.Context
	Display *ui.Display
}

// SetReducer says how the --reduce job runs.
func (m *Map) SetReducer(options kaldi.Options) (err error) {
	m.reducer, err = configure.New(options, configure.NoAlias)
	if err == nil && m.reducer.SubmitOnly {
		return errors.New("--wait is for the whole map")
	}
	m.reducerOptions = options
	m.reducer.Detach = queue.Off // the next run writes its input anew
	return err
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

// run is a Map under way.
type run struct {
	*Map
	folder *workFolder
	cancel context.CancelCauseFunc
}

// Run runs the map.
func (m *Map) Run(ctx context.Context) (result Result, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &run{m, newFolder(m.Dir), cancel}
	result.Stages, err = r.all(ctx)
	cause := context.Cause(ctx)
	closed := errors.Is(cause, ErrClosed)
	if failure, failed := errors.AsType[outputFailure](cause); failed {
		err = errors.Join(err, failure.error)
	}
	keep := errors.Is(err, call.ErrLeftRunning) || errors.Is(err, folder.ErrReplaced)
	for _, stage := range result.Stages {
		cutShort := !closed && (err != nil || cause != nil || stage.Stopped > 0)
		keep = keep || stage.Failed > 0 || cutShort && stage.Succeeded > 0
	}
	if keep {
		result.Kept = r.folder.dir
	} else if r.folder.temporary {
		if failed := os.RemoveAll(r.folder.dir); failed != nil {
			m.Display.Say("warning: cannot remove the work folder: " + failed.Error())
		}
	}
	if closed && err == nil {
		err = ErrClosed
	}
	return result, err
}

func (r *run) all(ctx context.Context) ([]ui.Summary, error) {
	parts := &shards{dir: r.scratch(r.folder)}
	if r.Shards > 0 {
		defer func() { _ = os.RemoveAll(parts.dir) }() // with any part that has not been moved to its place
	}
	f := &feeder{source: r.startSource(ctx, parts), parts: parts, folder: r.folder, order: newOrder(), say: r.Display.Say}
	// Nothing is made before the first item, or a "find ." that feeds us would list our files.
	if f.first, _ = f.receive(ctx, nil); f.first == nil {
		if f.ended && f.err == nil {
			return nil, r.doNothing()
		}
		return nil, f.failure()
	}
	f.layout = f.first.layout
	if err := r.prepare(ctx, f); err != nil || ctx.Err() != nil {
		return nil, err
	}
	if r.DryRun {
		r.passOn(ctx, func() error { return r.printCommands(ctx, f) })()
		return nil, nil
	}
	return r.runStages(ctx, f)
}

// doNothing is a map with no input. A script may go on to look in its --dir.
func (r *run) doNothing() error {
	if err := r.RefuseParallelSyntax(); err != nil || r.folder.temporary || r.DryRun {
		return err
	}
	return makeFolders(r.folder.dir)
}

// prepare reads what earlier runs left in the folder, and gets it ready for this one.
func (r *run) prepare(ctx context.Context, f *feeder) error {
	err := r.claimFolder(ctx, f)
	if err != nil || r.DryRun || ctx.Err() != nil {
		return err
	}
	if r.Reduce != "" {
		_ = os.Remove(r.folder.data() + "/reduce.out") // if there is one, it is of other input
	}
	_ = os.Remove(r.folder.postponedFile()) // this run takes the place of one that left its --reduce for later
	if err := r.folder.open(int(f.numbers.stored)); err != nil {
		return err
	}
	return r.folder.writeAbout(f.layout)
}

// claimFolder makes this the only map in its folder, and tells the feeder what it is to resume.
func (r *run) claimFolder(ctx context.Context, f *feeder) error {
	if r.folder.temporary {
		return nil
	}
	// Any other map in this folder, whatever its size, would lose its files.
	everything, err := r.Tasks.NewJob(r.folder.job(&r.Options, queue.Range(1, queue.MaxTasks)))
	if err != nil {
		return err
	}
	f.which = r.Tasks.Pick
	if (r.Tasks.Detach == queue.On || f.which != queue.PickAll) && !r.DryRun {
		if detached := detachedCalls(ctx, everything); len(detached) > 0 {
			if err := r.meetDetached(ctx, f, detached); err != nil || ctx.Err() != nil {
				return err
			}
			if f.which == queue.PickAll {
				f.which = queue.PickIncomplete
			}
		}
	}
	if !r.DryRun {
		err = call.ClearRivals(ctx, &r.Tasks, everything, r.Display)
	}
	switch {
	case err != nil || !r.folder.isUsed():
		return err
	case f.which == queue.PickAll:
		r.startAfresh(f)
		return nil
	}
	if f.numbers, err = r.readEarlierItems(f); err != nil {
		return fmt.Errorf("%w; its results do not apply, so drop --pick to run everything, or use another --dir", err)
	}
	f.past = pick.Of(everything)
	f.past.WithTimes = r.JSON
	f.notices = map[origin]string{
		otherCommand: "some items last ran in " + r.folder.dir + " with another command, and so run again",
		pastedIn:     "warning: some results in " + r.folder.dir + " are from a release that neither quoted nor trimmed their items; without --pick they run again",
	}
	return nil
}

// meetDetached deals with the calls that were left running. Unless our tasks can be left running too, it waits for them.
func (r *run) meetDetached(ctx context.Context, f *feeder, journals []string) error {
	numbers, err := r.readEarlierItems(f)
	if err == nil && r.Tasks.CanLeave() {
		if f.underWay, err = r.joinDetached(ctx, journals); err != nil {
			return err
		}
		err = numbers.refuseOtherCommandIn(r.folder, f.underWay)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w; that run is detached, and kaldiq cancel --dir %s ends it", err, text.Quote(r.folder.dir))
	case r.Tasks.CanLeave():
		return nil
	}
	return r.takeOver(ctx, journals)
}

// startAfresh is for a run that believes no earlier result. It leaves those of other items alone.
func (r *run) startAfresh(f *feeder) {
	f.numbers = readNumbering(r.folder, f.layout)
	// The first shards in a folder replace nothing, and have nothing to resume.
	if !r.DryRun && (r.Shards == 0 || queue.Exists(r.folder.data()+"/in")) {
		r.Display.Say(r.folder.dir + " has earlier results, and those of items that come again are replaced; to resume instead, add --pick failed")
	}
}

// readEarlierItems refuses a folder that this command cannot resume.
func (r *run) readEarlierItems(f *feeder) (numbering, error) {
	if r.Shards > 0 {
		if err := f.parts.checkSame(r.folder); err != nil {
			return numbering{}, err
		}
	}
	numbers := readNumbering(r.folder, f.layout)
	return numbers, numbers.refuseOtherCommand(r.folder)
}

// printCommands shows what would run, each as a shell would read it.
func (r *run) printCommands(ctx context.Context, f *feeder) error {
	for it, _ := f.receive(ctx, nil); it != nil; it, _ = f.receive(ctx, nil) {
		task := f.numbers.taskOf(*it)
		if _, stands := f.earlierOutcome(task); stands {
			continue
		}
		if _, err := fmt.Fprintln(r.Output, it.command(task)); err != nil {
			return fmt.Errorf("cannot write the output: %w", err)
		}
	}
	return f.failure()
}
