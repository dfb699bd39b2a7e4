package screen

import (
	"strings"
	"unicode"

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

// widthOf is how many columns a line takes.
func widthOf(line string) int {
	width := 0
	for _, r := range line {
		width += runeWidth(r)
	}
	return width
}

func runeWidth(r rune) int {
	switch {
	case r < 0x300:
		return 1
	case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		return 0
	case r >= 0x2E80 && r <= 0xA4CF, // Chinese and Japanese
		r >= 0xAC00 && r <= 0xD7A3,   // Korean
		r >= 0xF900 && r <= 0xFAFF,   // more ideographs
		r >= 0xFF01 && r <= 0xFF60,   // full-width forms
		r >= 0x1F300 && r <= 0x1FAFF, // emoji
		r >= 0x20000 && r <= 0x3FFFD:
		return 2
	}
	return 1
}

// wrap breaks a line at spaces, and inside a word that is wider than a line.
func wrap(line string, width int) []string {
	var lines []string
	for {
		fits := fitting(line, width)
		if fits == len(line) {
			return append(lines, line)
		}
		if space := strings.LastIndexByte(line[:fits+1], ' '); space > 0 && strings.TrimSpace(line[:space]) != "" {
			fits = space
		}
		lines, line = append(lines, line[:fits]), strings.TrimLeft(line[fits:], " ")
	}
}

// fitting is how many bytes of line fit in width columns; at least one character's.
func fitting(line string, width int) int {
	for i, r := range line {
		if width -= runeWidth(r); width < 0 && i > 0 {
			return i
		}
	}
	return len(line)
}
