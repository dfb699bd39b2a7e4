package slot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/backend/array"
	"kaldiq/queue/engine"
	"kaldiq/queue/journal"
)

// Options is what a Backend is made from.
type Options struct {
	Pool    Pool
	Orphans Orphans
	Files   Files
	// Overflow, if set, gets the tasks that no slot can serve promptly.
	Overflow *array.Backend
	// Patience is --submit-patience.
	Patience time.Duration
}

// Backend implements backend.Backend.
type Backend struct {
	Options
	// free slots may take another task.
	free []Slot
	// running has the launches that are in a slot or being awaited, by number.
	running map[int]*task
	supply  Supply
	// awaySince is when the controller was first found away.
	awaySince time.Time
	setbacks  int
	failure   error
	spill

	ctx    context.Context
	cancel context.CancelFunc
}

// task is one launch. One that is only awaited has no slot.
type task struct {
	unit    *engine.Unit
	slot    Slot
	started time.Time
	stop    context.CancelFunc
	// looked says that a passive call has found it still running.
	looked bool
}

// New returns a backend.
func New(options Options) *Backend {
	b := &Backend{Options: options, running: map[int]*task{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// Advance implements backend.Backend.
func (b *Backend) Advance(c *backend.Call) (next time.Time, err error) {
	b.adoptOrphans(c)
	if c.Stopping() {
		b.cancel()
	}
	if !c.Passive() {
		next = b.fill(c)
		next = queue.Earliest(next, b.abandonSlowStarts(c))
	}
	if b.Overflow != nil {
		b.Overflow.Closed, b.Overflow.Elsewhere = !b.spills(c), len(b.running)
		due, err := b.Overflow.Advance(c)
		b.explainSpill(c)
		return queue.Earliest(next, due, b.spillDue()), cmp.Or(b.failure, err)
	}
	if !c.Passive() {
		b.judgeProspect(c)
	}
	return next, b.failure
}

// Informed implements backend.Backend.
func (b *Backend) Informed() bool {
	for _, t := range b.running {
		if !t.looked {
			return false
		}
	}
	return b.Overflow == nil || b.Overflow.Informed()
}

// room is how many more tasks --max-jobs-run lets run.
func (b *Backend) room(c *backend.Call) int {
	room := cmp.Or(c.Job.MaxRunning, queue.MaxTasks) - len(b.running)
	if b.Overflow != nil && c.Job.MaxRunning > 0 {
		room -= b.Overflow.Occupied()
	}
	return max(room, 0)
}

func (b *Backend) need(c *backend.Call) Need {
	staged := c.Staged()
	blocked := b.Overflow != nil && !c.Stopping() && b.Overflow.Blocked()
	need := Need{Request: staged.Request, Slots: min(staged.Alike, b.room(c)), Blocked: blocked}
	if need.Slots == 0 || b.direct {
		return Need{Blocked: blocked}
	}
	for _, t := range b.running {
		if t.slot != nil && t.slot.Request() == need.Request {
			need.Slots++
		}
	}
	return need
}

// fill gives tasks to the slots that are free, and gives back those that it cannot use.
func (b *Backend) fill(c *backend.Call) time.Time {
	b.launch(c)
	need, unused := b.need(c), b.free
	b.supply = b.Pool.Supply(need)
	b.free = b.supply.Slots
	b.launch(c)
	release(c, append(unused, b.free...))
	b.free = nil
	// Tasks of another kind may now be first, or the slots just given back may serve them.
	if after := b.need(c); after.Slots > 0 && (after.Request != need.Request || len(unused) > 0) {
		return time.Now()
	}
	return b.supply.Next
}

// release waits for the journal to have the slots' last verdicts. A slot that has been given back no longer vouches for its result.
func release(c *backend.Call, slots []Slot) {
	if len(slots) > 0 {
		_ = c.Commit() // the loop reports a journal that cannot be written
	}
	for _, s := range slots {
		s.Release(false)
	}
}

func (b *Backend) launch(c *backend.Call) {
	var launched []*task
	var unused []Slot
	for _, s := range b.free {
		if staged := c.Staged(); staged.Alike == 0 || staged.Request != s.Request() || b.room(c) == 0 || b.direct {
			unused = append(unused, s)
			continue
		}
		number, tasks := c.Next(1)
		c.Record(journal.Record{Launch: &journal.Launch{Launch: number, Tasks: tasks}})
		t := &task{unit: c.Launch(number).Units[0], slot: s, started: time.Now()}
		b.running[number], launched = t, append(launched, t)
	}
	b.free = unused
	if len(launched) == 0 {
		return
	}
	_ = c.Commit() // a full disk is no reason to stop tasks that end with us in any case
	for _, t := range launched {
		var ctx context.Context
		ctx, t.stop = context.WithCancel(b.ctx)
		id, _ := t.unit.Run()
		c.Go(func() func() {
			defer t.stop()
			defer time.AfterFunc(100*time.Millisecond, c.Wake).Stop() // so that a long task shows as running before the next poll
			report := t.slot.Run(ctx, id)
			return func() { b.ended(c, t, id, report) }
		})
	}
}

// mostSetbacks is how many slots in a row may fail before their task begins.
const mostSetbacks = 4

func (b *Backend) ended(c *backend.Call, t *task, id queue.RunID, report Report) {
	used := t.slot
	t.slot = nil
	// On a full disk a run cannot be revoked, and the slot's own word that it gave up has to do.
	neverBegan := t.unit.Done() || !report.Result.Began && (b.Files.Revoke(id) || report.Status.Fault != "" && !b.Files.Read(id, true).Began)
	if report.Spent {
		used.Release(neverBegan && !c.Stopping())
	} else {
		b.free = append(b.free, used)
	}
	switch {
	case t.unit.Done(): // we took it back
		return
	case neverBegan:
		delete(b.running, id.Launch)
		c.Recall(t.unit.Tasks())
		b.setback(c, report.Status)
	case report.Result.Final():
		b.setbacks, b.waitingSince = 0, time.Time{}
		b.over(c, t, id, report.Result, report.Status)
	default:
		b.await(c, t, report.Status)
	}
}

func (b *Backend) over(c *backend.Call, t *task, id queue.RunID, result queue.Result, status queue.JobStatus) {
	delete(b.running, id.Launch)
	c.See(id, result)
	c.Report(t.unit, status)
	// In a job of its own it has all the time that it may, and Slurm requeues it.
	b.direct = b.direct || b.Overflow != nil && status.Cause == queue.Requeued
}

func (b *Backend) setback(c *backend.Call, status queue.JobStatus) {
	b.setbacks++
	switch {
	case c.Stopping():
	case b.Overflow != nil:
		// sbatch knows what to say of a folder that the node cannot use.
		b.direct = b.direct || b.setbacks > mostSetbacks+len(b.running) || status.Fault != ""
	case b.setbacks > mostSetbacks+len(b.running) || status.Fault != "" && len(b.running) == 0:
		b.failure = errors.New("cannot start a task: " + cmp.Or(status.Detail, "its slots keep ending"))
	}
}

// startPatience is for a slot whose allocation has been suspended, or whose node hangs.
const startPatience = 10 * time.Second

func (b *Backend) abandonSlowStarts(c *backend.Call) (next time.Time) {
	for number, t := range b.running {
		if b.Overflow == nil || t.slot == nil || t.unit.Began() {
			continue
		}
		id, _ := t.unit.Run()
		if due := t.started.Add(startPatience); time.Now().Before(due) {
			next = queue.Earliest(next, due)
		} else if b.Files.Revoke(id) {
			delete(b.running, number)
			c.Recall(t.unit.Tasks())
			t.stop()
			next = time.Now()
		}
	}
	return next
}

// adoptOrphans finds the tasks that an earlier client had in its slots.
func (b *Backend) adoptOrphans(c *backend.Call) {
	for _, l := range c.Launches() {
		u := l.Units[0]
		if t := b.running[l.Number]; t != nil && t.looked && !c.Passive() && b.failure == nil {
			delete(b.running, l.Number) // it was only looked at, and is now to be ended
		}
		if l.Jobs > 0 || l.Done() || b.running[l.Number] != nil || u.Status().Phase >= queue.Over {
			continue
		}
		if id, _ := u.Run(); b.Files.Revoke(id) {
			c.Recall(u.Tasks())
			continue
		}
		b.running[l.Number] = &task{unit: u}
		b.await(c, b.running[l.Number], queue.JobStatus{Phase: queue.Over, Cause: queue.ClientDied})
	}
}

// await makes sure that an attempt is over before it is judged, and so before the next begins.
func (b *Backend) await(c *backend.Call, t *task, known queue.JobStatus) {
	id, _ := t.unit.Run()
	end := !c.Passive()
	c.Go(func() func() {
		status, err := b.Orphans.Await(c.Life, id, known, end)
		result := b.Files.Read(id, true)
		return func() {
			if err == nil && status.Phase >= queue.Over {
				b.over(c, t, id, result, status)
				return
			}
			t.looked, b.failure = true, cmp.Or(b.failure, err)
		}
	})
}

// slowStart is how long a first slot may take before the user is told.
const slowStart = 20 * time.Second

// judgeProspect ends a call that has nothing but slots, and will get none.
func (b *Backend) judgeProspect(c *backend.Call) {
	staged := c.Staged()
	if b.supply.Prospect != Away {
		b.awaySince = time.Time{}
	} else if b.awaySince.IsZero() {
		b.awaySince = time.Now()
	}
	switch prospect := b.supply.Prospect; {
	case staged.Alike == 0 || len(b.running) > 0 && prospect != Never:
		b.waitingSince = time.Time{}
	case prospect == Never && staged.Retry:
		_, tasks := c.Next(staged.Alike)
		c.Refuse(tasks, staged.Request, b.supply.Reason)
	case prospect == Never, prospect == Away && time.Since(b.awaySince) >= b.Patience:
		b.failure = errors.New(b.supply.Reason)
	case prospect == Away:
		c.Notice("controller", fmt.Sprintf("%s; trying again for up to %s", b.supply.Reason, queue.Clock(b.Patience)))
	case b.waitingSince.IsZero():
		b.waitingSince = time.Now()
	case time.Since(b.waitingSince) > slowStart && b.supply.Reason != "":
		c.Notice("steps", b.supply.Reason)
	}
}

// Close implements backend.Backend.
func (b *Backend) Close(c *backend.Call) error {
	b.cancel()
	c.Wait()
	for _, t := range b.running {
		if t.slot != nil {
			b.free = append(b.free, t.slot)
		}
	}
	for _, s := range b.free {
		s.Release(false)
	}
	b.Pool.Close()
	if b.Overflow != nil {
		return b.Overflow.Close(c)
	}
	return nil
}
