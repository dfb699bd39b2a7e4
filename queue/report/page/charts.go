package page

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"kaldiq/queue/report"
)

// percent is a place or a length in a chart, as a part of its width.
type percent float64

func (p percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

type timelineView struct {
	Bins  int
	Ticks []string // evenly spaced, from the left edge to the right
	Zone  string
	Cuts  string // an SVG path
	All   laneView
	Steps []stepView
}

// laneView's paths are in a box of report.Bins by 24.
type laneView struct {
	Running, Waiting, Failures string
	MostRunning, MostWaiting   int
}

type stepView struct {
	*report.StepUsage
	Lane laneView
	Bars []barView
	// Span is the length of time that Bars are drawn across.
	Span report.Seconds
}

type barView struct {
	report.Bar
	Left, WaitWidth, WallWidth percent
}

func viewOf(timeline *report.Timeline) timelineView {
	const ticks = 4
	v := timelineView{Bins: report.Bins, All: laneViewOf(timeline.All)}
	from, to := timeline.TimeAt(0), timeline.TimeAt(report.Bins)
	layout := time.TimeOnly
	if from.YearDay() != to.YearDay() || from.Year() != to.Year() {
		layout = "Jan 2 15:04"
	}
	v.Zone = from.Format("2 Jan 2006, MST")
	for i := range ticks + 1 {
		v.Ticks = append(v.Ticks, timeline.TimeAt(float64(i)*report.Bins/ticks).Format(layout))
	}
	for _, place := range timeline.Cuts {
		v.Cuts += fmt.Sprintf("M%.1f 0v24", place)
	}
	for _, step := range timeline.Steps {
		v.Steps = append(v.Steps, stepViewOf(step))
	}
	return v
}

// laneViewOf draws running above a line and waiting below it. Each has a scale
// of its own, because thousands may wait while a few run.
func laneViewOf(lane report.Lane) laneView {
	var v laneView
	v.Running, v.MostRunning = area(lane.First, lane.Running, -15)
	v.Waiting, v.MostWaiting = area(lane.First, lane.Waiting, +7)
	for _, bin := range lane.Failures {
		v.Failures += fmt.Sprintf("M%d.5 0v3", bin)
	}
	return v
}

// area is the outline of values, and the largest of them, which reaches height from the line.
func area(first int, values []float64, height float64) (path string, most int) {
	const line = 16
	if len(values) == 0 || slices.Max(values) == 0 {
		return "", 0
	}
	largest := slices.Max(values)
	var outline strings.Builder
	fmt.Fprintf(&outline, "M%d %d", first, line)
	previous := float64(line)
	for i, value := range values {
		// Rounded away from the line, so that the shortest task still shows.
		if y := line + math.Copysign(math.Ceil(math.Abs(height)*value/largest-1e-9), height); y != previous {
			fmt.Fprintf(&outline, "H%dV%.0f", first+i, y)
			previous = y
		}
	}
	fmt.Fprintf(&outline, "H%dV%dZ", first+len(values), line)
	return outline.String(), max(int(math.Round(largest)), 1)
}

func stepViewOf(step report.StepLane) stepView {
	from, to := report.Seconds(math.Inf(+1)), report.Seconds(0)
	for _, bar := range step.Notable {
		queued := report.Seconds(bar.Queued)
		from, to = min(from, queued), max(to, queued+bar.Wait+bar.Wall)
	}
	v := stepView{StepUsage: step.StepUsage, Lane: laneViewOf(step.Lane), Span: max(to-from, 0.001)}
	width := func(length report.Seconds) percent { return percent(100 * length / v.Span) }
	for _, bar := range step.Notable {
		bar.Log = strings.TrimPrefix(bar.Log, step.Experiment+"/") // the step's own row has that
		v.Bars = append(v.Bars, barView{bar, width(report.Seconds(bar.Queued) - from), width(bar.Wait), width(bar.Wall)})
	}
	return v
}

// memoryBars is a step's three sizes, against the largest of them. Unknown is 0.
type memoryBars struct {
	Peak, Requested, Granted percent
	// Tight says that the step came within a tenth of its limit, or was killed for memory.
	Tight bool
}

func memoryBarsOf(step *report.StepUsage) memoryBars {
	size := func(bytes *report.Bytes) percent {
		if bytes == nil {
			return 0
		}
		return percent(*bytes)
	}
	peak, requested, granted := size(step.PeakMemory), size(step.RequestedMemory), size(step.GrantedMemory)
	scale, limit := 100/max(peak, requested, granted, 1), max(requested, granted)
	return memoryBars{peak * scale, requested * scale, granted * scale, step.MemoryKills > 0 || limit > 0 && peak > 0.9*limit}
}
