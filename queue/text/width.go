package text

import "github.com/rivo/uniseg"

// Width is how many columns of a terminal a printable line takes.
func Width(line string) int { return uniseg.StringWidth(line) }

// Fitting is the start of a printable line that fits in so many columns, and at least its first character.
func Fitting(line string, columns int) string {
	for rest, state := line, -1; rest != ""; {
		var width int
		fits := len(line) - len(rest)
		_, rest, width, state = uniseg.FirstGraphemeClusterInString(rest, state)
		if columns -= width; columns < 0 && fits > 0 {
			return line[:fits]
		}
	}
	return line
}

// Shorten cuts a line to so many columns, and marks the cut.
func Shorten(line string, columns int) string {
	const mark = "..."
	if Fitting(line, columns) == line {
		return line
	}
	return Fitting(line, columns-len(mark)) + mark
}
