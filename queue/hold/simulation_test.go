package hold

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

var (
	seeds    = flag.Int("seeds", 2000, "how many seeds the simulation tries")
	onlySeed = flag.Int("seed", -1, "try only this seed, and print all that happens")
)

// TestSimulation runs a Machine against made-up callers and a made-up Slurm, which check each thing that it does.
func TestSimulation(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range max(*seeds, *onlySeed+1) {
		if *onlySeed >= 0 && seed != *onlySeed {
			continue
		}
		w := newWorld(seed, seen)
		w.run()
		if w.broken != "" || *onlySeed >= 0 {
			t.Log("\n" + strings.Join(w.story, "\n"))
		}
		if w.broken != "" {
			t.Fatalf("-seed %d: %s", seed, w.broken)
		}
	}
	for _, kind := range []string{"Submit", "Survey", "End", "Open", "Close", "Lend", "Tell"} {
		if seen[kind] == 0 && *onlySeed < 0 {
			t.Errorf("no seed led to %s", kind)
		}
	}
}

// world is all that a keeper deals with.
type world struct {
	Machine
	random *rand.Rand
	// faults is how likely each thing is to go wrong. With none, every task must get a slot.
	faults   float64
	policy   Policy
	site     slurm.Site
	maxSteps int
	// alike says that all calls have one shape, so that how much they need is plain.
	alike bool
	// inflation is what a plugin multiplies each job's CPUs by, and inJob says that the calls are made in a job.
	inflation int
	inJob     bool

	clock  time.Time
	agenda []appointment
	calls  map[int]*fakeCall
	jobs   map[*Holder]*fakeJob
	steps  map[*Slot]*fakeStep
	// wishes are those that the machine has heard, and mostWanted the most slots that they have added up to.
	wishes     map[int]Wish
	mostWanted int
	lastLeft   time.Time

	story  []string
	seen   map[string]int
	broken string
}

type appointment struct {
	at time.Time
	do func()
}

var dawn = time.Unix(1e9, 0)

func newWorld(seed int, seen map[string]int) *world {
	w := &world{
		random: rand.New(rand.NewPCG(uint64(seed), 0)), clock: dawn, seen: seen,
		calls: map[int]*fakeCall{}, jobs: map[*Holder]*fakeJob{}, steps: map[*Slot]*fakeStep{}, wishes: map[int]Wish{},
	}
	w.Effects = w
	w.faults, w.alike = pick(w, 0, 0, 0.03, 0.2), w.chance(0.3)
	w.policy = Policy{Idle: pick(w, time.Second, time.Minute), CPUs: pick(w, 4, 8, 32), GPUs: pick(w, 1, 2), Open: pick(w, 40*time.Second, 2*time.Hour)}
	w.maxSteps = pick(w, 12, 40000, 40000)
	w.site = slurm.Site{Config: slurm.Config{Memory: pick(w, slurm.DefaultMemory{}, slurm.DefaultMemory{PerCPU: 500 * queue.MiB})}}
	if w.chance(0.8) { // or else PrivateData hides it
		w.site.Partitions = []slurm.Partition{{Default: true, MaxTime: pick(w, 0, 0, time.Hour), NodeCPUs: node.CPUs, NodeMemory: node.Memory, NodeGPUs: node.GPUs}}
	}
	w.inflation, w.inJob, w.site.RewritesJobs = pick(w, 1, 1, 1, 2), w.chance(0.25), w.chance(0.2)
	foreign, shape := w.chance(0.25), w.shape()
	if foreign {
		w.site = slurm.Site{}
	}
	for id := range 1 + w.random.IntN(8) {
		if !w.alike {
			shape = w.shape()
		}
		w.addCall(id, shape, foreign)
	}
	return w
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func (w *world) goesWrong() bool { return w.chance(w.faults) }

func (w *world) upTo(most time.Duration) time.Duration {
	return time.Duration(1+w.random.Int64N(most.Milliseconds())) * time.Millisecond
}

func (w *world) in(delay time.Duration, do func()) {
	at := w.clock.Add(delay)
	later := slices.IndexFunc(w.agenda, func(a appointment) bool { return a.at.After(at) })
	if later < 0 {
		later = len(w.agenda)
	}
	w.agenda = slices.Insert(w.agenda, later, appointment{at, do})
}

func (w *world) note(format string, args ...any) {
	if *onlySeed >= 0 {
		w.story = append(w.story, fmt.Sprintf("%9.3f ", w.clock.Sub(dawn).Seconds())+fmt.Sprintf(format, args...))
	}
}

func (w *world) require(holds bool, format string, args ...any) {
	if !holds && w.broken == "" {
		w.broken = fmt.Sprintf("at %v: ", w.clock.Sub(dawn)) + fmt.Sprintf(format, args...)
	}
}

func (w *world) run() {
	w.note("faults %v, %+v, %+v", w.faults, w.policy, w.site)
	var due time.Time
	for turn := 0; w.broken == "" && (len(w.agenda) > 0 || !due.IsZero()); turn++ {
		if len(w.agenda) == 0 || !due.IsZero() && due.Before(w.agenda[0].at) {
			w.clock = due
			w.At(w.clock)
		} else {
			next := w.agenda[0]
			w.clock, w.agenda = next.at, w.agenda[1:]
			heard := w.seen["events"]
			next.do()
			if heard == w.seen["events"] { // a keeper would not have woken
				continue
			}
		}
		due = w.Decide()
		w.require(due.IsZero() || due.After(w.clock), "it wants to be woken at once, and so would spin")
		w.require(turn < 100_000, "it never comes to rest")
		w.checkHolders()
	}
	w.require(len(w.calls) == 0, "%d calls wait for ever", len(w.calls))
	w.require(w.Empty() && len(w.steps)+len(w.jobs) == 0, "%d holders and %d slots are left", len(w.jobs), len(w.steps))
}

// event is how the machine hears of anything.
func (w *world) event(format string, args ...any) *Machine {
	w.seen["events"]++
	w.note(format, args...)
	return w.At(w.clock)
}

// did notes an effect.
func (w *world) did(effect, format string, args ...any) {
	w.seen[effect]++
	w.note("    "+effect+" "+format, args...)
}

func (w *world) checkHolders() {
	var held slurm.Amount
	for h, j := range w.jobs {
		if !h.Foreign && h.State != Ended {
			held = plus(held, 1, h.Size) // until it runs, nobody can know of more
		}
		if len(w.wishes) == 0 {
			w.require(!j.queued || w.clock.Sub(w.lastLeft) < betweenCalls, "%s could start long after the last call has left", h.Name)
			w.require(!j.runs || w.clock.Sub(queue.Latest(w.lastLeft, j.started)) <= w.policy.Idle+openPatience, "%s stays though it is idle", h.Name)
		}
	}
	w.require(held.CPUs <= w.policy.CPUs && held.GPUs <= w.policy.GPUs, "%v is held, which is over the caps", held)
}
