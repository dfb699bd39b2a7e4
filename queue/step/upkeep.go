package step

import (
	"fmt"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// This file is how Held gets, watches and gives up its holders.

func (b *Held) submit(c *queue.Call, h holder) {
	b.submitting = true
	c.GoIn(&b.children, func() func() {
		// The job's id is worth a moment's wait even if the call is over: later calls can use it.
		ctx, cancel := linger(b.ctx, 2*time.Second)
		defer cancel()
		job, err := h.submit(ctx, b.recipeDir(), b.Plan, b.policy.Idle)
		if err != nil {
			release(b.recipeDir(), []holder{h}) // it may have been accepted all the same
		}
		// In a ledger of its own, because this is not the call's goroutine.
		newLedger(b.recipeDir()).update(func(book *book) {
			book.remove(func(other *holder) bool {
				if other.Name == h.Name {
					other.Job = job.ID
				}
				return other.Name == h.Name && err != nil
			})
		})
		return func() {
			if b.submitting, b.direct = false, b.direct || err != nil; err == nil {
				h.Job = job.ID
				b.use(h)
			}
		}
	})
}

func (b *Held) use(h holder) {
	_, known := b.holders[h.Job]
	if b.holders[h.Job] = h; !known {
		b.uses(slurm.JobID{ID: h.Job}, h.token())
	}
}

// check asks about pending holders, which leave no trace if they are cancelled or can never start.
func (b *Held) check(c *queue.Call, holders []holder) {
	if len(holders) == 0 || time.Now().Before(b.nextCheck) {
		return
	}
	b.nextCheck = time.Now().Add(c.Job.Poll)
	for _, h := range holders {
		c.GoIn(&b.children, func() func() {
			records, err := slurm.Client{}.Show(b.ctx, slurm.JobID{ID: h.Job}, slurm.Identity{Token: h.token(), Name: HolderName})
			// It needs more room on one node than any of its tasks, and Slurm would keep them waiting behind it.
			// Until the scheduler's next pass, any job that is not the first waits for "Priority".
			crowded := len(records) > 0 && slurm.LacksRoom(records[0].Sighting()) &&
				(records[0].Reason != "Priority" || time.Since(h.Submitted) > holderPatience/2)
			if crowded && !h.Deferred {
				_ = slurm.Client{}.Defer(b.ctx, h.Job) // or else they wait for backfill
			}
			return func() {
				switch {
				case err != nil:
				case crowded && h.Site.StrictOrder:
					b.lose(h)
					b.direct = true
				case crowded:
					b.deferred[h.Name] = true
				case len(records) == 0 || records[0].Sighting().Phase >= queue.Ending:
					b.lose(h)
				case records[0].Outlook() == slurm.Never: // another like it would fare no better
					b.lose(h)
					b.direct = true
				}
			}
		})
	}
}

func (b *Held) lose(h holder) {
	b.lost[h.Name], b.freed = true, true
	b.direct = b.direct || len(b.lost) >= mostLosses
}

func (b *Held) forbid(c *queue.Call, why string) {
	b.forbidden, b.direct, b.freed = true, true, true
	c.Notice("hold", fmt.Sprintf("cannot run job steps from this host (%s), so --hold is off in this folder for a day, or until you remove %s; using sbatch",
		slurm.Tidy(why), stateFolder))
}

// yield ends idle holders while our batch jobs wait: they may have the very CPUs that those need.
func (b *Held) yield(c *queue.Call) {
	if time.Now().Before(b.nextYield) {
		return
	}
	b.nextYield = time.Now().Add(roomPatience)
	var idle []holder
	b.ledger.update(func(book *book) {
		book.refresh(b.recipeDir())
		idle = book.remove(func(h *holder) bool { return !h.pending() && book.idle(h) })
	})
	b.releaseLater(c, idle)
}

func (b *Held) releaseLater(c *queue.Call, holders []holder) {
	if len(holders) > 0 {
		c.GoIn(&b.children, func() func() {
			release(b.recipeDir(), holders)
			return func() {}
		})
	}
}
