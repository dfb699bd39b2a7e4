// Package text keeps other people's text harmless and helps with their typing.
package text

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/agext/levenshtein"
)

// escapeSequence ends with its line if it is never closed, so that it cannot hide the rest.
var escapeSequence = regexp.MustCompile(`(?m)\x1b(\[.*?([@-~\a]|$)|\].*?(\a|\x1b\\|$))?`)

// Printable makes text safe for a terminal. Escape sequences are dropped, and
// other control characters and bytes that are not UTF-8 become U+FFFD.
// Newlines and tabs stay.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(escapeSequence.ReplaceAllString(s, ""), "\r\n", "\n"))
}

// Quote makes s one shell word, readable where that is safe.
func Quote(s string) string {
	if Plain(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// QuoteAll joins an argument list into a line that a shell reads back as the same list.
func QuoteAll(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}

// UnquoteAll undoes QuoteAll.
func UnquoteAll(line string) (words []string) {
	var word []byte
	for i, quoted := 0, false; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\'':
			quoted = !quoted
		case c == ' ' && !quoted:
			words, word = append(words, string(word)), word[:0]
		case c == '\\' && !quoted && i+1 < len(line):
			i++
			word = append(word, line[i])
		default:
			word = append(word, c)
		}
	}
	return append(words, string(word))
}

// Plain reports whether s is a word in which nothing means anything to a shell.
func Plain(s string) bool {
	const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"
	return s != "" && strings.Trim(s, safe) == ""
}

// Nearest returns the candidate that word is most likely a misspelling of, or "" if none is close.
func Nearest(word string, candidates []string) string {
	best, bestDistance := "", min(len(word)/3+2, len(word))
	if len(word) > 100 {
		return ""
	}
	for _, candidate := range candidates {
		distance := Differ(word, candidate)
		if len(word) > 2 && len(candidate) > 2 && (strings.Contains(word, candidate) || strings.Contains(candidate, word)) {
			distance = min(distance, 2)
		}
		if distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// DidYouMean is a hint to go after a word, with the nearest candidate in a form such as "--%s". It is "" if none is close.
func DidYouMean(form, word string, candidates []string) string {
	if nearest := Nearest(word, candidates); nearest != "" {
		return fmt.Sprintf(" (did you mean "+form+"?)", nearest)
	}
	return ""
}

// Differ counts the slips of the finger between two words, whatever their case.
func Differ(a, b string) int {
	return levenshtein.Distance(strings.ToLower(a), strings.ToLower(b), nil)
}

// ContainsAny reports whether s has any of the parts in it.
func ContainsAny(s string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(s, part) })
}

// Capitalise makes a phrase of ours start a sentence.
func Capitalise(phrase string) string { return strings.ToUpper(phrase[:1]) + phrase[1:] }

// WithoutPath drops the path from an error, for a message that names the file in its own way.
func WithoutPath(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}

// NearPath shortens a path that is under the current folder.
func NearPath(path string) string {
	here, _ := os.Getwd()
	return strings.TrimPrefix(path, here+"/")
}
