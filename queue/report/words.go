package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"kaldiq/queue"
)

// Unknown stands in a table for what was not measured.
const Unknown = "?"

// Count is a number with its noun: "1 task", "3 tasks".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// Some lists the first few of many names.
func Some(names []string, most int) string {
	return andMore(names[:min(len(names), most)], len(names)-most)
}

func andMore(names []string, more int) string {
	if len(names) == 0 || more <= 0 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
}

// Seconds is a length of time.
type Seconds float64

// String has two or three significant figures: 0.04s, 12s, 3m05s, 7h20m, 412h.
func (s Seconds) String() string {
	whole := int64(math.Round(float64(s)))
	minutes := (whole + 30) / 60
	switch {
	case s == 0:
		return "0s"
	case s < 0.005:
		return "<0.01s"
	case s < 0.995:
		return fmt.Sprintf("%.2fs", float64(s))
	case s < 9.95:
		return fmt.Sprintf("%.1fs", float64(s))
	case whole < 60:
		return fmt.Sprintf("%ds", whole)
	case whole < 3600:
		return fmt.Sprintf("%dm%02ds", whole/60, whole%60)
	case minutes < 100*60:
		return fmt.Sprintf("%dh%02dm", minutes/60, minutes%60)
	}
	return fmt.Sprintf("%dh", (minutes+30)/60)
}

// Share is a fraction of a whole; 1 is all of it.
type Share float64

func (s Share) String() string { return fmt.Sprintf("%.0f%%", 100*float64(s)) }

// Bytes is an amount of memory.
type Bytes queue.Size

// String is as short as a measurement deserves: 312M, 1.4G, 16G.
func (b Bytes) String() string {
	if size := queue.Size(b); size < queue.GiB {
		return size.Flag()
	}
	return strconv.FormatFloat(math.Round(float64(b)/float64(queue.GiB)*10)/10, 'f', -1, 64) + "G"
}

// Show writes a value that may be unknown.
func Show[Value Seconds | Share | Bytes | int | string](value *Value) string {
	if value == nil {
		return Unknown
	}
	return fmt.Sprint(*value)
}

// Known turns the journal's "zero is unknown" into JSON's null.
func Known[Value comparable](value Value) *Value {
	var zero Value
	if value == zero {
		return nil
	}
	return &value
}

// OrZero takes what is unknown for nothing.
func OrZero[Value any](value *Value) (zero Value) {
	if value == nil {
		return zero
	}
	return *value
}
