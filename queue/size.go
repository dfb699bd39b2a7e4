package queue

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Size is an amount of memory in bytes.
type Size int64

// Sizes are binary, as Slurm's are.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// ParseSize reads "4G", "4GB", "1.5g" or "500". As in Slurm, a bare number is megabytes.
func ParseSize(text string) (Size, error) {
	number, unit := strings.ToUpper(text), MiB
	for letter, size := range map[string]Size{"K": KiB, "M": MiB, "G": GiB, "T": TiB} {
		if rest, ok := strings.CutSuffix(strings.TrimSuffix(strings.ToUpper(text), "B"), letter); ok {
			number, unit = rest, size
		}
	}
	value, err := strconv.ParseFloat(number, 64)
	if err != nil || strings.Trim(number, "0123456789.") != "" || value*float64(unit) > 1<<60 {
		return 0, fmt.Errorf("%q is not a size; write it like 4G or 500M", text)
	}
	return Size(value * float64(unit)), nil
}

// Megabytes rounds up, so that a request is never less than was asked for.
func (s Size) Megabytes() int64 { return int64((s + MiB - 1) / MiB) }

// Flag writes the size as Slurm and --mem take it: whole gigabytes or megabytes.
func (s Size) Flag() string {
	if s%GiB == 0 && s > 0 {
		return fmt.Sprintf("%dG", s/GiB)
	}
	return fmt.Sprintf("%dM", s.Megabytes())
}

// String is short, for people: 500M, 4G, 15.6G.
func (s Size) String() string {
	if s < 10*GiB {
		return s.Flag()
	}
	return strconv.FormatFloat(math.Round(float64(s)/float64(GiB)*10)/10, 'f', -1, 64) + "G"
}
