package screen

import (
	"strings"

	"kaldiq/queue/text"
)

var blanks = strings.NewReplacer("\n", " ", "\t", " ")

// oneLine makes text safe, and of a width that can be measured.
func oneLine(s string) string { return blanks.Replace(text.Printable(s)) }

// wrap breaks a line at spaces. A word that is wider than a line breaks after a slash, or else anywhere.
func wrap(line string, width int) []string {
	var lines []string
	for line != "" {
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
	return lines
}
