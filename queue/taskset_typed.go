package queue

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// ParseTasks reads a set as people type it: 3, or 7,1-4.
func ParseTasks(typed string) (TaskSet, error) {
	var spans []Span
	for part := range strings.SplitSeq(typed, ",") {
		span, ok := parseSpan(strings.TrimSpace(part))
		if !ok || span.First == 0 {
			return nil, fmt.Errorf("%q is not a set of tasks, which count from 1; write it like 3, or 1-4,7", typed)
		}
		spans = append(spans, span)
	}
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	set := TaskSet{spans[0]}
	for _, span := range spans[1:] {
		if previous := &set[len(set)-1]; span.First <= previous.Last+1 {
			previous.Last = max(previous.Last, span.Last)
		} else {
			set = append(set, span)
		}
	}
	return set, nil
}
