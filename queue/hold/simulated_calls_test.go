package hold

import (
	"fmt"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/slurm"
)

// fakeCall does with its slots what slot.Backend does.
type fakeCall struct {
	id               int
	wish             Wish
	waiting, running int
	taskTime         time.Duration
	outlook          Outlook
	// unanswered is since when it has had no slot and been told only to wait.
	unanswered    time.Time
	gone, spilled bool
	// These are when the last line each way arrives, so that none overtakes it.
	toKeeper, fromKeeper time.Time
}

func (w *world) shape() Wish {
	request := queue.Resources{
		Threads: pick(w, 1, 1, 1, 2, 4), GPUs: pick(w, 0, 0, 0, 1),
		Memory: pick(w, 0, 0, 100*queue.MiB, 3*queue.GiB), Time: pick(w, 0, 0, time.Minute, 50*time.Minute),
	}
	return Wish{Need: slot.Need{Request: request}, Turn: 1, Key: pick(w, "a", "a", "a", "b"), Ask: askFor(request), Policy: w.policy}
}

func askFor(request queue.Resources) slurm.Ask {
	ask := slurm.Ask{CPUs: request.Threads, Memory: request.Memory, GPUs: request.GPUs}
	if ask.GPUs > 0 {
		ask.Gres = fmt.Sprint("gpu:", ask.GPUs)
	}
	return ask
}

func (w *world) addCall(id int, wish Wish, foreign bool) {
	if foreign {
		wish.Key, wish.Allocation, wish.NowhereElse = "7", "7", true
	} else if w.inJob && w.chance(0.8) {
		wish.Allocation = "7"
	}
	c := &fakeCall{id: id, wish: wish, waiting: pick(w, 1, 1, 2, 4, 20), taskTime: pick(w, 20*time.Millisecond, time.Second, 10*time.Second)}
	w.calls[id] = c
	w.in(w.upTo(pick(w, 10*time.Millisecond, 5*time.Second, 100*time.Second)), func() {
		c.unanswered = w.clock
		w.advance(c)
		w.keepWatch(c)
		if w.goesWrong() {
			w.in(w.upTo(pick(w, 100*time.Millisecond, 10*time.Second)), func() { w.leave(c, false) })
		}
	})
}

func (w *world) over(line *time.Time, do func()) {
	*line = queue.Latest(*line, w.clock.Add(w.upTo(3*time.Millisecond)))
	w.in(line.Sub(w.clock), do)
}

// advance tells the keeper what the call now needs.
func (w *world) advance(c *fakeCall) {
	if c.gone {
		return
	} else if c.waiting+c.running == 0 {
		w.leave(c, true)
		return
	}
	c.wish.Slots = 0
	if c.waiting > 0 && !c.spilled {
		c.wish.Slots = c.waiting + c.running
	}
	wish := c.wish
	w.over(&c.toKeeper, func() {
		if known, heard := w.wishes[c.id]; heard && known == wish {
			return
		}
		w.wishes[c.id] = wish
		wanted := 0
		for id, wish := range w.wishes {
			wanted += max(wish.Slots, w.lentTo(id))
		}
		w.mostWanted = max(w.mostWanted, wanted)
		w.Learn(wish.Key, w.site, "")
		w.event("call %d wants %d of %s %+v, blocked %t", c.id, wish.Slots, wish.Key, wish.Request, wish.Blocked).Wished(c.id, wish)
	})
}

func (w *world) lentTo(id int) (n int) {
	for _, st := range w.steps {
		if st.borrower != nil && st.borrower.id == id {
			n++
		}
	}
	return n
}

func (w *world) leave(c *fakeCall, finished bool) {
	if c.gone {
		return
	}
	c.gone = true
	w.over(&c.toKeeper, func() {
		for _, st := range w.steps {
			if st.borrower == c {
				st.borrower = nil
			}
		}
		delete(w.wishes, c.id)
		delete(w.calls, c.id)
		w.lastLeft = w.clock
		w.event("call %d leaves, finished %t", c.id, finished).Left(c.id, finished)
	})
}

// Bounds on how long a call with no slot may wait.
const (
	// silence is until it is told to look elsewhere. Each holder that fails may add some.
	silence = 4 * queuePatience
	// starvation is longer than all the tasks together take.
	starvation = time.Hour
)

