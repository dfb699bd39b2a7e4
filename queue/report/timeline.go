package report

import (
	"cmp"
	"slices"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// Bins is how many equal slices of time a Timeline has, however many tasks ran.
const Bins = 600

// Timeline says when each step's tasks waited, ran and failed. Places on it are
// in bins, from 0 to Bins. Long times with no call under way are cut out.
type Timeline struct {
	All   Lane
	Steps []StepLane
	// Cuts are the places where time was cut out.
	Cuts []float64

	axis axis
}

// Lane is the bins from First on in which something happened.
type Lane struct {
	First int
	// Running and Waiting are the mean number of attempts in each bin.
	Running, Waiting []float64
	// Failures are the bins in which an attempt went wrong.
	Failures []int
}

// StepLane is one step on the timeline.
type StepLane struct {
	*StepUsage
	Lane
	// Notable is some of its attempts, by start: those that went wrong, then the longest.
	Notable []Bar
}

// Bar is one attempt.
type Bar struct {
	Log, Node, Cause string
	State            queue.State
	WentWrong        bool
	// Queued is when it started, if the wait is unknown.
	Queued     journal.Time
	Wait, Wall Seconds
}

// TimeAt is the time at a place on the timeline.
func (t *Timeline) TimeAt(place float64) time.Time { return t.axis.timeAt(place).Time() }

// Timeline reads the journals again, now that the run's extent is known. It
// keeps up to maxBars attempts of each step.
func (u *Usage) Timeline(maxBars int) *Timeline {
	timeline := &Timeline{axis: newAxis(u.active, u.Elapsed)}
	if len(timeline.axis.shown) == 0 {
		return timeline
	}
	for _, p := range timeline.axis.shown[1:] {
		timeline.Cuts = append(timeline.Cuts, timeline.axis.placeOf(p.from))
	}
	all := laneMeter{axis: &timeline.axis}
	for _, step := range u.Steps {
		lane, notable := laneMeter{axis: &timeline.axis}, notableAttempts{limit: maxBars}
		for _, c := range step.calls {
			for _, record := range u.tree.records(c) {
				if record.Attempt != nil {
					all.add(record.Attempt)
					lane.add(record.Attempt)
					notable.add(c, record.Attempt)
				}
			}
		}
		timeline.Steps = append(timeline.Steps, StepLane{step, lane.lane(), notable.bars()})
	}
	slices.SortStableFunc(timeline.Steps, func(a, b StepLane) int { return cmp.Compare(a.First, b.First) })
	timeline.All = all.lane()
	return timeline
}

// axis maps the times that are shown to places from 0 to Bins.
type axis struct {
	shown  []period
	before []Seconds // for each of shown, the length of those before it
	length Seconds
}

func newAxis(active periods, elapsed Seconds) axis {
	longestGap := max(elapsed/10, 10)
	var a axis
	for _, p := range active {
		if last := len(a.shown) - 1; last >= 0 && Seconds(p.from-a.shown[last].to) <= longestGap {
			a.shown[last].cover(p)
		} else {
			a.shown = append(a.shown, p)
		}
	}
	for _, p := range a.shown {
		a.before, a.length = append(a.before, a.length), a.length+p.length()
	}
	a.length = max(a.length, 0.001)
	return a
}

func (a *axis) placeOf(t journal.Time) float64 {
	i, _ := slices.BinarySearchFunc(a.shown, t, func(p period, t journal.Time) int { return cmp.Compare(p.to, t) })
	i = min(i, len(a.shown)-1)
	within := min(max(Seconds(t-a.shown[i].from), 0), a.shown[i].length())
	return min(float64((a.before[i]+within)/a.length)*Bins, Bins)
}

func (a *axis) timeAt(place float64) journal.Time {
	if len(a.shown) == 0 {
		return 0
	}
	offset := Seconds(place/Bins) * a.length
	after, _ := slices.BinarySearch(a.before, offset)
	i := max(after-1, 0)
	return a.shown[i].from + journal.Time(offset-a.before[i])
}

// laneMeter keeps the change from each bin to the next, so that an attempt
// costs the same however many bins it covers.
type laneMeter struct {
	axis             *axis
	running, waiting [Bins + 2]float64
	failed           [Bins]bool
}

func (m *laneMeter) add(attempt *journal.Attempt) {
	m.spread(&m.running, runOf(attempt))
	m.spread(&m.waiting, waitOf(attempt))
	if last := cmp.Or(attempt.Ended, attempt.Started, attempt.Queued); last > 0 && wentWrong(attempt) {
		m.failed[min(int(m.axis.placeOf(last)), Bins-1)] = true
	}
}

// wentWrong is false for a run that --continue followed: that is how such a task is meant to go.
func wentWrong(a *journal.Attempt) bool { return a.State != queue.Completed && !a.Continued }

func (m *laneMeter) spread(changes *[Bins + 2]float64, p period) {
	if !p.known() {
		return
	}
	change := func(t journal.Time, by float64) {
		place := m.axis.placeOf(t)
		bin := int(place)
		late := place - float64(bin)
		changes[bin] += by * (1 - late)
		changes[bin+1] += by * late
	}
	change(p.from, +1)
	change(p.to, -1)
}

func (m *laneMeter) lane() Lane {
	var lane Lane
	var running, waiting [Bins]float64
	var runningNow, waitingNow float64
	first, end := Bins, Bins
	for bin := range Bins {
		runningNow, waitingNow = runningNow+m.running[bin], waitingNow+m.waiting[bin]
		running[bin], waiting[bin] = withoutNoise(runningNow), withoutNoise(waitingNow)
		if running[bin] > 0 || waiting[bin] > 0 {
			first, end = min(first, bin), bin+1
		}
		if m.failed[bin] {
			lane.Failures = append(lane.Failures, bin)
		}
	}
	lane.First, lane.Running, lane.Waiting = first, slices.Clone(running[first:end]), slices.Clone(waiting[first:end])
	return lane
}

// withoutNoise drops what rounding leaves of sums that cancel.
func withoutNoise(mean float64) float64 {
	if mean < 1e-7 {
		return 0
	}
	return mean
}

// notableAttempts keeps the attempts most worth a bar of their own.
type notableAttempts struct {
	limit int
	kept  []Bar
}

func (n *notableAttempts) add(c *call, a *journal.Attempt) {
	run := runOf(a)
	if !run.known() {
		return
	}
	whole := run
	whole.cover(waitOf(a))
	n.kept = append(n.kept, Bar{
		Log: c.logOf(a.Task), Node: a.Node, Cause: a.Message, State: a.State, WentWrong: wentWrong(a),
		Queued: whole.from, Wait: Seconds(run.from - whole.from), Wall: run.length(),
	})
	if len(n.kept) > 4*n.limit {
		n.trim()
	}
}

func (n *notableAttempts) trim() {
	rank := func(b Bar) Seconds {
		if b.WentWrong {
			return latestTime + b.Wall
		}
		return b.Wall
	}
	slices.SortFunc(n.kept, func(a, b Bar) int { return cmp.Compare(rank(b), rank(a)) })
	n.kept = n.kept[:min(len(n.kept), n.limit)]
}

func (n *notableAttempts) bars() []Bar {
	n.trim()
	return slices.SortedFunc(slices.Values(n.kept), func(a, b Bar) int { return cmp.Compare(Seconds(a.Queued)+a.Wait, Seconds(b.Queued)+b.Wait) })
}
