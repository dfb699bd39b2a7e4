package page

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"kaldiq/queue/journal"
	"kaldiq/queue/report"
)

// bins is how many equal slices of time a timeline has, however many tasks ran.
const bins = 600

// timeline says when each step's tasks waited, ran and failed. Its SVG paths are in a box of Bins by 24.
type timeline struct {
	Bins  int
	Ticks []string // evenly spaced, from the left edge to the right
	Zone  string
	// Cuts marks where a long time with no call under way was cut out.
	Cuts  string
	All   lane
	Steps []stepLane
}

type lane struct {
	Running, Waiting, Failures string
	MostRunning, MostWaiting   int
}

type stepLane struct {
	*report.StepUsage
	Lane lane
	// Bars is some of its attempts, and Span the length of time that they are drawn across.
	Bars []bar
	Span report.Seconds
}

// timelineOf keeps up to mostBars attempts of each step.
func timelineOf(usage *report.Usage, mostBars int) timeline {
	t, a := timeline{Bins: bins}, newAxis(usage)
	if len(a.shown) == 0 {
		return t
	}
	t.label(a)
	var all laneMeter
	for _, step := range usage.Steps {
		var own laneMeter
		drawn := stepLane{StepUsage: step}
		for attempt := range usage.Attempts(step) {
			b := bar{Attempt: attempt}
			all.add(a, b)
			own.add(a, b)
			drawn.Bars = addNotable(drawn.Bars, b, mostBars)
		}
		drawn.Lane = own.draw()
		drawn.layOutBars()
		t.Steps = append(t.Steps, drawn)
	}
	slices.SortStableFunc(t.Steps, func(a, b stepLane) int { return cmp.Compare(a.Began(), b.Began()) })
	t.All = all.draw()
	return t
}

func (t *timeline) label(a *axis) {
	const ticks = 4
	from, layout := a.timeAt(0), time.TimeOnly
	if from.Format(time.DateOnly) != a.timeAt(1).Format(time.DateOnly) {
		layout = "Jan 2 15:04"
	}
	t.Zone = from.Format("2 Jan 2006, MST")
	for i := range ticks + 1 {
		t.Ticks = append(t.Ticks, a.timeAt(report.Seconds(i)/ticks).Format(layout))
	}
	for _, p := range a.shown[1:] {
		t.Cuts += fmt.Sprintf("M%.1f 0v24", a.placeOf(p.From))
	}
}

// axis maps the times that are shown to places from 0 to bins.
type axis struct {
	shown  report.Periods
	before []report.Seconds // for each of shown, the length of those before it
	length report.Seconds
}

func newAxis(usage *report.Usage) *axis {
	a := &axis{shown: slices.Clone(usage.Active)}
	a.shown.Merge(max(usage.Elapsed/10, 10))
	for _, p := range a.shown {
		a.before, a.length = append(a.before, a.length), a.length+p.Length()
	}
	a.length = max(a.length, 0.001)
	return a
}

func (a *axis) placeOf(t journal.Time) float64 {
	i, _ := slices.BinarySearchFunc(a.shown, t, func(p report.Period, t journal.Time) int { return cmp.Compare(p.To, t) })
	i = min(i, len(a.shown)-1)
	within := min(max(report.Seconds(t-a.shown[i].From), 0), a.shown[i].Length())
	return min(float64((a.before[i]+within)/a.length)*bins, bins)
}

// timeAt takes a part of the axis, from 0 to 1.
func (a *axis) timeAt(part report.Seconds) time.Time {
	after, _ := slices.BinarySearch(a.before, part*a.length)
	i := max(after-1, 0)
	return (a.shown[i].From + journal.Time(part*a.length-a.before[i])).Time()
}

// laneMeter has the mean number of attempts in each bin, and whether one went wrong in it.
type laneMeter struct {
	running, waiting [bins]float64
	failed           [bins]bool
}

func (m *laneMeter) add(a *axis, b bar) {
	a.spread(&m.running, b.Run)
	a.spread(&m.waiting, b.Wait)
	if last := cmp.Or(b.Ended, b.Started, b.Queued); last > 0 && b.WentWrong() {
		m.failed[min(int(a.placeOf(last)), bins-1)] = true
	}
}

func (a *axis) spread(means *[bins]float64, p report.Period) {
	if !p.Known() {
		return
	}
	from, to := a.placeOf(p.From), a.placeOf(p.To)
	for bin := int(from); float64(bin) < to; bin++ {
		means[bin] += min(to, float64(bin+1)) - max(from, float64(bin))
	}
}

// draw puts running above a line and waiting below it. Each has a scale
// of its own, because thousands may wait while a few run.
func (m *laneMeter) draw() (l lane) {
	l.Running, l.MostRunning = area(m.running[:], -15)
	l.Waiting, l.MostWaiting = area(m.waiting[:], +7)
	for bin, failed := range m.failed {
		if failed {
			l.Failures += fmt.Sprintf("M%d.5 0v3", bin)
		}
	}
	return l
}

// area is the outline of values, and the largest of them, which reaches height from the line.
func area(values []float64, height float64) (path string, most int) {
	const line = 16
	largest := slices.Max(values)
	if largest == 0 {
		return "", 0
	}
	var outline strings.Builder
	previous := float64(line)
	for i, value := range values {
		// Rounded away from the line, so that the shortest task still shows.
		if y := line + math.Copysign(math.Ceil(math.Abs(height)*value/largest-1e-9), height); y != previous {
			fmt.Fprintf(&outline, "H%dV%.0f", i, y)
			previous = y
		}
	}
	return fmt.Sprintf("M0 %d%sH%dV%[1]dZ", line, &outline, bins), max(int(math.Round(largest)), 1)
}
