package mapping

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/configure"
	"kaldiq/queue/pick"
)

// pace is how a stream's items are handed to the call. With none, all the input is read before anything is submitted.
type pace struct {
	// gather is how long an item waits for others to share a submission with.
	gather time.Duration
	// window is the most tasks that may be waiting, running or unprinted. It is what holds a fast producer back.
	window int
}

func paceFor(setup *configure.Setup) pace {
	// A few milliseconds let a short input end, and so be one plain call.
	quick := pace{5 * time.Millisecond, max(1024, 16*runtime.NumCPU(), 4*setup.MaxRunning)}
	if setup.Backend == conf.Local || setup.Backend == conf.Step {
		return quick
	}
	// Slurm is kept supplied with a full array of packs, and with all the jobs that the user allows.
	pack := setup.PackSize()
	return pace{time.Second, max(4096, min(1000*pack, 200_000), 2*pack*max(setup.MaxRunning, 1))}
}

// feeder turns items into the call's tasks.
type feeder struct {
	*source
	pace
	parts   *shards
	folder  *workFolder
	order   *order
	numbers numbering
	// past is nil unless earlier results may stand, and which says which do.
	past  *pick.Past
	which queue.Pick
	// first is the item that was waited for before there was any folder.
	first  *item
	layout *layout
	// underWay has the tasks of calls that were left running, and joined counts those of them whose items have come.
	underWay queue.TaskSet
	joined   int
	// spared has the tasks whose earlier results stand.
	spared []sparedTask
	// notices has what is yet to be said, once, when an item comes whose earlier command has this origin.
	notices map[origin]string
	say     func(string)
}

type sparedTask struct {
	task   queue.Task
	status int
}

// feed sends the call its tasks, until the input or ctx ends.
func (f *feeder) feed(ctx context.Context, batches []call.Batch, more bool, to chan<- call.Batch) (err error) {
	defer close(to)
	for {
		for _, batch := range batches {
			select {
			case to <- batch:
			case <-ctx.Done():
				return nil
			}
		}
		if !more {
			return nil
		}
		if batches, more, err = f.next(ctx); err != nil {
			return err
		}
	}
}

// next gathers items, and returns their tasks by the options that they have. An error is the folder's, not the input's.
func (f *feeder) next(ctx context.Context) (batches []call.Batch, more bool, err error) {
	room := queue.MaxTasks + 1
	paced := f.pace != pace{}
	if paced {
		if room = f.order.awaitRoom(ctx, f.window); ctx.Err() != nil {
			return nil, false, nil
		}
	}
	byOptions := map[string]int{}
	var due <-chan time.Time
	for more = true; room > 0; room-- {
		var it *item
		if it, more = f.receive(ctx, due); it == nil {
			break
		} else if due == nil && paced {
			due = time.After(f.gather)
		}
		task, runs, err := f.enter(*it)
		if err == nil && it.Shards > 0 {
			err = f.parts.move(it.part(), f.folder, task)
		}
		if err != nil {
			return nil, false, err
		} else if !runs {
			continue
		}
		options := it.optionsOf(task)
		key := fmt.Sprintf("%q", options)
		if _, found := byOptions[key]; !found {
			byOptions[key], batches = len(batches), append(batches, call.Batch{Options: options})
		}
		batches[byOptions[key]].Tasks.Add(task)
	}
	if !more {
		f.order.endInput()
	}
	return batches, more, f.folder.flush()
}

// receive returns no item if none has come when it is due.
func (f *feeder) receive(ctx context.Context, due <-chan time.Time) (next *item, more bool) {
	if next, f.first = f.first, nil; next != nil {
		return next, true
	}
	select {
	case it, open := <-f.items:
		if open {
			return &it, true
		}
		f.ended = true
	case <-due:
		return nil, true
	case <-ctx.Done():
	}
	return nil, false
}

// enter gives an item its task, and its place in the output.
func (f *feeder) enter(it item) (task queue.Task, runs bool, err error) {
	if task = f.numbers.taskOf(it); task > queue.MaxTasks {
		return 0, false, fmt.Errorf("with the items of earlier runs, %s would have more than 1,000,000; use another --dir", f.folder.dir)
	}
	f.order.add(task)
	if f.numbers.isNew(task) {
		return task, true, f.folder.add(task, it)
	}
	if f.underWay.Has(task) {
		f.joined++
		return task, false, nil
	}
	o, stands := f.earlierOutcome(task)
	if !stands {
		return task, true, f.runAgain(task, it)
	}
	f.spared = append(f.spared, sparedTask{task, o.Status()})
	f.order.finished(o)
	return task, false, nil
}

// earlierOutcome is how a task ended that is not to run again. What another command made never stands.
func (f *feeder) earlierOutcome(task queue.Task) (o queue.Outcome, stands bool) {
	if f.numbers.isNew(task) || f.past == nil {
		return o, false
	}
	from := f.numbers.originOf(task)
	if from != otherCommand {
		o, stands = f.folder.standing(f.past, f.which, task)
	}
	if notice := f.notices[from]; notice != "" && (stands || from == otherCommand) {
		delete(f.notices, from)
		f.say(notice)
	}
	return o, stands
}

func (f *feeder) runAgain(task queue.Task, it item) error {
	// A part has the same name and command whatever is in it.
	if f.numbers.originOf(task) == thisCommand && it.Shards == 0 {
		return nil
	}
	return f.folder.replace(task, it)
}
