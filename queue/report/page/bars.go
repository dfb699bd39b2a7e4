package page

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/report"
)

// percent is a place or a length in a chart, as a part of its width.
type percent float64

func (p percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

// bar is one attempt.
type bar struct {
	report.Attempt
	Left, WaitWidth, RunWidth percent
}

// WentWrong is false for a run that --continue followed: that is how such a task is meant to go.
func (b bar) WentWrong() bool { return b.State != queue.Completed && !b.Continued }

// addNotable keeps the bars that are most worth showing: those that went wrong, and then the longest.
func addNotable(kept []bar, b bar, most int) []bar {
	if !b.Run.Known() {
		return kept
	}
	if !b.Wait.Known() {
		b.Wait.From = b.Run.From
	}
	place := sort.Search(len(kept), func(i int) bool {
		if b.WentWrong() != kept[i].WentWrong() {
			return b.WentWrong()
		}
		return b.Run.Length() > kept[i].Run.Length()
	})
	kept = slices.Insert(kept, place, b)
	return kept[:min(len(kept), most)]
}

// layOutBars sorts a step's bars by their start, and draws them across the time that they span.
func (s *stepLane) layOutBars() {
	slices.SortFunc(s.Bars, func(a, b bar) int { return cmp.Compare(a.Run.From, b.Run.From) })
	var whole report.Period
	for _, b := range s.Bars {
		whole.Cover(report.Period{From: b.Wait.From, To: b.Run.To})
	}
	s.Span = max(whole.Length(), 0.001)
	width := func(length report.Seconds) percent { return percent(100 * length / s.Span) }
	for i := range s.Bars {
		b := &s.Bars[i]
		b.Log = strings.TrimPrefix(b.Log, s.Experiment+"/") // the step's own row has that
		b.Left, b.WaitWidth, b.RunWidth = width(report.Seconds(b.Wait.From-whole.From)), width(b.Wait.Length()), width(b.Run.Length())
	}
}

// memoryBars is a step's three sizes, against the largest of them. Unknown is 0.
type memoryBars struct {
	Peak, Requested, Granted percent
	// Tight says that the step came within a tenth of its limit, or was killed for memory.
	Tight bool
}

func memoryBarsOf(step *report.StepUsage) memoryBars {
	size := func(bytes *report.Bytes) percent { return percent(report.OrZero(bytes)) }
	peak, requested, granted := size(step.PeakMemory), size(step.RequestedMemory), size(step.GrantedMemory)
	scale, limit := 100/max(peak, requested, granted, 1), max(requested, granted)
	return memoryBars{peak * scale, requested * scale, granted * scale, step.MemoryKills > 0 || limit > 0 && peak > 0.9*limit}
}
