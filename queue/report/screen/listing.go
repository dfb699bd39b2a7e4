package screen

import (
	"cmp"
	"slices"
	"strings"

	"kaldiq/queue/text"
)

// Listing is rows of text, too many to hold at once. Each takes one line, so long cells are cut.
type Listing struct {
	Fields []Field
	// widths only grow from page to page, and are nil before the first.
	widths []int
}

// Field is a column of a listing.
type Field struct {
	Title string
	// Least is how narrow it may be cut. With 0 it never is.
	Least int
	Right bool
}

const fieldGap = "  "

// Page prints some of a listing's rows, and before the first its titles.
func (s *Screen) Page(l *Listing, rows [][]Cell) {
	if l.widths == nil {
		l.widths = make([]int, len(l.Fields))
		titles := make([]Cell, len(l.Fields))
		for i, field := range l.Fields {
			titles[i] = Cell{field.Title, Bold}
		}
		rows = slices.Insert(rows, 0, titles)
	}
	for _, row := range rows {
		for i := range row {
			row[i].Text = oneLine(row[i].Text)
			l.widths[i] = max(l.widths[i], text.Width(row[i].Text))
		}
	}
	widths := l.fit(s.width)
	for _, row := range rows {
		var line []string
		for i, width := range widths {
			line = append(line, s.pad(Cell{text.Shorten(row[i].Text, width), row[i].Style}, width, l.Fields[i].Right))
		}
		s.println(strings.Join(line, fieldGap))
	}
}

// fit cuts whichever field has most to spare. If that is not enough, it leaves out the last fields.
func (l *Listing) fit(room int) []int {
	for shown := len(l.widths); ; shown-- {
		widths, spare := make([]int, shown), make([]int, shown)
		excess := (shown-1)*len(fieldGap) - room
		for i, field := range l.Fields[:shown] {
			widths[i] = min(l.widths[i], room)
			spare[i] = widths[i] - cmp.Or(field.Least, widths[i])
			excess += widths[i]
		}
		for ; excess > 0 && slices.Max(spare) > 0; excess-- {
			i := slices.Index(spare, slices.Max(spare))
			widths[i]--
			spare[i]--
		}
		if excess <= 0 || shown == 1 {
			return widths
		}
	}
}
