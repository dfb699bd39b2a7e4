package screen

import (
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
			shown := cut(row[i].Text, width)
			padding := strings.Repeat(" ", max(width-text.Width(shown), 0))
			switch shown = s.paint(row[i].Style, shown); {
			case l.Fields[i].Right:
				shown = padding + shown
			case i < len(widths)-1:
				shown += padding
			}
			line = append(line, shown)
		}
		s.println(strings.Join(line, fieldGap))
	}
}

// fit cuts whichever field has most to spare. If that is not enough, it leaves out the last fields.
func (l *Listing) fit(room int) []int {
	for shown := len(l.widths); ; shown-- {
		widths := slices.Clone(l.widths[:shown])
		excess := (shown-1)*len(fieldGap) - room
		for i := range widths {
			widths[i] = min(widths[i], room)
			excess += widths[i]
		}
		for ; excess > 0; excess-- {
			widest := l.mostToSpare(widths)
			if widest < 0 {
				break
			}
			widths[widest]--
		}
		if excess <= 0 || shown == 1 {
			return widths
		}
	}
}

func (l *Listing) mostToSpare(widths []int) int {
	found, most := -1, 0
	for i, width := range widths {
		if least := l.Fields[i].Least; least > 0 && width-least > most {
			found, most = i, width-least
		}
	}
	return found
}

func cut(line string, width int) string {
	const mark = "..."
	if text.Width(line) <= width {
		return line
	}
	return text.Fitting(line, width-len(mark)) + mark
}
