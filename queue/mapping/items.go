package mapping

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// item is what one task is given.
type item struct {
	// label is the item as it is shown and stored: a line, a row's cells as shell words, or NAME=VALUE for each.
	label string
	// whole has the words that {} stands for.
	whole []string
	cells []string
	// layout is the same for all the items of an input.
	*layout
}

// ofLine makes an item that stays whole in {}, whatever its columns.
func (l *layout) ofLine(line string) item {
	it := item{label: line, whole: []string{line}, layout: l}
	if l.Separator != "" {
		it.cells = l.split(line)
	}
	return it
}

func (l *layout) ofCells(cells []string) item {
	shown := cells
	if l.names != nil {
		shown = make([]string, len(cells))
		for i, cell := range cells {
			shown[i] = l.names[i] + "=" + cell
		}
	}
	return item{label: text.QuoteAll(shown), whole: cells, cells: cells, layout: l}
}

// restore makes an item from a stored label, whose columns may have been others, or in another order.
func (l *layout) restore(label string) item {
	switch {
	case l.names != nil:
		pairs, cells := text.UnquoteAll(label), make([]string, len(l.names))
		for i, name := range l.names {
			at := i
			if at >= len(pairs) || !strings.HasPrefix(pairs[at], name+"=") {
				at = slices.IndexFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
			}
			if at >= 0 {
				cells[i] = pairs[at][len(name)+1:]
			}
		}
		return l.ofCells(cells)
	case l.CSV:
		return l.ofCells(text.UnquoteAll(label))
	}
	return l.ofLine(label)
}

// row is a line of input, or a record that may span several.
type row struct {
	// number counts lines, or with -0 items.
	number int
	// line is the row as it was written.
	line  string
	cells []string
}

// reader turns rows into items, and refuses those that the command cannot be given.
type reader struct {
	*Options
	warn func(string)
	each func(item) error

	layout *layout
	// first is the header, or else the row that the others of a table must be as wide as.
	first row
	count int
	// warned has the kinds of warning that have been given.
	warned map[string]bool
}

// warnOnce names only the first line of a kind.
func (r *reader) warnOnce(line int, what string) {
	if !r.warned[what] {
		r.warned[what] = true
		r.warn(fmt.Sprintf("warning: line %d of the input %s", line, what))
	}
}

// readItems calls each with every item, as soon as it has been read.
func readItems(o *Options, input io.Reader, warn func(string), each func(item) error) error {
	r := &reader{Options: o, warn: warn, each: each, warned: map[string]bool{}}
	var err error
	switch {
	case o.Over != nil:
		return r.readProduct()
	case o.CSV:
		err = readCSV(input, o.Separator, r.take)
	default:
		err = readLines(input, o.Nul, r.takeLine)
	}
	if bad, ok := errors.AsType[badRow](err); ok && o.Nul {
		return fmt.Errorf("item %d of the input: %w", bad.number, bad.error)
	} else if ok {
		return fmt.Errorf("line %d of the input: %w", bad.number, bad.error)
	} else if err != nil {
		return fmt.Errorf("cannot read the input: %w", err)
	}
	return nil
}

// badRow is an error and its place.
type badRow struct {
	number int
	error
}

func (r *reader) takeLine(line row) error {
	if len(r.Command) == 0 {
		return r.takeCommand(line)
	}
	if r.Separator == "" {
		return r.take(line)
	}
	line.cells = r.split(line.line)
	// Cells do not have tabs in them, but a corpus's sentences do have stray quotes.
	if r.Separator != "\t" && isCutQuote(line.cells) {
		return fmt.Errorf("%s has a quoted cell with the separator in it, and to --colsep quotes mean nothing; add --csv", show(line.line))
	}
	if slices.ContainsFunc(line.cells, isQuoted) {
		r.warnOnce(line.number, "has a quoted cell, whose quotes --colsep leaves in; --csv takes them off")
	}
	return r.take(line)
}

func (r *reader) takeCommand(line row) error {
	if line.isComment() {
		return nil
	}
	if err := refuseUnfinished(line.line); err != nil {
		return err
	}
	return r.take(line)
}

func (r row) isComment() bool { return strings.HasPrefix(strings.TrimSpace(r.line), "#") }

