// Package excerpt picks the part of a task's log that says why it failed.
package excerpt

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"kaldiq/queue/tasklog"
)

// Limits on what is read and shown, whatever the log's size.
const (
	window       = 1 << 20 // bytes read, from the end
	lastLines    = 10      // shown where no error is recognised
	closingLines = 3       // shown after an error that the log went on from
	maxErrors    = 3
	maxLines     = 400
	maxBytes     = 64 << 10
)

// Excerpt is part of a log, safe to print.
type Excerpt struct {
	Text string
	// Brief is the same with the middle of each long error left out.
	Brief string
	// Recognised says that Text holds an error of a known form, and not just the last lines.
	Recognised bool
}

// Read takes the excerpt of the log at path. The log's header quotes command.
func Read(path, command string) (Excerpt, error) {
	tail, err := tasklog.ReadTail(path, window)
	return Of(tail, command), err
}

// Of takes the excerpt of a log's text.
func Of(log, command string) Excerpt {
	lines := outputLines(log, command)
	blocks := findErrors(lines)
	if len(blocks) == 0 {
		last := join(lines[max(len(lines)-lastLines, 0):])
		return Excerpt{Text: last, Brief: last}
	}
	// The error may have been caught, and the task have died of something else.
	closing := block{max(blocks[len(blocks)-1].end, len(lines)-closingLines), len(lines)}
	blocks = append(mostTelling(lines, withoutAftermath(lines, blocks)), closing)
	var ends []block
	for _, b := range blocks {
		// Kaldi says what is wrong first, and Python last.
		const head, tail = 4, 8
		split := min(b.start+head, b.end)
		ends = append(ends, block{b.start, split}, block{max(split, b.end-tail), b.end})
	}
	return Excerpt{Text: show(lines, blocks), Brief: show(lines, ends), Recognised: true}
}

func show(lines []string, blocks []block) string {
	var shown []string
	previousEnd := 0
	for _, b := range blocks {
		if b.start == b.end {
			continue
		}
		if gap := lines[previousEnd:b.start]; len(shown) > 0 && len(gap) > 1 {
			shown = append(shown, gapMark)
		} else if len(shown) > 0 {
			shown = append(shown, gap...)
		}
		shown, previousEnd = append(shown, lines[b.start:b.end]...), b.end
	}
	return join(shown)
}

const gapMark = "[...]"

// mostTelling drops repeats, as from each rank of a distributed job. Of the
// rest it keeps the first, which in a pipeline is the cause, and the last ones.
func mostTelling(lines []string, blocks []block) []block {
	seen := map[string]bool{}
	blocks = slices.DeleteFunc(blocks, func(b block) bool {
		shape := Shape(strings.Join(lines[b.start:b.end], "\n"))
		repeated := seen[shape]
		seen[shape] = true
		return repeated
	})
	return slices.Delete(blocks, 1, max(len(blocks)-maxErrors+1, 1))
}

// join leaves out the middle of what is too long, such as a runaway recursion.
func join(lines []string) string {
	head, tail, size := 0, len(lines), 0
	for head < tail && head+len(lines)-tail < maxLines && size < maxBytes {
		if head < len(lines)-tail {
			size += len(lines[head])
			head++
		} else {
			tail--
			size += len(lines[tail])
		}
	}
	if head < tail {
		lines = slices.Concat(lines[:head], []string{fmt.Sprintf("[... %d lines]", tail-head)}, lines[tail:])
	}
	// A clone, or one short line would keep the whole window in memory.
	return strings.Clone(strings.Trim(strings.Join(lines, "\n"), "\n"))
}

var wordWithDigit = regexp.MustCompile(`[[:alpha:]]*\d[[:alnum:]]*`)

// Shape is text with each word that has a digit in it made "#". Two tasks
// that fail alike differ in just such words: numbers, addresses, times, ids.
func Shape(text string) string { return wordWithDigit.ReplaceAllString(text, "#") }
