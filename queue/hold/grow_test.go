package hold

import (
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/slurm"
)

// nothing is the Effects of a machine whose state is all that a test looks at.
type nothing struct{}

func (nothing) Submit(*Holder, int)            {}
func (nothing) Survey(*Holder, int)            {}
func (nothing) End(*Holder, bool)              {}
func (nothing) Open(*Slot, int)                {}
func (nothing) Close(*Slot)                    {}
func (nothing) Lend(*Slot, int, time.Duration) {}
func (nothing) Tell(int, Outlook)              {}

func newMachine() *Machine {
	m := &Machine{Effects: nothing{}}
	m.At(dawn).Learn("a", slurm.Site{}, "")
	return m
}

func wishFor(slots, gpus int) Wish {
	return Wish{
		Need: slot.Need{Request: queue.Resources{Threads: 1, GPUs: gpus}, Slots: slots}, Turn: 1, Key: "a", Ask: askFor(queue.Resources{Threads: 1, GPUs: gpus}),
		Policy: Policy{Idle: time.Minute, CPUs: 32, GPUs: 2, Open: time.Hour},
	}
}

func TestCallsThatFillTheCapTogetherAllWaitForTheirHolder(t *testing.T) {
	t.Parallel()
	m := newMachine()
	m.Wished(1, wishFor(1, 1))
	m.Wished(2, wishFor(1, 1))
	m.Decide()
	for _, c := range m.callers {
		if c.told.Prospect != slot.Coming {
			t.Errorf("call %d is sent to sbatch: %+v", c.id, c.told)
		}
	}
	if len(m.Holders) != 1 || m.Holders[0].Size.GPUs != 2 {
		t.Errorf("want one holder with 2 GPUs, got %+v", m.Holders)
	}
}

// queued returns a machine whose one caller waits for a holder of four tasks.
func queued() (*Machine, *Holder) {
	m := newMachine()
	m.Wished(1, wishFor(4, 0))
	m.Decide()
	h := m.Holders[0]
	m.Submitted(h, "5")
	m.Decide()
	return m, h
}

func TestAQueuedHolderKeepsItsPlaceOnlyBetweenCalls(t *testing.T) {
	t.Parallel()
	for _, finished := range []bool{true, false} {
		m, h := queued()
		m.Left(1, finished)
		m.Decide()
		if h.waits() != finished {
			t.Errorf("after a call with finished %t, the holder is %s", finished, h.State)
		}
		m.At(dawn.Add(betweenCalls)).Decide()
		if h.State != Ended {
			t.Errorf("with no next call the holder is %s", h.State)
		}
	}
}

func TestTasksWaitForAHolderThatWaitsItsTurn(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		after  time.Duration
		record slurm.Record
		want   slot.Prospect
	}{
		{30 * time.Second, slurm.Record{Reason: "Priority"}, slot.Coming},
		{queuePatience, slurm.Record{Reason: "Priority"}, slot.Never},
		{startPatience, slurm.Record{Reason: "Priority", Start: dawn.Add(time.Hour)}, slot.Never},
		{startPatience, slurm.Record{Reason: "ReqNodeNotAvail"}, slot.Never},
	} {
		m, h := queued()
		c.record.State = "PENDING"
		m.At(dawn.Add(c.after)).Observed(h, &c.record)
		m.Decide()
		if got := m.callers[0].told.Prospect; got != c.want || h.State != Pending {
			t.Errorf("%+v after %v: the prospect is %d, and the holder %s", c.record, c.after, got, h.State)
		}
	}
}

func TestAHolderWithNoRoomGivesWayToHoldersOfOneTask(t *testing.T) {
	t.Parallel()
	m, h := queued()
	m.At(dawn.Add(time.Second)).Observed(h, &slurm.Record{State: "PENDING", Reason: "Resources"})
	m.Decide()
	if h.State != Ended || len(m.Holders) != 1 || m.Holders[0].Size.CPUs != 1 {
		t.Errorf("the wide holder is %s, and the others are %+v", h.State, m.Holders)
	}
}

func TestARefusedHolderGivesWayToHoldersOfOneTask(t *testing.T) {
	t.Parallel()
	m, h := queued()
	m.Observed(h, &slurm.Record{State: "PENDING", Reason: "QOSMaxCpuPerJobLimit"})
	m.Decide()
	if h.State != Ended || len(m.Holders) != 1 || m.Holders[0].Size.CPUs != 1 {
		t.Errorf("the wide holder is %s, and the others are %+v", h.State, m.Holders)
	}
}

func TestOnlyTheSitesRefusalForbidsSteps(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fail      func(*Machine)
		forbidden bool
	}{
		"a refusal":     {func(m *Machine) { m.Exited(m.slots[0], slurm.StepsForbidden, "no") }, true},
		"a shortage":    {func(m *Machine) { m.Exited(m.slots[0], slurm.Shortage, "no") }, false},
		"a slow answer": {func(m *Machine) { m.At(dawn.Add(openPatience)) }, false},
	} {
		m, h := queued()
		m.Started(h, slurm.Allocation{Shares: []slurm.Node{{Name: "n1", Amount: h.Size}}})
		m.Decide()
		c.fail(m)
		m.Decide()
		m.At(dawn.Add(time.Hour)).Decide()
		if got := m.refusalOf(m.callers[0].demand) != nil; got != c.forbidden {
			t.Errorf("after %s, forbidden is %t", name, got)
		}
	}
}
