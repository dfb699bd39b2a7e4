package queue

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Task is a task's number: the value that replaces JOB.
type Task int

// MaxTasks is the most tasks that one call may have.
const MaxTasks = 1_000_000

// Span is the tasks from First to Last, both included.
type Span struct{ First, Last Task }

// Len is the number of tasks in the span.
func (s Span) Len() int { return int(s.Last-s.First) + 1 }

// TaskSet is a set of tasks kept as sorted, disjoint spans, so that a million
// tasks in a row cost two numbers. Its text form is "1-40,42".
type TaskSet []Span

// Range returns the tasks from first to last.
func Range(first, last Task) TaskSet { return TaskSet{{first, last}} }

// Len is the number of tasks in the set.
func (s TaskSet) Len() int {
	n := 0
	for _, span := range s {
		n += span.Len()
	}
	return n
}

// All yields the tasks in ascending order.
func (s TaskSet) All() iter.Seq[Task] {
	return func(yield func(Task) bool) {
		for _, span := range s {
			for t := span.First; t <= span.Last; t++ {
				if !yield(t) {
					return
				}
			}
		}
	}
}

// At returns the task at a position in the set, from 0.
func (s TaskSet) At(position int) Task {
	for ; position >= s[0].Len(); s = s[1:] {
		position -= s[0].Len()
	}
	return s[0].First + Task(position)
}

// search finds the span that holds t, or else where one would go.
func (s TaskSet) search(t Task) (int, bool) {
	return slices.BinarySearchFunc(s, t, func(span Span, t Task) int {
		switch {
		case span.Last < t:
			return -1
		case span.First > t:
			return 1
		}
		return 0
	})
}

// Has reports whether t is in the set.
func (s TaskSet) Has(t Task) bool {
	_, found := s.search(t)
	return found
}

// Shared returns the tasks that are in both sets.
func (s TaskSet) Shared(other TaskSet) (both TaskSet) {
	for _, span := range s {
		for i, _ := other.search(span.First); i < len(other) && other[i].First <= span.Last; i++ {
			both = append(both, Span{max(span.First, other[i].First), min(span.Last, other[i].Last)})
		}
	}
	return both
}

// Where returns the tasks that pass a test.
func (s TaskSet) Where(passes func(Task) bool) (kept TaskSet) {
	for t := range s.All() {
		if passes(t) {
			kept.Add(t)
		}
	}
	return kept
}

// Add puts t in the set.
func (s *TaskSet) Add(t Task) { s.AddAll(Range(t, t)) }

// AddAll puts another set's tasks in the set.
func (s *TaskSet) AddAll(other TaskSet) {
	for _, span := range other {
		// It takes the place of the spans that it overlaps or touches.
		from, _ := s.search(span.First - 1)
		to := from
		for ; to < len(*s) && (*s)[to].First <= span.Last+1; to++ {
			span = Span{min(span.First, (*s)[to].First), max(span.Last, (*s)[to].Last)}
		}
		*s = slices.Replace(*s, from, to, span)
	}
}

// Remove takes t out of the set, and reports whether it was there.
func (s *TaskSet) Remove(t Task) bool {
	set := *s
	i, found := set.search(t)
	switch {
	case !found:
	case set[i].Len() == 1 && i == 0: // the usual case, which must not move the rest
		*s = set[1:]
	case set[i].Len() == 1:
		*s = slices.Delete(set, i, i+1)
	case set[i].First == t:
		set[i].First++
	case set[i].Last == t:
		set[i].Last--
	default:
		*s = slices.Insert(set, i+1, Span{t + 1, set[i].Last})
		(*s)[i].Last = t - 1
	}
	return found
}

// Lowest returns a new set of the n lowest tasks.
func (s TaskSet) Lowest(n int) (lowest TaskSet) {
	for _, span := range s {
		if n <= 0 {
			break
		}
		span.Last = min(span.Last, span.First+Task(n)-1)
		lowest = append(lowest, span)
		n -= span.Len()
	}
	return lowest
}

// SetOf returns the set of these tasks.
func SetOf(tasks ...Task) (set TaskSet) {
	for _, task := range tasks {
		set.Add(task)
	}
	return set
}

func (s TaskSet) String() string {
	var text []byte
	for i, span := range s {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(span.First), 10)
		if span.Last > span.First {
			text = strconv.AppendInt(append(text, '-'), int64(span.Last), 10)
		}
	}
	return string(text)
}

// MarshalText implements encoding.TextMarshaler.
func (s TaskSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText accepts only ascending spans, as String writes them, and no more than MaxTasks.
func (s *TaskSet) UnmarshalText(text []byte) error {
	*s = nil
	if len(text) == 0 {
		return nil
	}
	total, previous := 0, Task(-1)
	for part := range strings.SplitSeq(string(text), ",") {
		span, ok := parseSpan(part)
		total += span.Len()
		if !ok || span.First <= previous || total > MaxTasks {
			return fmt.Errorf("bad task range %q", part)
		}
		*s, previous = append(*s, span), span.Last
	}
	return nil
}

// ParseTasks reads a set as people type it: 3, or 7,1-4.
func ParseTasks(typed string) (set TaskSet, err error) {
	for part := range strings.SplitSeq(typed, ",") {
		span, ok := parseSpan(strings.TrimSpace(part))
		if !ok || span.First == 0 {
			return nil, fmt.Errorf("%q is not a set of tasks, which count from 1; write it like 3, or 1-4,7", typed)
		}
		set.AddAll(TaskSet{span})
	}
	return set, nil
}

// parseSpan reads "3" or "1-4".
func parseSpan(text string) (span Span, ok bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(from, 10, 31)
	last, errLast := strconv.ParseUint(to, 10, 31)
	return Span{Task(first), Task(last)}, errFirst == nil && errLast == nil && first <= last
}

// Hull is the shortest span that has all of the tasks.
func (s TaskSet) Hull() Span {
	if len(s) == 0 {
		return Span{First: 1, Last: 1}
	}
	return Span{First: s[0].First, Last: s[len(s)-1].Last}
}
