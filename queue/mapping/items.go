package mapping

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// maxItem is the longest argument that Linux lets a program have.
const maxItem = 128<<10 - 1

// template is a command with placeholders.
type template struct {
	words       []string
	separator   string
	placeholder *regexp.Regexp
}

func newTemplate(o Options) template {
	// Without --colsep, the {2} of a regular expression stays as it is.
	pattern := `\{#?\}`
	if o.Shards > 0 {
		pattern = `\{#\}`
	} else if o.ColumnSeparator != "" {
		pattern = `\{(#|[1-9]\d{0,5})?\}`
	}
	t := template{o.Command, strings.ReplaceAll(o.ColumnSeparator, `\t`, "\t"), regexp.MustCompile(pattern)}
	if o.Shards == 0 && !slices.ContainsFunc(t.words, t.placeholder.MatchString) {
		t.words = append(slices.Clip(t.words), "{}")
	}
	return t
}

// fill returns one task's command. It is one pass, so an item's own braces stay text.
func (t template) fill(task queue.Task, item string) (command string, err error) {
	var columns []string
	if t.separator != "" {
		if columns = strings.Split(item, t.separator); isCutQuote(columns) {
			return "", fmt.Errorf("%q has a quoted cell with the separator in it, and quotes mean nothing here; use another --colsep, such as a tab", text.Shorten(item, 80))
		}
	}
	words := make([]string, len(t.words))
	for i, word := range t.words {
		words[i] = t.placeholder.ReplaceAllStringFunc(word, func(placeholder string) string {
			switch placeholder {
			case "{}":
				return item
			case "{#}":
				return strconv.Itoa(int(task))
			}
			column, _ := strconv.Atoi(strings.Trim(placeholder, "{}"))
			if column > len(columns) {
				err = fmt.Errorf("the command uses %s, but %q has no column %d; is --colsep %q right?", placeholder, text.Shorten(item, 80), column, t.separator)
				return ""
			}
			return columns[column-1]
		})
	}
	return text.QuoteAll(words), err
}

// isCutQuote spots a spreadsheet's "a,b" that has been split in two.
func isCutQuote(columns []string) bool {
	opens := slices.IndexFunc(columns, func(cell string) bool { return strings.HasPrefix(cell, `"`) && strings.Count(cell, `"`)%2 == 1 })
	return opens >= 0 && slices.ContainsFunc(columns[opens+1:], func(cell string) bool { return strings.HasSuffix(cell, `"`) })
}

// isBlank includes a spreadsheet's row of empty cells.
func (t template) isBlank(item string) bool {
	return t.separator != "" && strings.TrimSpace(strings.ReplaceAll(item, t.separator, "")) == ""
}

// readItems calls add with each item of the input.
func readItems(input io.Reader, nul bool, add func(item string) error) error {
	end, unit := byte('\n'), "line"
	if nul {
		end, unit = 0, "item"
	} else {
		// This drops a byte-order mark, and after one for UTF-16 converts the rest. Other bytes pass unchanged.
		input = transform.NewReader(input, unicode.BOMOverride(transform.Nop))
	}
	lines := bufio.NewReaderSize(input, maxItem+1)
	for number := 1; ; number++ {
		line, readErr := lines.ReadSlice(end)
		line = bytes.TrimSuffix(line, []byte{end})
		var err error
		switch {
		case errors.Is(readErr, bufio.ErrBufferFull):
			err = errors.New("it is over 128 KB, too long for an argument; --shards N gives tasks the data on their stdin")
		case readErr != nil && !errors.Is(readErr, io.EOF):
			return fmt.Errorf("cannot read the input: %w", readErr)
		case nul && len(line) > 0:
			err = add(string(line))
		case bytes.IndexByte(line, 0) >= 0:
			err = errors.New("it has a NUL, which no argument can hold; use -0 if NULs end the items")
		case number == 1 && readErr != nil && bytes.ContainsRune(bytes.TrimRight(line, "\r"), '\r'): // every line ends in a bare CR
			return readItems(bytes.NewReader(bytes.ReplaceAll(line, []byte("\r"), []byte("\n"))), nul, add)
		case len(bytes.TrimSpace(line)) > 0:
			err = add(strings.TrimSuffix(string(line), "\r"))
		}
		if err != nil {
			return fmt.Errorf("%s %d of the input: %w", unit, number, err)
		}
		if readErr != nil {
			return nil
		}
	}
}
