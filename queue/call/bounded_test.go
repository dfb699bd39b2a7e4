package call

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/engine"
)

// cursed is a pool of one slot, and its work folder, in which every run goes wrong in the same way.
type cursed struct {
	report slot.Report
	// full says that nothing can be revoked.
	full bool
	lent bool
}

func (c *cursed) Supply(need slot.Need) slot.Supply {
	if c.lent || need.Slots == 0 {
		return slot.Supply{Prospect: slot.Busy}
	}
	c.lent = true
	return slot.Supply{Slots: []slot.Slot{c}, Prospect: slot.Busy}
}

func (*cursed) Close()                   {}
func (*cursed) Request() queue.Resources { return queue.Resources{} }
func (c *cursed) Release(bool)           { c.lent = false }

func (c *cursed) Run(context.Context, queue.RunID) slot.Report {
	time.Sleep(time.Second)
	return c.report
}

func (c *cursed) Revoke(queue.RunID) bool             { return !c.full && !c.report.Result.Began }
func (c *cursed) Read(queue.RunID, bool) queue.Result { return c.report.Result }

func (*cursed) Await(_ context.Context, _ queue.RunID, known queue.JobStatus, _ bool) (queue.JobStatus, error) {
	return known, nil
}

func TestNoTaskRunsAgainForFreeWithoutABound(t *testing.T) {
	for _, full := range []bool{false, true} {
		for _, result := range []queue.Result{{}, {Began: true}, {Began: true, Ended: true, Terminated: true}} {
			for _, status := range []queue.JobStatus{
				{}, {Fault: queue.NoWorkFolder}, {Phase: queue.Over}, {Phase: queue.Over, Cause: queue.Requeued}, {Phase: queue.Over, Cause: queue.ClientDied},
			} {
				synctest.Test(t, func(t *testing.T) {
					job := &queue.Job{Log: "x.log", Tasks: queue.Range(1, 1), Policy: queue.Policy{Poll: time.Second}}
					ctx, end := context.WithTimeout(t.Context(), time.Hour)
					defer end()
					c, pool := newCluster(ctx, 0, job, newDisk(0, true)), &cursed{report: slot.Report{Result: result, Status: status, Spent: true}, full: full}
					m := newMortal(ctx, c, job, inSlots, immortal)
					m.loop.backend = slot.New(slot.Options{Pool: pool, Orphans: pool, Files: pool})
					m.drive()
					if tries := launchesOf(c.disk.records())[1]; ctx.Err() != nil || tries > 1+engine.MostReruns || m.loop.Progress().Failed != 1 {
						t.Errorf("%d tries, and %+v, after %+v with full=%t", tries, m.loop.Progress(), pool.report, full)
					}
				})
			}
		}
	}
}
