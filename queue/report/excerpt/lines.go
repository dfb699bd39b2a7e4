package excerpt

import (
	"slices"
	"strings"
	"unicode/utf8"

	"kaldiq/queue/text"
)

const (
	maxLineBytes = 2000
	// maxLinesRead bounds the memory for a window of very short lines.
	maxLinesRead = 50_000
	binaryMark   = "[binary data]"
)

// outputLines is what the command itself printed, as a terminal would have left it.
func outputLines(log, command string) []string {
	for excess := strings.Count(log, "\n") - maxLinesRead; excess > 0; excess-- {
		_, log, _ = strings.Cut(log, "\n")
	}
	lines := withoutFooter(withoutHeader(strings.Split(log, "\n"), command))
	for i, line := range lines {
		lines[i] = clean(line)
	}
	lines = slices.CompactFunc(lines, func(a, b string) bool { return a == binaryMark && b == binaryMark })
	return withoutBlankEnd(lines)
}

// withoutHeader drops the node, the time and the command, which the report gives anyway.
func withoutHeader(lines []string, command string) []string {
	if len(lines) < 3 || !strings.HasPrefix(lines[0], "# Running on ") || !strings.HasPrefix(lines[1], "# Started at ") {
		return lines
	}
	longest := min(3+strings.Count(command, "\n"), len(lines))
	return lines[skipWhile(lines[:longest], 2, func(line string) bool { return strings.HasPrefix(line, "#") }):]
}

func withoutFooter(lines []string) []string {
	for {
		lines = withoutBlankEnd(lines)
		if len(lines) == 0 || !hasAnyPrefix(lines[len(lines)-1], "# Finished at ", "# Ended (code ", "# Accounting: ", "# kaldiq error: ") {
			return lines
		}
		lines = lines[:len(lines)-1]
	}
}

func withoutBlankEnd(lines []string) []string {
	for len(lines) > 0 && lines[len(lines)-1] == "" {
		lines = lines[:len(lines)-1]
	}
	return lines
}

func clean(line string) string {
	// A progress bar redraws its line after each carriage return.
	line = strings.TrimRight(line, " \t\r")
	line = line[strings.LastIndexByte(line, '\r')+1:]
	if len(line) > maxLineBytes {
		// Both ends are kept: an error may follow output that had no newline.
		line = strings.ToValidUTF8(line[:maxLineBytes/2]+" "+gapMark+" "+line[len(line)-maxLineBytes/2:], "\uFFFD")
	}
	if !strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' || r > '~' }) {
		return line
	}
	line = text.Printable(line)
	if garbled := strings.Count(line, "\uFFFD"); garbled > 3 && garbled*4 > utf8.RuneCountInString(line) {
		// Kaldi writes binary archives to stdout, and its errors right after them.
		if rest := line[strings.LastIndex(line, "\uFFFD")+len("\uFFFD"):]; len(rest) > 20 {
			return binaryMark + " " + rest
		}
		return binaryMark
	}
	return line
}

func hasAnyPrefix(line string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
}
