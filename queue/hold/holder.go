// Package hold keeps allocations, and slots in them, between calls.
//
// A Machine decides, and touches nothing. A keeper is the process on the login node that
// runs one, for the calls of a user and folder. A Pool is a call's end of that.
package hold

import (
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// State is where a holder is in its life.
type State string

// A holder goes down this list. It may go back from Paused to Pending, and from any state to Ended.
const (
	Submitting State = "submitting"
	Pending    State = "pending"
	Paused     State = "paused" // kept from starting, while no call wants it
	Running    State = "running"
	Draining   State = "draining" // it takes no more tasks, and ends after those that it has
	Ended      State = "ended"
)

// Holder is an allocation that has slots: a job of ours, or the user's own.
type Holder struct {
	Name string
	// Key stands for the flags that a call must share with it.
	Key   string
	State State
	Job   string
	// Foreign says that it is the user's own, which we neither submit nor end.
	Foreign bool
	// Size is what was asked for until it runs, and then what was given, which Rooms has by node.
	Size  slurm.Amount
	Rooms []slurm.Node
	// Limit is its time limit, or 0. Capped says that the site allowed no more.
	Limit  time.Duration
	Capped bool
	Policy Policy

	// For is the demand that it was sized for.
	For                          demand
	Submitted, Started, LastUsed time.Time
	// changed is when it entered its state, or was last wanted; firstInLine is since when only room has been lacking.
	changed, firstInLine time.Time
	// wanted says that the last pass promised its room to a caller.
	wanted bool
	// steps counts the slots that it has ever had, and lastOpened is when one last came up.
	steps      int
	lastOpened time.Time
	// full says that Slurm will start no more steps in it, though there seems to be room.
	full bool
	// urgent says that it must go at once, and not at its own next look.
	urgent bool
}

// Policy is --hold, --hold-cpus, --hold-gpus and --hold-time.
type Policy struct {
	Idle       time.Duration
	CPUs, GPUs int
	Open       time.Duration
}

// enter is the one place where a holder changes its state.
func (m *Machine) enter(h *Holder, state State) {
	was := h.State
	if was == state || was == Ended || state == Draining && was != Running {
		return
	}
	h.State, h.changed = state, m.now
	switch {
	case state == Paused, state == Pending && was == Paused:
		m.act(Pause{h, state == Paused})
	case state == Running:
		h.Started, h.LastUsed = m.now, m.now
	case state == Ended:
		for _, s := range m.slotsOf(h) {
			m.close(s)
		}
		m.act(End{Holder: h, Cancel: was != Running && was != Draining || h.urgent})
	}
}

func (h *Holder) waits() bool {
	return h.State == Submitting || h.State == Pending || h.State == Paused
}

// proven reports whether a step has run in it.
func (h *Holder) proven() bool { return !h.lastOpened.IsZero() }

// serves reports whether a holder could take a task, now or once it runs.
func (h *Holder) serves(d demand, now time.Time) bool {
	// A step with no limit of its own would take all of a holder's memory.
	return h.Key == d.key && (h.State == Running || h.waits()) &&
		(h.Foreign || h.lasts(d.time, now) && fit(h.Size, d.in(h.Size)) > 0 && (d.Memory > 0 || h.For.Memory == 0))
}

// lasts reports whether there is time left for a task with this limit. Where
// the site capped the holder there may never be, so three quarters will
// do: a task that is cut short runs again as a batch job.
func (h *Holder) lasts(limit time.Duration, now time.Time) bool {
	left := h.Limit
	if !h.waits() {
		left -= now.Sub(h.Started)
	}
	switch {
	case h.Limit == 0:
		return true
	case h.Capped && (limit == 0 || limit > h.Limit*3/4):
		return left >= h.Limit*3/4
	}
	return limit > 0 && left >= limit
}

// How long a holder that does not run is kept.
const (
	// A stock scheduler starts a job within 3 s if it has room.
	startPatience = 8 * time.Second
	// unwantedPatience bridges the moments in which a recipe's tasks do not wait, and pausePatience those between its calls.
	unwantedPatience = time.Second
	pausePatience    = 2 * time.Second
)

// age moves a holder on as time passes.
func (m *Machine) age(h *Holder) {
	inUse := m.inUse(h)
	if inUse {
		h.LastUsed = m.now
	}
	switch h.State {
	case Paused:
		if m.after(h.changed.Add(pausePatience)) {
			m.enter(h, Ended)
		}
	case Running:
		if !h.Foreign && (m.after(h.Started.Add(h.Policy.Open)) || h.Limit > 0 && m.after(h.Started.Add(h.Limit))) {
			m.enter(h, Draining)
			m.age(h)
		} else if !inUse && m.after(h.LastUsed.Add(h.Policy.Idle)) && !m.isWanted(h) {
			m.enter(h, Ended)
		}
	case Draining:
		if !inUse {
			m.enter(h, Ended)
		}
	default:
	}
}

func (m *Machine) inUse(h *Holder) bool {
	return slices.ContainsFunc(m.slotsOf(h), func(s *Slot) bool { return s.state == lent || s.state == opening && len(m.callers) > 0 })
}

func (m *Machine) isWanted(h *Holder) bool {
	return slices.ContainsFunc(m.callers, func(c *caller) bool { return c.Slots > 0 && h.serves(c.demand, m.now) })
}

// Observed is Slurm's record of a holder that has not started, or nil if it has none.
func (m *Machine) Observed(h *Holder, record *slurm.Record) {
	switch t := m.terms[h.Key]; {
	case !h.waits():
	case record == nil || record.Status().Phase >= queue.Ending:
		m.enter(h, Ended)
		m.countLoss(h, "held allocations end as soon as they start")
	case h.State == Paused:
	case record.Outlook() == slurm.Never && record.Topic() != slurm.AboutAccount:
		m.shrink(h, record.Topic(), record.Reason)
	case !record.Status().LacksRoom || record.Reason == "Priority":
		h.firstInLine = time.Time{}
	case h.firstInLine.IsZero():
		h.firstInLine = m.now
		m.Observed(h, record)
	// It needs more room on one node than any of its tasks, and Slurm would keep them waiting behind it.
	// One that has had to queue for its turn gets as long again.
	case fit(h.Size, h.For.Amount) > 1 && m.now.Sub(h.firstInLine) >= h.firstInLine.Sub(h.Submitted)-startPatience:
		t.noRoomFor, t.noRoomUntil = h.Size.CPUs, m.now.Add(remembered)
		m.enter(h, Ended)
	}
}