func isQuoted(cell string) bool { return len(cell) > 1 && cell[0] == '"' && cell[len(cell)-1] == '"' }

// isCutQuote spots a spreadsheet's "a,b" that has been split in two.
func isCutQuote(cells []string) bool {
	opens := slices.IndexFunc(cells, func(cell string) bool { return strings.HasPrefix(cell, `"`) && strings.Count(cell, `"`)%2 == 1 })
	return opens >= 0 && slices.ContainsFunc(cells[opens+1:], func(cell string) bool { return strings.HasSuffix(cell, `"`) })
}

func hasText(cell string) bool { return strings.TrimSpace(cell) != "" }

func (r *reader) take(next row) (err error) {
	if next.cells != nil && !slices.ContainsFunc(next.cells, hasText) {
		return nil // a spreadsheet's empty row
	}
	if next.isComment() && !r.Nul && (r.layout != nil || !r.Header) {
		r.warnOnce(next.number, "starts with #, and is an item like any other; to leave such lines out, pipe them through grep -v '^#'")
	}
	if r.layout == nil {
		if r.first = next; r.Header {
			return r.takeHeader()
		}
		if r.layout, err = newLayout(r.Options, nil); err != nil {
			return err
		}
	}
	if !r.CSV && !r.Header {
		return r.give(r.layout.ofLine(next.line))
	}
	cells, err := r.fit(next.cells)
	if err != nil {
		return err
	}
	return r.give(r.layout.ofCells(cells))
}

// give passes on an item of any source, if the command can take it.
func (r *reader) give(it item) error {
	if r.count++; r.count > queue.MaxTasks {
		return errTooMany
	}
	if width := r.layout.width; width > len(it.cells) {
		hint := ownBracesHint
		if r.Separator != "" {
			hint = fmt.Sprintf("is --colsep %q right?", r.Separator)
		}
		return fmt.Errorf("the command uses {%d}, but %s has no column %[1]d; %[3]s", width, show(it.label), hint)
	}
	if err := it.refuseUnquotable(); err != nil {
		return err
	}
	return r.each(it)
}

var errTooMany = errors.New("there are more than 1,000,000 tasks; use --shards N")

func (r *reader) takeHeader() (err error) {
	var names []string
	for _, cell := range r.first.cells {
		name := strings.TrimSpace(cell)
		if name != "" && slices.Contains(names, name) {
			return fmt.Errorf("two columns are named %s; --header takes this line for the names, and %s", show(name), describeColumns(r.first.cells))
		}
		names = append(names, name)
	}
	// A spreadsheet saves every column that was ever touched.
	for names[len(names)-1] == "" {
		names = names[:len(names)-1]
	}
	r.first.cells = names
	r.layout, err = newLayout(r.Options, names)
	return err
}

// fit makes sure that a table's row has the columns of its first.
func (r *reader) fit(cells []string) ([]string, error) {
	width := len(r.first.cells)
	if len(cells) >= width && !slices.ContainsFunc(cells[width:], hasText) {
		return cells[:width], nil
	}
	hint := "is a cell missing, or a separator in one not quoted?"
	if r.CSV && slices.ContainsFunc(cells, func(cell string) bool { return strings.Contains(cell, "\n") }) {
		hint = "a quote joins several lines here; " + strayQuotesHint
	} else if r.count == 0 && width == 1 || r.count == 1 && width == 1 && !r.Header {
		hint = fmt.Sprintf("if line %d is a title, remove it", r.first.number)
	}
	return nil, fmt.Errorf("%s, where on line %d %s; %s", describeColumns(cells), r.first.number, describeColumns(r.first.cells), hint)
}

func show(s string) string { return strconv.Quote(text.Shorten(s, 80)) }

func describeColumns(cells []string) string {
	const mostShown = 20
	if len(cells) == 1 {
		return "the only column is " + show(cells[0])
	}
	var shown []string
	for _, cell := range cells[:min(len(cells), mostShown)] {
		shown = append(shown, show(cell))
	}
	if len(cells) > mostShown {
		shown = append(shown, "...")
	}
	return fmt.Sprintf("the %d columns are %s", len(cells), strings.Join(shown, ", "))
}
