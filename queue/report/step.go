package report

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"

	"kaldiq/queue"
)

// numberInName has the separators before a number, and any letter after it.
var numberInName = regexp.MustCompile(`[._-]*\d+\pL?`)

// StepOf is a log's name without its numbers: acc.3.JOB.log is acc. Digits
// before a letter are part of a word, as in utt2dur and train_10k.
func StepOf(log, variable string) string {
	if filepath.IsAbs(log) {
		return log
	}
	name := strings.TrimSuffix(filepath.Base(queue.Fill(log, variable, 0)), ".log")
	step := numberInName.ReplaceAllStringFunc(name, func(number string) string {
		if strings.ContainsFunc(number, unicode.IsLetter) {
			return number
		}
		return ""
	})
	return cmp.Or(strings.Trim(step, "._-"), "task")
}
