package step

import (
	"cmp"
	"errors"
	"os/exec"
	"slices"
	"time"

	"kaldiq/queue"
)

// This file is what Held decides while it has the book: where units run, and when to ask for more room or give up.

// turn is what one look at the book has decided.
type turn struct {
	leases          []lease
	holders         map[spot]holder
	submit          *holder
	release, checks []holder
	// spill says that the units that still wait should go to sbatch.
	spill bool
}

func (b *Held) decide(c *queue.Call, book *book, wanted int) (t turn) {
	me := b.enter(book)
	t.release = b.review(book)
	if b.direct || b.ledger.err != nil || !b.knowSite(c, book) {
		b.waitingSince = time.Time{}
		return t
	}
	request := c.Job.Request
	if wanted > 0 {
		_, request = c.Staged()
	}
	need := b.site.demand(c.Job, b.Plan.Flags, request)
	if !b.site.allows(need) || request.Avoid != "" {
		b.waitingSince, t.spill = time.Time{}, true
		return t
	}
	var rooms []room
	var coming []*holder
	free := 0
	t.holders = map[spot]holder{}
	for _, h := range book.Holders {
		switch {
		case !b.serves(h, need):
		case h.pending():
			coming = append(coming, h)
		default:
			t.holders[h.spot()] = *h
			rooms = append(rooms, room{h.spot(), h.Size, need.Amount})
			free += slots(book.free(h.spot(), h.Size), need.Amount)
		}
	}
	if wanted == 0 {
		b.batch.Withdraw(c, free)
		b.waitingSince = time.Time{}
		return t
	}
	// The largest first, so that the others fall idle and end.
	slices.SortStableFunc(rooms, func(a, b room) int { return cmp.Compare(b.total.CPUs, a.total.CPUs) })
	for _, h := range book.Holders {
		if steps := h.Site.MaxSteps - stepsSpare - h.Steps; h.Site.MaxSteps > 0 && t.holders[h.spot()].Name != "" {
			wanted = min(wanted, steps)
		}
	}
	t.leases = b.reserve(book, me, rooms, wanted, false)
	for _, at := range t.leases {
		book.Holders[slices.IndexFunc(book.Holders, func(h *holder) bool { return h.Job == at.Job })].Steps++
	}
	if me.Waiting > 0 {
		b.grow(book, me, need, coming, &t)
	}
	return t
}

// review brings the book up to date, and removes the holders that are of no more use.
func (b *Held) review(book *book) []holder {
	book.refresh(b.recipeDir())
	if b.forbidden {
		book.Forbidden = time.Now()
	}
	forbidden := !book.Forbidden.IsZero()
	b.direct = b.direct || forbidden
	for _, h := range book.Holders {
		h.Spent, h.Proven, h.Deferred = h.Spent || forbidden || b.lost[h.Name], b.proven(*h), h.Deferred || b.deferred[h.Name]
	}
	return book.remove(func(h *holder) bool { return h.Job != "" && h.worn() && book.idle(h) })
}

func (b *Held) serves(h *holder, need demand) bool {
	// A step with no limit of its own would take all of a holder's memory.
	return h.Key == b.key && !h.worn() && h.lasts(need.time) && slots(h.Size, need.Amount) > 0 && (need.Memory > 0 || h.Size.Memory == 0)
}

// knowSite reports whether we can size a holder, and otherwise starts to find out.
func (b *Held) knowSite(c *queue.Call, book *book) bool {
	if i := slices.IndexFunc(book.Holders, func(h *holder) bool { return h.Key == b.key }); b.site == nil && i >= 0 {
		b.site = new(book.Holders[i].Site)
	}
	if b.site == nil && !b.asking {
		b.asking = true
		c.GoIn(&b.children, func() func() {
			learnt, err := askSite(b.ctx, b.Plan)
			return func() {
				// sbatch has the better answer to a wrong partition, or to a controller that is away.
				if b.site, b.direct = &learnt, b.direct || err != nil; errors.Is(err, exec.ErrNotFound) {
					b.forbid(c, err.Error())
				}
			}
		})
	}
	return b.site != nil
}

// grow asks for another holder if those on their way will not do, and decides whether to wait.
func (b *Held) grow(book *book, me *caller, need demand, coming []*holder, t *turn) {
	deadline, expected := b.waitingSince.Add(roomPatience), 0
	hope := len(me.Spots) > 0 || b.submitting
	for _, h := range coming {
		expected += slots(h.Size, need.Amount)
		me.Spots, me.Need = append(me.Spots, spot{Job: h.Name}), need.Amount
		for _, other := range book.Callers {
			if other != me && other.waits() && other.wants(spot{Job: h.Name}) && other.Since.Before(me.Since) {
				expected -= (other.Waiting*other.Need.CPUs + need.CPUs - 1) / need.CPUs
			}
		}
		if due := h.Submitted.Add(holderPatience); !h.Deferred && time.Now().Before(due) {
			if hope = true; due.After(deadline) {
				deadline = due
			}
		}
		if h.Job != "" && time.Since(h.Submitted) > time.Second {
			t.checks = append(t.checks, *h)
		}
	}
	lacking := me.Waiting - max(expected, 0)
	spare := func() int {
		cpus := b.policy.CPUs
		for _, h := range book.Holders {
			cpus -= h.Size.CPUs
		}
		return cpus / need.CPUs
	}
	if time.Since(b.waitingSince) > 2*holderPatience { // holders keep failing before we can use them
		t.spill = true
		return
	}
	if lacking > 0 && !b.submitting {
		// Idle holders that are no use to us make way.
		t.release = append(t.release, book.remove(func(h *holder) bool {
			return spare() < lacking && !h.pending() && !b.serves(h, need) && book.idle(h)
		})...)
		if n := min(lacking, spare()); n > 0 {
			t.submit = b.site.newHolder(b.key, need, n, b.policy)
			book.Holders = append(book.Holders, t.submit)
			me.Spots, me.Need = append(me.Spots, spot{Job: t.submit.Name}), need.Amount
			return
		}
	}
	t.spill = time.Now().After(deadline) || !hope
}
