package call

import (
	"bytes"
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/backend/array"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

// mortal is one client in a simulation: the real loop and backends, which reach the world only through it.
// It can die at any step that changes the world, and has no effect from then on.
type mortal struct {
	*cluster
	*disk
	loop *loop
	// steps is how many more it takes.
	steps atomic.Int64
	life  context.Context
	die   func()

	slots int
	// duds counts the slots that ended before their task began.
	duds    atomic.Int64
	notices []string
	// ordersRead counts those that it has passed on.
	ordersRead int
}

// placement is where a simulated call runs its tasks.
type placement int

const (
	inArrays placement = iota
	inSlots
	inSlotsOrArrays
)

// newMortal restores the call from its journal, which may be empty.
func newMortal(ctx context.Context, c *cluster, job *queue.Job, where placement, steps int) *mortal {
	m := &mortal{cluster: c, disk: c.disk}
	life, end := context.WithCancelCause(ctx)
	m.life, m.die = life, func() {
		m.steps.Store(-1)
		end(folder.ErrReplaced) // which has the loop return at once
	}
	m.steps.Store(int64(steps))
	m.loop = newLoop(job, time.Now(), m)
	m.loop.Mode = backend.Settling
	m.loop.audience, m.loop.journal.File = m, m
	if few := int(c.seed % 10); few == 1 || few == 2 {
		m.loop.batch = few // as if the call were large
	}
	var arrays *array.Backend
	if where != inSlots {
		arrays = array.New(array.Options{
			Slurm: m, Files: m, Token: slurm.NewToken("t"), Batch: func(p runner.Permit) ([]byte, string) { return nil, strconv.Itoa(p.Launch) }, StuckAfter: 2 * time.Minute, Patience: time.Hour,
			Random: rand.New(rand.NewPCG(1, 1)),
		})
	}
	if m.loop.backend = arrays; where != inArrays {
		m.loop.backend = slot.New(slot.Options{Pool: simSlots{m}, Orphans: m, Files: m, Overflow: arrays})
	}
	m.loop.noteCancels()
	for _, record := range c.disk.records() {
		if m.loop.journal.Apply(record); arrays != nil {
			arrays.Restore(m.loop.Engine, record)
		}
	}
	if m.loop.refresh(); c.disk.Stopped() {
		m.loop.Stop("cancelled earlier")
	}
	m.loop.Mode = backend.Driving
	return m
}

// records also closes a torn line, as the next owner does.
func (d *disk) records() (records []journal.Record) {
	defer d.lock()()
	d.journal = d.journal[:bytes.LastIndexByte(d.journal, '\n')+1]
	for line := range bytes.Lines(d.journal) {
		var record journal.Record
		if err := json.Unmarshal(line, &record); err != nil {
			panic(err)
		}
		records = append(records, record)
	}
	return records
}

func (d *disk) Stopped() bool {
	defer d.lock()()
	return d.stopped
}

func (m *mortal) isDead() bool { return m.steps.Load() < 0 }

// step reports whether the client lives to take one more.
func (m *mortal) step() bool {
	if m.steps.Add(-1) < 0 {
		m.die()
	}
	return !m.isDead()
}

// change makes a change to the disk, if the client lives.
func (m *mortal) change(do func(*disk)) {
	if m.step() {
		defer m.disk.lock()()
		do(m.disk)
	}
}

func (*mortal) Ended(queue.Outcome, *journal.Attempt) {}
func (*mortal) Idle(*engine.Engine)                   {}
func (m *mortal) Say(message string)                  { m.notices = append(m.notices, message) }
func (*mortal) Close() error                          { return nil }

// Write takes two steps, so that a death can tear a line.
func (m *mortal) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, len(p)/2+1) {
		m.change(func(d *disk) { d.journal = append(d.journal, part...) })
	}
	return len(p), nil
}

func (m *mortal) Revoke(id queue.RunID) (revoked bool) {
	m.change(func(d *disk) {
		if d.runs[id] == nil {
			d.runs[id] = &simRun{revoked: true}
		}
		revoked = d.runs[id].revoked
	})
	return revoked
}

func (m *mortal) Remove(id queue.RunID) { m.change(func(d *disk) { delete(d.runs, id) }) }

func (m *mortal) Retire(launch, index int) {
	m.change(func(d *disk) { d.retired[[2]int{launch, index}] = true })
}

func (m *mortal) NewCancels() (orders []queue.TaskSet) {
	defer m.disk.lock()()
	orders, m.ordersRead = m.orders[m.ordersRead:], len(m.orders)
	return orders
}

func (m *mortal) AskToStop(id queue.RunID) {
	m.change(func(d *disk) { d.stops[queue.RunID{Task: id.Task, Launch: id.Launch}] = true })
}

