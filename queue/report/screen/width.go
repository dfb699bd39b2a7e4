package screen

import (
	"strings"

	"kaldiq/queue/text"
)

// oneLine makes text safe, and of a width that can be measured.
func oneLine(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' {
			return ' '
		}
		return r
	}, text.Printable(s))
}

// wrap breaks a line at spaces. A word that is wider than a line breaks after a slash, or else anywhere.
func wrap(line string, width int) []string {
	var lines []string
	for {
		fits := len(text.Fitting(line, width))
		if fits == len(line) {
			return append(lines, line)
		}
		if space := strings.LastIndexByte(line[:fits+1], ' '); space > 0 && strings.TrimSpace(line[:space]) != "" {
			fits = space
		} else if slash := strings.LastIndexByte(line[:fits], '/'); slash > 0 {
			fits = slash + 1
		}
		lines, line = append(lines, line[:fits]), strings.TrimLeft(line[fits:], " ")
	}
}
