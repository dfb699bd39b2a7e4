package queue

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ParseTasks reads a set as people type it: 3, or 7,1-4.
func ParseTasks(typed string) (TaskSet, error) {
	var spans []Span
	for part := range strings.SplitSeq(typed, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 31)
		last, errLast := strconv.ParseUint(to, 10, 31)
		if errFirst != nil || errLast != nil || first == 0 || first > last {
			return nil, fmt.Errorf("%q is not a set of tasks, which count from 1; write it like 3, or 1-4,7", typed)
		}
		spans = append(spans, Span{Task(first), Task(last)})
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
