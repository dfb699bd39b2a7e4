package hold

import (
	"cmp"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// node is what each of the made-up cluster's has.
var node = slurm.Amount{CPUs: 16, Memory: 16 * queue.GiB, GPUs: 2}

type fakeJob struct {
	size         slurm.Amount
	rooms        []slurm.Node
	queued, runs bool
	started      time.Time
	limit        time.Duration
	steps        int
}

type fakeStep struct {
	ready, closed, dead bool
	borrower            *fakeCall
}

// grant is what a job gets.
func (w *world) grant(request queue.Resources) slurm.Amount {
	request.Threads *= w.inflation
	return slurm.Amount{CPUs: request.Threads, GPUs: request.GPUs, Memory: cmp.Or(request.TotalMemory(), w.site.Memory.PerCPU*queue.Size(request.Threads))}
}

func (w *world) Submit(h *Holder, caller int) {
	request := h.request()
	w.did("Submit", "%s for %d: %+v", h.Name, caller, request)
	j := &fakeJob{size: w.grant(request), limit: request.Time}
	w.jobs[h] = j
	w.checkNeed(h)
	var refusal *slurm.Error
	switch {
	case fit(node, j.size) == 0:
		refusal = &slurm.Error{Kind: slurm.Permanent, Topic: slurm.AboutSize, Text: "too large"}
	case w.goesWrong():
		refusal = &slurm.Error{Kind: pick(w, slurm.Permanent, slurm.Permanent, slurm.Unanswered), Topic: pick(w, slurm.AboutSize, slurm.AboutTime, slurm.AboutOther), Text: "no"}
	}
	w.in(w.upTo(100*time.Millisecond), func() {
		if refusal != nil {
			delete(w.jobs, h)
			w.event("%s is refused: %+v", h.Name, *refusal).Refused(h, refusal)
			return
		}
		w.jobs[h], j.queued = j, true
		w.event("%s is submitted", h.Name).Submitted(h, h.Name)
		start, reason := w.upTo(3*time.Second), "None"
		if w.goesWrong() {
			start, reason = w.upTo(2*time.Minute), pick(w, "Priority", "Resources", "PartitionTimeLimit", "QOSMaxCpuPerJobLimit")
		}
		w.pend(h, j, w.clock.Add(start), reason)
	})
}

// checkNeed is for a holder that is being submitted.
func (w *world) checkNeed(h *Holder) {
	wanted, room := 0, 0
	for _, wish := range w.wishes {
		wanted += wish.Slots * wish.Ask.CPUs * w.inflation
	}
	w.require(h.Size.CPUs > 0 && h.Size.CPUs <= wanted, "%s has %d CPUs, and the calls want %d", h.Name, h.Size.CPUs, wanted)
	for other := range w.jobs {
		if other.serves(h.For, w.clock) && !other.Foreign {
			room += fit(other.Size, h.For.Amount)
		}
	}
	w.require(!w.alike || w.inflation > 1 || room <= w.mostWanted, "with %s there is room for %d tasks, and no more than %d have ever waited or run", h.Name, room, w.mostWanted)
}

func (w *world) pend(h *Holder, j *fakeJob, start time.Time, reason string) {
	w.in(min(max(start.Sub(w.clock), 100*time.Millisecond), time.Second), func() {
		switch {
		case !j.queued:
		case w.chance(w.faults / 4):
			j.queued = false
			w.event("%s has vanished", h.Name).Observed(h, nil)
		case w.clock.Before(start):
			w.event("%s waits: %s", h.Name, reason).Observed(h, &slurm.Record{State: "PENDING", Reason: reason})
			w.pend(h, j, start, reason)
		default:
			w.startJob(h, j, []slurm.Node{{Name: "n1", Amount: j.size}})
		}
	})
}

func (w *world) Survey(h *Holder, _ int) {
	w.did("Survey", "%s", h.Name)
	j := &fakeJob{}
	w.jobs[h] = j
	w.in(w.upTo(50*time.Millisecond), func() {
		if w.goesWrong() {
			w.event("the survey fails").Refused(h, &slurm.Error{Kind: pick(w, slurm.Unavailable, slurm.Permanent), Text: "no"})
			return
		}
		w.startJob(h, j, []slurm.Node{
			{Name: "n1", Amount: slurm.Amount{CPUs: 3, Memory: 2 * queue.GiB}},
			{Name: "n2", Amount: slurm.Amount{CPUs: 4, Memory: 4 * queue.GiB, GPUs: 1}},
		})
	})
}

func (w *world) startJob(h *Holder, j *fakeJob, rooms []slurm.Node) {
	j.queued, j.runs, j.started, j.rooms = false, true, w.clock, rooms
	w.event("%s starts", h.Name).Started(h, slurm.Allocation{Record: slurm.Record{Granted: queue.Grant{Time: j.limit}}, Shares: rooms})
	if !w.goesWrong() || h.Foreign {
		return
	}
	w.in(w.upTo(20*time.Second), func() {
		j.runs = false
		w.note("%s is killed", h.Name)
		for _, s := range slices.Clone(w.slots) {
			if s.Holder == h {
				w.killStep(s, slurm.AllocationOver)
			}
		}
		if w.chance(0.5) {
			w.event("%s is lost", h.Name).Lost(h)
		}
	})
}

func (w *world) End(h *Holder, cancel bool) {
	w.did("End", "%s, cancel %t", h.Name, cancel)
	if j := w.jobs[h]; j != nil {
		w.require(cancel || !j.queued, "%s is left in the queue", h.Name)
		j.queued, j.runs = false, false
	}
	delete(w.jobs, h)
}

func (w *world) Open(s *Slot, _ int) {
	w.did("Open", "%d in %s on %s: %v", s.ID, s.Holder.Name, s.Node, s.Size)
	h, j, st := s.Holder, w.jobs[s.Holder], &fakeStep{}
	w.steps[s] = st
	w.require(h.State == Running, "slot %d opens in a holder that is %s", s.ID, h.State)
	free := j.rooms[slices.IndexFunc(j.rooms, func(room slurm.Node) bool { return room.Name == s.Node })].Amount
	for other := range w.steps {
		if other.Holder == h && other.Node == s.Node {
			free = plus(free, -1, other.Size)
		}
	}
	w.require(free.CPUs >= 0 && free.Memory >= 0 && free.GPUs >= 0, "slot %d oversubscribes %s of %s: %v", s.ID, s.Node, h.Name, free)
	j.steps++
	pastLimit := !h.Foreign && j.steps > w.maxSteps
	w.in(w.upTo(200*time.Millisecond), func() {
		switch {
		case st.closed || st.dead:
		case !j.runs || pastLimit:
			w.killStep(s, slurm.AllocationOver)
		case w.chance(w.faults / 3):
			w.killStep(s, pick(w, slurm.StepsForbidden, slurm.Shortage, slurm.ControllerAway, slurm.AllocationOver))
		case w.chance(w.faults/3) && !h.Foreign:
			w.note("slot %d hangs", s.ID)
		default:
			st.ready = true
			w.event("slot %d is open", s.ID).Opened(s)
			if w.goesWrong() {
				w.in(w.upTo(10*time.Second), func() { w.killStep(s, slurm.AllocationOver) })
			}
		}
	})
}

func (w *world) Close(s *Slot) {
	w.did("Close", "%d", s.ID)
	st := w.steps[s]
	w.require(st != nil && !st.closed, "slot %d is closed twice", s.ID)
	if st != nil {
		st.closed = true
		w.require(st.borrower == nil, "slot %d is closed under a call that has it", s.ID)
		w.in(w.upTo(pick(w, 50*time.Millisecond, 50*time.Millisecond, 2*time.Second)), func() { w.killStep(s, slurm.AllocationOver) })
	}
}

func (w *world) killStep(s *Slot, failure slurm.StepFailure) {
	st := w.steps[s]
	if st == nil || st.dead {
		return
	}
	st.dead = true
	w.in(w.upTo(20*time.Millisecond), func() {
		delete(w.steps, s)
		w.event("slot %d has exited: %d", s.ID, failure).Exited(s, failure, "it said so")
	})
}
