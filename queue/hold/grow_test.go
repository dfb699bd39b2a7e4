package hold

import (
	"fmt"
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/slurm"
)

func newMachine() *Machine {
	names := 0
	m := &Machine{NewName: func() string { names++; return fmt.Sprint("h", names) }}
	m.At(dawn).Learn("a", slurm.Site{}, "")
	return m
}

func wishFor(slots, gpus int) Wish {
	return Wish{
		Need: slot.Need{Request: queue.Resources{Threads: 1, GPUs: gpus}, Slots: slots}, Turn: 1, Key: "a", CPUs: 1,
		Policy: Policy{Idle: time.Minute, CPUs: 32, GPUs: 2, Open: time.Hour},
	}
}

func TestCallsThatFillTheCapTogetherAllWaitForTheirHolder(t *testing.T) {
	t.Parallel()
	m := newMachine()
	m.Wished(1, wishFor(1, 1))
	m.Wished(2, wishFor(1, 1))
	actions, _ := m.Decide()
	for _, action := range actions {
		if tell, ok := action.(Tell); ok && tell.Prospect != slot.Coming {
			t.Errorf("call %d is sent to sbatch: %+v", tell.Caller, tell.Outlook)
		}
	}
	if len(m.Holders) != 1 || m.Holders[0].Size.GPUs != 2 {
		t.Errorf("want one holder with 2 GPUs, got %+v", m.Holders)
	}
}

func TestAHolderIsPausedOnlyOnceItHasBeenUnwantedForAWhile(t *testing.T) {
	t.Parallel()
	m := newMachine()
	m.Wished(1, wishFor(1, 0))
	m.Decide()
	h := m.Holders[0]
	m.Submitted(h, "5")
	m.Decide()

	lastWanted := dawn.Add(2 * unwantedPatience)
	m.At(lastWanted).Wished(1, wishFor(0, 0))
	if _, due := m.Decide(); h.State != Pending || !due.Equal(lastWanted.Add(unwantedPatience)) {
		t.Fatalf("the holder is %s, and is looked at again after %v", h.State, due.Sub(lastWanted))
	}
	if m.At(lastWanted.Add(unwantedPatience)).Decide(); h.State != Paused {
		t.Errorf("the holder is %s", h.State)
	}
}
