package report

import (
	"cmp"
	"slices"

	"kaldiq/queue/journal"
)

// Period is a stretch of time.
type Period struct{ From, To journal.Time }

// latestTime is centuries away. Only damage gives a later one, and sums of such times overflow.
const latestTime = 1e10

// Known reports whether both ends are known, and in order.
func (p Period) Known() bool { return 0 < p.From && p.From <= p.To && p.To < latestTime }

// Length is for a period that is known.
func (p Period) Length() Seconds { return Seconds(p.To - p.From) }

// Cover widens p to include other.
func (p *Period) Cover(other Period) {
	if !p.Known() {
		*p = other
	} else if other.Known() {
		*p = Period{min(p.From, other.From), max(p.To, other.To)}
	}
}

// runOf is when an attempt ran.
func runOf(a *journal.Attempt) Period { return Period{a.Started, a.Ended} }

// waitOf is when an attempt was queued. The node's clock may be behind the
// client's, which must not make the wait negative.
func waitOf(a *journal.Attempt) Period { return Period{min(a.Queued, a.Started), a.Started} }

// Periods is a union of periods. Those of tasks mostly overlap, so it stays small.
type Periods []Period

func (s *Periods) add(p Period) {
	if !p.Known() {
		return
	}
	if len(*s) == cap(*s) {
		s.Merge(0)
		*s = slices.Grow(*s, len(*s)/4+64)
	}
	*s = append(*s, p)
}

// Merge leaves the periods sorted, and more than gap apart.
func (s *Periods) Merge(gap Seconds) {
	slices.SortFunc(*s, func(a, b Period) int { return cmp.Compare(a.From, b.From) })
	merged := (*s)[:0]
	for _, p := range *s {
		if last := len(merged) - 1; last >= 0 && Seconds(p.From-merged[last].To) <= gap {
			merged[last].Cover(p)
		} else {
			merged = append(merged, p)
		}
	}
	*s = merged
}

// Length counts what overlaps once.
func (s *Periods) Length() Seconds {
	s.Merge(0)
	var total Seconds
	for _, p := range *s {
		total += p.Length()
	}
	return total
}
