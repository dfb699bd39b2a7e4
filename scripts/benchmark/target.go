package main

import (
	"fmt"
	"strings"
)

// quantity is something that a trial records.
type quantity struct{ name, unit string }

var (
	elapsed        = quantity{"time", "s"}
	peakMemory     = quantity{"peak memory", "MB"}
	ownCPU         = quantity{"CPU while waiting", "%"}
	totalCPU       = quantity{"the same, with its scontrol calls", "%"}
	ownMemory      = quantity{"anonymous memory", "MB"}
	firstFiles     = quantity{"file operations for one task", ""}
	furtherFiles   = quantity{"for each further task", ""}
	firstQueries   = quantity{"queries in the first minute", ""}
	laterQueries   = quantity{"queries in the second", ""}
	jobsSubmitted  = quantity{"jobs", ""}
	billedOverUsed = quantity{"CPU time billed over used", ""}

	quantities = []quantity{elapsed, peakMemory, ownCPU, totalCPU, ownMemory, firstFiles, furtherFiles, firstQueries, laterQueries, jobsSubmitted, billedOverUsed}
)

func (q quantity) format(value float64) string {
	if q == elapsed && value < 0.1 {
		return significant(value*1000) + " ms"
	}
	return strings.TrimSpace(significant(value) + " " + q.unit)
}

func significant(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

type verdict string

const (
	met         verdict = "met"
	missed      verdict = "MISSED"
	notMeasured verdict = "not measured"
	notJudged   verdict = "not judged"
)

func verdictOf(holds bool) verdict {
	if holds {
		return met
	}
	return missed
}

// target is a claim about a measure's figures.
type target struct {
	claim string
	judge func() (found string, v verdict)
}

func atMost(t *trial, q quantity, limit float64) target {
	return target{fmt.Sprintf("%s: %s ≤ %s", t.name, q.name, q.format(limit)), func() (string, verdict) {
		value, known := t.figure(q)
		if !known {
			return "", notMeasured
		}
		return q.format(value), verdictOf(value <= limit)
	}}
}

// ratio judges a's figure divided by b's.
func ratio(claim string, a, b *trial, q quantity, holds func(float64) bool) target {
	return target{claim, func() (string, verdict) {
		above, knownAbove := a.figure(q)
		below, knownBelow := b.figure(q)
		if !knownAbove || !knownBelow {
			return "", notMeasured
		}
		return significant(above/below) + "×", verdictOf(holds(above / below))
	}}
}

func faster(t, peer *trial, factor float64) target {
	claim := fmt.Sprintf("%s: ≥ %g× as fast as %s", t.name, factor, peer.name)
	return ratio(claim, peer, t, elapsed, func(found float64) bool { return found >= factor })
}

func within(t, peer *trial, q quantity, factor float64) target {
	claim := fmt.Sprintf("%s: %s ≤ %g× that of %s", t.name, q.name, factor, peer.name)
	return ratio(claim, t, peer, q, func(found float64) bool { return found <= factor })
}

// linear is what ten times the tasks may cost: ten times as much, and half again for noise.
const linear = 15
