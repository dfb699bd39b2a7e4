package array

import (
	"cmp"
	"fmt"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/slurm"
)

// outlook is whether an array's waiting jobs will ever start.
type outlook struct {
	polled  bool
	waiting map[*engine.Unit]*slurm.Record

	stuckSince time.Time
	// hopeless is what a closer look at the reason showed, at checked.
	checking, hopeless bool
	checked            time.Time
}

// recheckAfter is how long a closer look holds.
const recheckAfter = time.Minute

// checkOutlook speaks up about units that wait for more than their turn, and gives up on those that can never start.
func (b *Backend) checkOutlook(c *backend.Call, a *array, who slurm.Identity) {
	var stuck []*engine.Unit
	for _, u := range a.Units {
		record := a.waiting[u]
		if record == nil || u.Done() {
			continue
		}
		switch record.Outlook() {
		case slurm.HeldByPerson:
			c.Notice("held", fmt.Sprintf("job %s is on hold (%s); still waiting, until someone runs scontrol release %[1]s", a.id.ID, record.Reason))
		case slurm.MayClear:
			c.Notice("blocked", fmt.Sprintf("job %s cannot start for now (%s); still waiting", a.id.ID, record.Reason))
		case slurm.Never:
			stuck = append(stuck, u)
		default:
		}
	}
	if len(stuck) == 0 {
		a.stuckSince, a.checked, a.hopeless = time.Time{}, time.Time{}, false
		return
	}
	a.stuckSince = cmp.Or(a.stuckSince, time.Now())
	first := a.waiting[stuck[0]]
	shrinks := first.Topic() == slurm.AboutTime && len(stuck) == len(a.Units) && a.hasSpareTime(c)
	switch {
	case a.checking:
	case time.Since(a.checked) > recheckAfter:
		b.lookCloser(c, a, who, shrinks)
	case !a.hopeless: // another of its partitions may take it, or the reason may pass
	case b.StuckAfter == 0:
		c.Notice("stuck", fmt.Sprintf("job %s cannot start (%s); still waiting", a.id.ID, first.Reason))
	case time.Since(a.stuckSince) < b.StuckAfter: // Slurm updates reasons lazily, and someone may mend the job
		c.Notice("stuck", fmt.Sprintf("job %s cannot start (%s); giving up in %s unless that changes", a.id.ID, first.Reason, queue.Clock(b.StuckAfter)))
	default:
		for _, u := range stuck {
			status := u.Status()
			status.Phase, status.Cause, status.Detail = queue.Over, queue.Stuck, "Slurm says "+a.waiting[u].Reason
			c.Report(u, status)
		}
		if len(stuck) == len(a.Units) && !a.Retry && first.Restarts == 0 && c.Staged().Request == a.Request {
			c.GiveUp(first.Reason)
		}
	}
}

func (b *Backend) lookCloser(c *backend.Call, a *array, who slurm.Identity, shrinks bool) {
	a.checking = true
	id, plan := a.id, c.Plan(a.Request)
	c.Go(func() func() {
		hopeless, err := b.Slurm.Hopeless(c.Life, id, who, plan)
		var site slurm.Site
		if hopeless && shrinks {
			site, _ = b.Slurm.Site(c.Life, id.Cluster) // without its limits, we give up all the spare time
		}
		return func() {
			a.checking = false
			if err != nil {
				return
			}
			a.hopeless, a.checked = hopeless, time.Now()
			if hopeless && shrinks && b.revokeAll(a) && b.askForLessTime(c, a, &site) {
				c.Recall(a.Open())
			}
			b.checkOutlook(c, a, who)
		}
	})
}

// revokeAll makes sure that none of an array's jobs begins a task, and reports false if one has.
func (b *Backend) revokeAll(a *array) bool {
	if a.IsPool() {
		return b.Files.CutPool(a.Number, 0) == 0
	}
	for _, u := range a.Units {
		if run, _ := u.Run(); !revocable(u) || !b.Files.Revoke(run) {
			return false
		}
	}
	return true
}
