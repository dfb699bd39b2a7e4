package report

import (
	"cmp"
	"path/filepath"
	"strings"
	"unicode"

	"kaldiq/queue"
)

const digits = "0123456789"

// StepOf is a log's name without its numbers: acc.3.JOB.log is acc. Digits
// before a letter are part of a word, as in utt2dur and train_10k.
func StepOf(log, variable string) string {
	if filepath.IsAbs(log) {
		return log
	}
	const separators = "._-"
	rest := strings.TrimSuffix(filepath.Base(queue.Fill(log, variable, 0)), ".log")
	var step strings.Builder
	for start := strings.IndexAny(rest, digits); start >= 0; start = strings.IndexAny(rest, digits) {
		after := strings.TrimLeft(rest[start:], digits)
		if after != "" && unicode.IsLetter(rune(after[0])) {
			step.WriteString(strings.TrimSuffix(rest, after))
		} else {
			step.WriteString(strings.TrimRight(rest[:start], separators))
		}
		rest = after
	}
	return cmp.Or(strings.Trim(step.String()+rest, separators), "task")
}
