// Package hold keeps allocations, and slots in them, between calls.
//
// A Machine decides, and touches nothing but its Effects. A keeper is the process on the login
// node that runs one, for the calls of a user and folder. A Pool is a call's end of that.
package hold

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// State is where a holder is in its life.
type State string

// A holder goes down this list. It may go from any state to Ended.
const (
	Submitting State = "submitting"
	Pending    State = "pending"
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
	// keepsSlots says that its last user had --backend step, which leaves them open for as long as it says.
	keepsSlots bool
	// Size is what was asked for until it runs, and then what was given, which Rooms has by node.
	Size  slurm.Amount
	Rooms []slurm.Node
	// Limit is its time limit, or 0. Capped says that the site allowed no more.
	Limit  time.Duration
	Capped bool
	Policy Policy

	// These are of the allocation, once it runs. Only one of ours has otherGres, all of which its one slot gets.
	defaults  slurm.Defaults
	otherGres string
	oneThread bool

	// For is the demand that it was sized for, so many tasks over.
	For                          demand
	tasks                        int
	Submitted, Started, LastUsed time.Time
	// awaitedUntil is how long tasks wait for it to start, and firstInLine since when only room has been lacking.
	awaitedUntil, firstInLine time.Time
	// steps counts the slots that it has ever had, and lastOpened is when one last came up.
	steps      int
	lastOpened time.Time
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
	h.State = state
	switch state {
	case Running:
		h.Started, h.LastUsed = m.now, m.now
	case Ended:
		for _, s := range m.slotsOf(h) {
			m.close(s)
		}
		m.Effects.End(h, was != Running && was != Draining || h.urgent)
	default:
	}
}

func (h *Holder) waits() bool {
	return h.State == Submitting || h.State == Pending
}

// proven reports whether a step has run in it.
func (h *Holder) proven() bool { return !h.lastOpened.IsZero() }

// serves reports whether a holder could take a task, now or once it runs.
func (h *Holder) serves(d demand, now time.Time) bool {
	switch {
	case h.State != Running && !h.waits():
		return false
	case h.Foreign: // its time does not matter, since the call ends with it wherever its tasks are
		return h.Job == d.allocation && (d.nowhereElse || h.waits() ||
			slices.ContainsFunc(h.Rooms, func(room slurm.Node) bool { return fit(room.Amount, d.in(h, room.Amount)) > 0 }))
	case h.Key != d.key || !h.lasts(d.time, now):
		return false
	case !d.known: // only the one that is to measure it
		return h.waits() && h.For.ask == d.ask
	case h.otherGres != "":
		return h.Size == d.Amount
	}
	// A step with no limit of its own would take all of a holder's memory.
	return fit(h.Size, d.in(h, h.Size)) > 0 && (d.Memory > 0 || h.For.Memory == 0)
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

const (
	// A stock scheduler starts a job within 3 s if it has room.
	startPatience = 8 * time.Second
	// queuePatience is for a holder that waits its turn, as batch jobs would. Past that, their shorter limits may get them in first.
	queuePatience = time.Minute
	// betweenCalls keeps a holder's place in the queue from one of a recipe's calls to the next.
	betweenCalls = 3 * time.Second
	// ownSlotsIdle is how long held calls keep slots in the user's own job, where a script's srun would wait for them.
	ownSlotsIdle = time.Second
)

// age moves a holder on as time passes.
func (m *Machine) age(h *Holder) {
	if h.State == Running && !h.Foreign && (m.after(h.Started.Add(h.Policy.Open)) || h.Limit > 0 && m.after(h.Started.Add(h.Limit))) {
		m.enter(h, Draining)
	}
	if m.inUse(h) || m.isWanted(h) {
		h.LastUsed = m.now
		return
	}
	if h.Foreign && !h.keepsSlots && m.after(h.LastUsed.Add(ownSlotsIdle)) {
		for _, s := range m.slotsOf(h) {
			m.close(s)
		}
	}
	if h.Foreign && slices.ContainsFunc(m.callers, func(c *caller) bool { return c.demand.allocation == h.Job }) {
		return
	}
	cameTooLate := h.steps == 0 && len(m.callers) == 0 && m.after(m.nextCallBy)
	if h.State == Draining || cameTooLate || m.after(h.LastUsed.Add(h.Policy.Idle)) {
		m.enter(h, Ended)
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
	switch {
	case !h.waits():
	case record == nil || record.Status().Phase >= queue.Ending:
		m.enter(h, Ended)
		m.countLoss(h, "held allocations end as soon as they start")
	case record.Outlook() == slurm.Never && record.Topic() != slurm.AboutAccount:
		m.shrink(h, record.Topic(), record.Reason)
	case record.Status().LacksRoom && record.Reason != "Priority" && !strings.Contains(record.Reason, "Jobs") && h.tasks > 1:
		m.awaitRoom(h)
	case record.Outlook() > slurm.Ordinary || record.Start.After(h.awaitedUntil):
		h.awaitedUntil, h.firstInLine = m.now, time.Time{}
	default:
		h.firstInLine = time.Time{}
	}
}

// awaitRoom gives up a holder that needs more room on one node than any of its tasks, since Slurm would keep
// smaller jobs waiting behind it. One that has had to queue for its turn gets as long again.
func (m *Machine) awaitRoom(h *Holder) {
	h.firstInLine = cmp.Or(h.firstInLine, m.now)
	if m.now.Sub(h.firstInLine) >= h.firstInLine.Sub(h.Submitted)-startPatience {
		m.shrink(h, slurm.AboutSize, "no node has room")
	}
}
