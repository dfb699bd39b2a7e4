package report

import (
	"cmp"
	"slices"

	"kaldiq/queue/journal"
)

// period is a stretch of time.
type period struct{ from, to journal.Time }

// latestTime is centuries away. Only damage gives a later one, and sums of such times overflow.
const latestTime = 1e10

// known reports whether both ends are known, and in order.
func (p period) known() bool { return 0 < p.from && p.from <= p.to && p.to < latestTime }

func (p period) length() Seconds { return Seconds(p.to - p.from) }

// cover widens p to include other.
func (p *period) cover(other period) {
	if !p.known() {
		*p = other
	} else if other.known() {
		*p = period{min(p.from, other.from), max(p.to, other.to)}
	}
}

// runOf is when an attempt ran.
func runOf(a *journal.Attempt) period { return period{a.Started, a.Ended} }

// waitOf is when an attempt was queued. The node's clock may be behind the
// client's, which must not make the wait negative.
func waitOf(a *journal.Attempt) period { return period{min(a.Queued, a.Started), a.Started} }

// periods is a union of periods. Those of tasks mostly overlap, so it stays small.
type periods []period

func (s *periods) add(p period) {
	if !p.known() {
		return
	}
	if len(*s) == cap(*s) {
		s.merge()
		*s = slices.Grow(*s, len(*s)/4+64)
	}
	*s = append(*s, p)
}

// merge leaves the periods sorted and disjoint.
func (s *periods) merge() {
	slices.SortFunc(*s, func(a, b period) int { return cmp.Compare(a.from, b.from) })
	merged := (*s)[:0]
	for _, p := range *s {
		if last := len(merged) - 1; last >= 0 && p.from <= merged[last].to {
			merged[last].cover(p)
		} else {
			merged = append(merged, p)
		}
	}
	*s = merged
}

func (s *periods) length() Seconds {
	s.merge()
	var total Seconds
	for _, p := range *s {
		total += p.length()
	}
	return total
}
