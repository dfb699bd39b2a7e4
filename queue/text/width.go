package text

import "github.com/rivo/uniseg"

// Width is how many columns of a terminal a printable line takes.
func Width(line string) int { return uniseg.StringWidth(line) }

// Fitting is the start of a printable line that fits in so many columns, and at least its first character.
func Fitting(line string, columns int) string {
	for rest, state := line, -1; rest != ""; {
		fits, width := len(line)-len(rest), 0
		_, rest, width, state = uniseg.FirstGraphemeClusterInString(rest, state)
		if columns -= width; columns < 0 && fits > 0 {
			return line[:fits]
		}
	}
	return line
}