func (w *world) keepWatch(c *fakeCall) {
	w.in(pick(w, 2*time.Second, 5*time.Second), func() {
		if c.gone {
			return
		}
		if c.running == 0 && !c.spilled && c.outlook.Prospect == slot.Coming && !c.wish.NowhereElse {
			w.require(w.clock.Sub(c.unanswered) < silence, "call %d is neither served nor told", c.id)
		}
		w.require(w.clock.Sub(dawn) < starvation, "call %d starves", c.id)
		w.keepWatch(c)
	})
}

func (w *world) Tell(caller int, outlook Outlook) {
	w.did("Tell", "%d: %+v", caller, outlook)
	c := w.calls[caller]
	w.over(&c.fromKeeper, func() {
		if c.outlook.Prospect != slot.Coming {
			c.unanswered = w.clock
		}
		c.outlook = outlook
		w.spill(c)
	})
}

// spill has tasks go to sbatch.
func (w *world) spill(c *fakeCall) {
	if c.gone || c.running > 0 || c.spilled || c.outlook.Prospect != slot.Never && c.outlook.Prospect != slot.Away {
		return
	}
	alone := w.alike && w.faults == 0 && w.inflation == 1 && !c.wish.NowhereElse && w.site.Partitions != nil && w.policy.Open > time.Hour && w.maxSteps > 1000
	w.require(!alone, "call %d is turned away, though Slurm does all that it is asked", c.id)
	c.spilled, c.wish.Blocked = true, !c.wish.NowhereElse && w.goesWrong()
	w.advance(c)
	w.in(w.upTo(20*time.Second), func() {
		c.waiting = 0
		w.advance(c)
	})
}

func (w *world) Lend(s *Slot, caller int, _ time.Duration) {
	w.did("Lend", "%d to %d", s.ID, caller)
	c, st := w.calls[caller], w.steps[s]
	h, j, request := s.Holder, w.jobs[s.Holder], w.wishes[c.id].Request
	w.require(st.ready && !st.closed && h.State == Running, "slot %d is lent, though it is not open", s.ID)
	w.require(st.borrower == nil, "slot %d is lent twice", s.ID)
	want := w.grant(request)
	if h.Foreign {
		want = slurm.Amount{CPUs: request.Threads, Memory: request.Memory, GPUs: request.GPUs}
	}
	w.require(h.Key == c.wish.Key || h.Job == c.wish.Allocation, "slot %d is in another key's holder", s.ID)
	w.require(s.Size.CPUs == want.CPUs && s.Size.GPUs == want.GPUs && (s.Size.Memory == want.Memory || want.Memory == 0 || h.Size.Memory == 0),
		"slot %d has %v, for a task that asks for %+v", s.ID, s.Size, request)
	w.require(j.limit == 0 || h.Capped || w.clock.Add(request.Time).Sub(j.started) <= j.limit, "slot %d is lent with too little time left", s.ID)
	st.borrower = c
	w.require(w.lentTo(c.id) <= w.wishes[c.id].Slots, "call %d gets more slots than it wants", c.id)
	w.over(&c.fromKeeper, func() { w.use(c, s, st) })
}

func (w *world) use(c *fakeCall, s *Slot, st *fakeStep) {
	switch {
	case c.gone:
		return
	case c.waiting == 0 || c.spilled:
		w.giveBack(c, s, st, false)
		return
	}
	c.waiting, c.running = c.waiting-1, c.running+1
	w.advance(c)
	neverBegan := st.dead
	w.in(w.upTo(c.taskTime), func() {
		if c.running, c.unanswered = c.running-1, w.clock; neverBegan {
			c.waiting++
		}
		if st.dead || slices.Contains([]State{Draining, Ended}, s.Holder.State) {
			w.giveBack(c, s, st, neverBegan)
		} else {
			w.use(c, s, st)
		}
		w.advance(c)
		w.spill(c)
	})
}

func (w *world) giveBack(c *fakeCall, s *Slot, st *fakeStep, broken bool) {
	if c.gone {
		return
	}
	spent := st.dead
	w.over(&c.toKeeper, func() {
		st.borrower = nil
		w.event("call %d returns %d, spent %t, broken %t", c.id, s.ID, spent, broken).Returned(c.id, s.ID, spent, broken)
	})
}