func (m *mortal) Stop() error {
	m.change(func(d *disk) { d.stopped = true })
	return nil
}

func (m *mortal) CutPool(launch, from int) (position int) {
	m.change(func(d *disk) {
		pool := d.pools[launch]
		if position = from; pool != nil {
			position = max(from, pool.next)
			pool.end = min(pool.end, position)
		}
	})
	return position
}

func (m *mortal) Permit(launch int, _ []byte, _ bool) error {
	l := m.loop.Launch(launch)
	m.change(func(d *disk) {
		d.submissions[strconv.Itoa(launch)] = submission{launch, l.Layout, slices.Collect(l.Tasks().All())}
		d.pools[launch] = &simPool{end: l.Tasks().Len()}
	})
	return nil
}

func (m *mortal) Fence(launch int) bool { return m.step() && m.claim(launch, fenced) }

func (m *mortal) Claim(launch int, job string) (claimant, _ string) {
	if job != "" && m.step() {
		m.claim(launch, job)
	}
	defer m.disk.lock()()
	if m.claims[launch] == fenced {
		return "", ""
	}
	return m.claims[launch], ""
}

func (m *mortal) Submit(ctx context.Context, plan slurm.Plan, order slurm.Order, script string) (slurm.JobID, error) {
	if !m.step() {
		return slurm.JobID{}, errDown
	}
	return m.cluster.Submit(ctx, plan, order, script)
}

func (m *mortal) Poll(ctx context.Context, poll slurm.Poll) slurm.Answer {
	if m.cluster.dice(3).chance(0.2) {
		m.step()
	}
	return m.cluster.Poll(ctx, poll)
}

func (m *mortal) Cancel(ctx context.Context, cluster string, ids ...string) error {
	if !m.step() {
		return nil
	}
	return m.cluster.Cancel(ctx, cluster, ids...)
}

func (m *mortal) Throttle(ctx context.Context, id slurm.JobID, limit int) error {
	if !m.step() {
		return nil
	}
	return m.cluster.Throttle(ctx, id, limit)
}

// simSlots is a pool of two slots.
type simSlots struct{ *mortal }

func (p simSlots) Supply(need slot.Need) slot.Supply {
	supply := slot.Supply{Prospect: slot.Busy}
	for ; p.slots < min(need.Slots, 2); p.slots++ {
		supply.Slots = append(supply.Slots, simSlot{p.mortal, need.Request})
	}
	return supply
}

func (simSlots) Close() {}

type simSlot struct {
	*mortal
	request queue.Resources
}

func (s simSlot) Request() queue.Resources { return s.request }
func (s simSlot) Release(bool)             { s.slots-- }

// Run has the task end a moment after its client does. Its srun may be killed, and it then runs on for a while.
func (s simSlot) Run(ctx context.Context, id queue.RunID) slot.Report {
	e := &element{dice: s.dice(1000 + id.Launch), cancelled: make(chan struct{})}
	const mostDuds = 4 // after more in a row, a call rightly gives up
	if !s.step() || e.chance(s.trouble/3) && s.duds.Add(1) <= mostDuds || !s.begin(id, 0) {
		return slot.Report{Spent: true, Status: queue.JobStatus{Phase: queue.Over}}
	}
	srunKilled, lag, done := e.chance(s.trouble/2), e.upTo(3*time.Second), make(chan struct{})
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s.threads.Go(func() {
		<-ctx.Done()
		queue.Sleep(s.ctx, lag)
		close(e.cancelled)
	})
	s.threads.Go(func() {
		defer close(done)
		result := queue.Result{Terminated: !s.runCommand(e, id.Task)}
		unlock := s.cluster.lock()
		switch t := s.truth[id.Task]; {
		case result.Terminated && !srunKilled:
			t.requeues++
		case result.Terminated:
			t.hit, t.requeues = true, t.requeues+1 // its client may die before it has written that down
		case e.chance(s.trouble):
			t.hit, result.Code = true, 3
		default:
			t.successes++
		}
		unlock()
		s.end(id, result)
	})
	if srunKilled {
		return slot.Report{Spent: true, Result: s.Read(id, true), Status: queue.JobStatus{Phase: queue.Over}}
	}
	<-done
	return slot.Report{Result: s.Read(id, true), Status: queue.JobStatus{Phase: queue.Over}}
}

// Await implements slot.Orphans.
func (m *mortal) Await(ctx context.Context, id queue.RunID, known queue.JobStatus, end bool) (queue.JobStatus, error) {
	for !m.Read(id, true).Ended {
		if !end || !queue.Sleep(ctx, 500*time.Millisecond) {
			return queue.JobStatus{Phase: queue.Active}, nil
		}
	}
	return known, nil
}
