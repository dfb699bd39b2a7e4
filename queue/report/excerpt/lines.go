package excerpt

import (
	"slices"
	"strings"
	"unicode/utf8"

	"kaldiq/queue/tasklog"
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
	log = tasklog.Output(log, command)
	for excess := strings.Count(log, "\n") - maxLinesRead; excess > 0; excess-- {
		_, log, _ = strings.Cut(log, "\n")
	}
	lines := strings.Split(log, "\n")
	for i, line := range lines {
		lines[i] = clean(line)
	}
	lines = slices.CompactFunc(lines, func(a, b string) bool { return a == binaryMark && b == binaryMark })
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
