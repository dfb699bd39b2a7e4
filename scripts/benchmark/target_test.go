package main

import (
	"errors"
	"testing"
)

func TestTargetsAreJudgedOnMediansOfTrialsThatWorked(t *testing.T) {
	took := func(seconds ...float64) *trial { return &trial{samples: map[quantity][]float64{elapsed: seconds}} }
	broken := took(0.001)
	broken.failure = errors.New("a task left no log")
	for name, test := range map[string]struct {
		target target
		found  string
		want   verdict
	}{
		"under a limit":    {atMost(took(9, 0.02, 0.05), elapsed, 0.1), "50 ms", met},
		"over a limit":     {atMost(took(0.1, 0.3), elapsed, 0.1), "0.2 s", missed},
		"fast enough":      {faster(took(1), took(12), 10), "12×", met},
		"not fast enough":  {faster(took(2), took(12), 10), "6×", missed},
		"near a floor":     {within(took(3), took(2), elapsed, 1.5), "1.5×", met},
		"far from a floor": {within(took(4), took(2), elapsed, 1.5), "2×", missed},
		"a missing peer":   {faster(took(1), took(), 10), "", notMeasured},
		"a failed trial":   {atMost(broken, elapsed, 1), "", notMeasured},
	} {
		if found, v := test.target.judge(); found != test.found || v != test.want {
			t.Errorf("%s: got %q, %s; want %q, %s", name, found, v, test.found, test.want)
		}
	}
}
