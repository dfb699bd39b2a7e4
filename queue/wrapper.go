package queue

import (
	"strings"

	"kaldiq/queue/text"
)

// Wrapper is the words of --wrapper. They are text, but for the parts that Deferred has marked.
type Wrapper []string

// deferredMark stands on both sides of such a part.
const deferredMark = "\x1f"

// Deferred marks an expansion, such as $SLURM_JOB_ID, that only the task can make.
func Deferred(expansion string) string { return deferredMark + expansion + deferredMark }

// Line is the words as bash is to read them.
func (w Wrapper) Line() string {
	words := make([]string, len(w))
	for i, word := range w {
		parts := strings.Split(word, deferredMark)
		for at, part := range parts {
			if at%2 == 1 {
				parts[at] = `"` + part + `"`
			} else if part != "" || len(parts) == 1 {
				parts[at] = text.Quote(part)
			}
		}
		words[i] = strings.Join(parts, "")
	}
	return strings.Join(words, " ")
}

// Shown is the words for a person to read.
func (w Wrapper) Shown() (words []string) {
	for _, word := range w {
		words = append(words, strings.ReplaceAll(word, deferredMark, ""))
	}
	return words
}
