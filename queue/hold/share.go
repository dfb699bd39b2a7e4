package hold

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// This file shares the slots out. Slurm wakes waiting sruns late and unfairly, so one is started only where there is room.

const (
	// mostOpening keeps a wide call from flooding the controller. Its tasks go to whichever slots are ready.
	mostOpening = 8
	// openPatience is for a step whose node cannot connect back to this host.
	openPatience = 30 * time.Second
)

// room is one node of a holder, during a pass.
type room struct {
	holder *Holder
	slurm.Node
	// free is what no slot has, less what has been promised. It is below zero until closing slots have made room.
	free slurm.Amount
	// slots are those that nobody has, or has been promised.
	slots []*Slot
}

func (r *room) unused() slurm.Amount { return r.free }

// unlent is what would be free if the slots that nobody has were closed.
func (r *room) unlent() slurm.Amount {
	amount := r.free
	for _, s := range r.slots {
		amount = plus(amount, 1, s.Size)
	}
	return amount
}

func (m *Machine) rooms() (rooms []*room) {
	for _, h := range m.Holders {
		for _, node := range h.Rooms {
			r := &room{holder: h, Node: node, free: node.Amount}
			for _, s := range m.slots {
				if s.Holder != h || s.Node != node.Name {
					continue
				}
				r.free = plus(r.free, -1, s.Size)
				if s.state != lent {
					r.slots = append(r.slots, s)
				}
			}
			if h.State == Running {
				rooms = append(rooms, r)
			}
		}
	}
	return rooms
}

func (c *caller) lacks() int { return c.Slots - c.has - c.coming }

// share serves the callers in the order in which they came.
func (m *Machine) share() {
	for _, c := range m.callers {
		c.has, c.coming, c.expected, c.awaits = 0, 0, 0, time.Time{}
	}
	for _, s := range m.slots {
		if c := s.borrower; c != nil && s.lentFor == c.Request {
			c.has++
		}
	}
	rooms := m.rooms()
	for _, c := range m.callers {
		for served := true; served && c.lacks() > 0; {
			served = m.serve(c, m.usable(c, rooms))
		}
	}
}

// usable lists the rooms that could have one of a caller's slots, the best first.
func (m *Machine) usable(c *caller, rooms []*room) []*room {
	rooms = slices.DeleteFunc(slices.Clone(rooms), func(r *room) bool {
		return !r.holder.serves(c.demand, m.now) || fit(r.Amount, c.demand.in(r.holder, r.Amount)) == 0
	})
	isAvoided := func(r *room) bool { return slices.Contains(strings.Split(c.Request.Avoid, ","), r.Name) }
	if slices.ContainsFunc(rooms, func(r *room) bool { return !isAvoided(r) }) {
		rooms = slices.DeleteFunc(rooms, isAvoided)
	}
	// First the emptiest of the user's own nodes. Of our holders the largest, so that the others fall idle and end.
	rank := func(r *room) int {
		if r.holder.Foreign {
			return math.MaxInt16 + fit(r.free, c.demand.in(r.holder, r.Amount))
		}
		return r.CPUs
	}
	slices.SortStableFunc(rooms, func(a, b *room) int {
		return cmp.Compare(rank(b), rank(a))
	})
	return rooms
}

// serve finds one more slot for a caller, now or soon.
func (m *Machine) serve(c *caller, rooms []*room) bool {
	for _, state := range []slotState{idle, opening} {
		for _, r := range rooms {
			size := c.demand.in(r.holder, r.Amount)
			gres := c.demand.gres(r.holder, size)
			if i := slices.IndexFunc(r.slots, func(s *Slot) bool { return s.state == state && s.Size == size && s.Gres == gres }); i >= 0 {
				m.give(c, r.slots[i])
				r.slots = slices.Delete(r.slots, i, i+1)
				return true
			}
		}
	}
	if r := m.refusalOf(c.demand); r != nil && r.of == nil {
		return false
	}
	for _, roomIn := range []func(*room) slurm.Amount{(*room).unused, (*room).unlent} {
		for _, r := range rooms {
			if size := c.demand.in(r.holder, r.Amount); fit(roomIn(r), size) > 0 {
				m.open(c, r, size)
				return true
			}
		}
	}
	return false
}

func (m *Machine) give(c *caller, s *Slot) {
	h := s.Holder
	if s.state == opening {
		c.coming++
		c.awaits = queue.Latest(c.awaits, s.since.Add(startPatience))
		return
	}
	s.state, s.borrower, s.lentFor = lent, c, c.Request
	c.has++
	h.LastUsed, h.Policy.Idle = m.now, c.Policy.Idle
	h.keepsSlots = c.NowhereElse
	m.Effects.Lend(s, c.id, queue.WholeMinutes(c.demand.time))
}

// open starts a slot if it can now, and in any case keeps the room for it.
func (m *Machine) open(c *caller, r *room, size slurm.Amount) {
	h := r.holder
	gres := c.demand.gres(h, size)
	for _, s := range r.slots {
		// Only Slurm counts types and other GRES, and would keep the step waiting for an idle one's.
		if fit(r.free, size) == 0 || h.Foreign && gres != "" && s.Gres != "" {
			m.close(s)
		}
	}
	starting := queue.Count(m.slots, func(s *Slot) bool { return s.state == opening })
	if fit(r.free, size) > 0 && starting < mostOpening {
		m.lastID++
		s := &Slot{ID: m.lastID, Holder: h, Node: r.Name, Size: size, Gres: gres, key: c.Key, since: m.now}
		m.slots = append(m.slots, s)
		m.Effects.Open(s, c.id)
		m.due = queue.Earliest(m.due, m.now.Add(openPatience))
		c.awaits = queue.Latest(c.awaits, m.now.Add(startPatience))
		h.steps++
	}
	r.free = plus(r.free, -1, size)
	c.coming++
	c.awaits = queue.Latest(c.awaits, cmp.Or(c.unmetSince, m.now).Add(startPatience))
}

// abandonSlowSlots gives up on steps that do not start. In the user's own allocation, they wait for the user's own steps.
func (m *Machine) abandonSlowSlots() {
	for _, s := range m.slots {
		h := s.Holder
		if s.state != opening || h.Foreign || !m.after(queue.Latest(s.since, h.lastOpened).Add(openPatience)) {
			continue
		}
		m.close(s)
		m.Lost(h)
	}
}
