package report

import (
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/report/excerpt"
	"kaldiq/queue/text"
)

// Group is the tasks of one step that failed alike.
type Group struct {
	// First stands for them all.
	First Failure
	Count int
	Calls []GroupCall

	nodes map[string]bool
	items []string // the first few
}

// GroupCall is the tasks of a Group that belong to one call.
type GroupCall struct {
	// Log has the call's variable in it.
	Log string

	call  *call
	tasks queue.TaskSet
}

// Limits that keep a group readable, and a million failures in bounded memory.
const (
	maxListedSpans = 200
	maxListedNames = 8
	maxHeldBytes   = 8 << 20
)

// Tasks lists the tasks' numbers: "task 3", "tasks 1-4, 9".
func (c GroupCall) Tasks() string {
	if c.tasks.Len() == 1 {
		return "task " + c.tasks.String()
	}
	listed := c.tasks[:min(len(c.tasks), maxListedSpans)]
	return "tasks " + andMore(strings.Split(listed.String(), ","), c.tasks.Len()-listed.Len())
}

// Nodes names where the group's tasks ran, so that one bad node stands out.
func (g *Group) Nodes() string { return Some(slices.Sorted(maps.Keys(g.nodes)), maxListedNames) }

// Items names what the group's tasks were given, if they are a map's.
func (g *Group) Items() string { return andMore(g.items, g.Count-len(g.items)) }

// Name is the step with its experiment: exp/mono/acc.
func (f *Failure) Name() string { return filepath.Join(f.Experiment, f.Step) }

// Verdict is the state, and the cause if it is known: "killed: out of memory (limit 4G)".
func (f *Failure) Verdict() string {
	if f.Cause == nil {
		return string(f.State)
	}
	return string(f.State) + ": " + *f.Cause
}

// Origin says which task this is and where it ran: "task 3, Slurm job 4127_3, on n1, attempt 2".
func (f *Failure) Origin() string {
	origin := fmt.Sprintf("task %d", f.Task)
	if f.SlurmJob != nil {
		origin += ", Slurm job " + *f.SlurmJob
	}
	if f.Node != nil {
		origin += ", on " + *f.Node
	}
	if f.Attempts != nil && *f.Attempts > 1 {
		origin += fmt.Sprintf(", attempt %d", *f.Attempts)
	}
	return origin
}

func (g *Group) add(f *Failure) {
	g.Count++
	if len(g.Calls) == 0 || g.Calls[len(g.Calls)-1].call != f.call {
		g.Calls = append(g.Calls, GroupCall{Log: f.call.logPattern(), call: f.call})
	}
	g.Calls[len(g.Calls)-1].tasks.Add(f.Task)
	if f.Node != nil {
		g.nodes[*f.Node] = true
	}
	if f.Item != nil && len(g.items) < maxListedNames {
		g.items = append(g.items, text.Quote(text.Shorten(*f.Item, 60)))
	}
}

// likeness is equal for the tasks of a step that failed alike.
type likeness struct {
	state                 queue.State
	exitCode              string
	cause, trace, noTrace string
}

func likenessOf(f *Failure) likeness {
	like := likeness{state: f.State, exitCode: Show(f.ExitCode), cause: excerpt.Shape(Show(f.Cause)), noTrace: f.NoTrace}
	// What a task happened to be printing when it was stopped says nothing of why.
	if f.State == queue.Failed || f.recognised {
		like.trace = excerpt.Shape(Show(f.Trace))
	}
	return like
}

// Groups yields each way in which each step failed. If a step failed in many
// thousands of ways, one of them may be yielded more than once.
func (f *Failures) Groups() iter.Seq[*Group] {
	return func(yield func(*Group) bool) {
		var held []*Group
		var heldBytes int
		groupOf := map[likeness]*Group{}
		for failure := range f.All() {
			if len(held) > 0 && (heldBytes > maxHeldBytes || byStep(held[0].First.call) != byStep(failure.call)) {
				for _, group := range held {
					if !yield(group) {
						return
					}
				}
				held, heldBytes, groupOf = nil, 0, map[likeness]*Group{}
			}
			like := likenessOf(&failure)
			if groupOf[like] == nil {
				const groupBytes = 1000
				groupOf[like] = &Group{First: failure, nodes: map[string]bool{}}
				held = append(held, groupOf[like])
				heldBytes += groupBytes + len(Show(failure.Command)) + len(Show(failure.Item)) + 2*len(Show(failure.Trace))
			}
			groupOf[like].add(&failure)
		}
		slices.Values(held)(yield)
	}
}
