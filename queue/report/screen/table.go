package screen

import (
	"cmp"
	"strings"

	"kaldiq/queue/text"
)

// Table is rows of figures, each with a name on its left.
type Table struct {
	// Title is above the names.
	Title   string
	Columns []Column
	Rows    []Row
}

// Column is a column of figures.
type Column struct {
	Title string
	// Short, if set, replaces Title where the table would not fit.
	Short string
}

// Row has a cell for each column, or none if it is a heading.
type Row struct {
	Name  string
	Style Style
	Cells []Cell
}

// Cell is one figure.
type Cell struct {
	Text  string
	Style Style
}

// layout is one way to print some of a table's columns.
type layout struct {
	first  int // the index of the first of those columns
	titles []Cell
	widths []int // each includes the gap on its left
}

func (l layout) width() int {
	total := 0
	for _, width := range l.widths {
		total += width
	}
	return total
}

// Table prints t within the screen's width, and cuts nothing off. As room runs
// out it closes the gaps, shortens the titles, gives long names a line of their
// own, and at last prints the columns in several parts. With no rows it prints nothing.
func (s *Screen) Table(t Table) {
	if len(t.Rows) == 0 {
		return
	}
	nameWidth := text.Width(t.Title)
	for _, row := range t.Rows {
		if len(row.Cells) > 0 {
			nameWidth = max(nameWidth, text.Width(oneLine(row.Name)))
		}
	}
	var rest layout
	for _, short := range []bool{false, true} {
		for _, gap := range []int{2, 1} {
			rest = t.layout(short, gap)
			if nameWidth+rest.width() <= s.width {
				s.printPart(t, rest, nameWidth)
				return
			}
		}
	}
	for len(rest.widths) > 0 {
		n := len(rest.widths)
		for n > 1 && text.Width(t.Title)+(layout{widths: rest.widths[:n]}).width() > s.width {
			n--
		}
		part := layout{rest.first, rest.titles[:n], rest.widths[:n]}
		rest = layout{rest.first + n, rest.titles[n:], rest.widths[n:]}
		if part.first > 0 {
			s.Blank()
		}
		s.printPart(t, part, max(min(nameWidth, s.width-part.width()), 0))
	}
}

func (t Table) layout(short bool, gap int) layout {
	var l layout
	for i, column := range t.Columns {
		title := column.Title
		if short {
			title = cmp.Or(column.Short, title)
		}
		width := text.Width(title)
		for _, row := range t.Rows {
			if len(row.Cells) > 0 {
				width = max(width, text.Width(oneLine(row.Cells[i].Text)))
			}
		}
		l.titles, l.widths = append(l.titles, Cell{title, Bold}), append(l.widths, gap+width)
	}
	return l
}

func (s *Screen) printPart(t Table, l layout, nameWidth int) {
	s.printRow(Row{t.Title, Bold, l.titles}, l, nameWidth)
	for _, row := range t.Rows {
		if len(row.Cells) > 0 {
			row.Cells = row.Cells[l.first:][:len(l.widths)]
		}
		s.printRow(row, l, nameWidth)
	}
}

func (s *Screen) printRow(row Row, l layout, nameWidth int) {
	name := oneLine(row.Name)
	if len(row.Cells) == 0 || text.Width(name) > nameWidth {
		s.labelled(row.Style, "", wrap(name, s.width))
		name = ""
	}
	if len(row.Cells) == 0 {
		return
	}
	line := []string{s.paint(row.Style, name), strings.Repeat(" ", nameWidth-text.Width(name))}
	for i, cell := range row.Cells {
		figure := oneLine(cell.Text)
		line = append(line, strings.Repeat(" ", l.widths[i]-text.Width(figure)), s.paint(cell.Style, figure))
	}
	s.println(strings.Join(line, ""))
}
