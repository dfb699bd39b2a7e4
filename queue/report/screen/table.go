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

// Table prints t within the screen's width, and cuts nothing off. As room runs
// out it closes the gaps, shortens the titles, gives long names a line of their
// own, and at last prints the columns in several parts. With no rows it prints nothing.
func (s *Screen) Table(t Table) {
	if len(t.Rows) == 0 {
		return
	}
	l := t.fit(s.width)
	for first := 0; first < len(l.widths); {
		end, room := first+1, s.width-l.widths[first]
		for ; end < len(l.widths) && room-l.widths[end] >= text.Width(t.Title); end++ {
			room -= l.widths[end]
		}
		if first > 0 {
			s.Blank()
		}
		for _, row := range l.rows {
			s.printRow(row, max(min(l.nameWidth, room), 0), first, l.widths[first:end])
		}
		first = end
	}
}

// layout is one way to print a table.
type layout struct {
	rows      []Row // the first has the titles
	nameWidth int
	widths    []int // each includes the gap on its left
}

// fit returns the roomiest layout that fits, or else the tightest.
func (t Table) fit(room int) (l layout) {
	for _, short := range []bool{false, true} {
		for _, gap := range []int{2, 1} {
			l = t.layout(short, gap)
			total := l.nameWidth
			for _, width := range l.widths {
				total += width
			}
			if total <= room {
				return l
			}
		}
	}
	return l
}

func (t Table) layout(short bool, gap int) layout {
	titles := Row{Name: t.Title, Style: Bold}
	for _, column := range t.Columns {
		if short {
			column.Title = cmp.Or(column.Short, column.Title)
		}
		titles.Cells = append(titles.Cells, Cell{column.Title, Bold})
	}
	l := layout{rows: append([]Row{titles}, t.Rows...), widths: make([]int, len(t.Columns))}
	for _, row := range l.rows {
		for i, cell := range row.Cells {
			l.nameWidth = max(l.nameWidth, text.Width(oneLine(row.Name)))
			l.widths[i] = max(l.widths[i], gap+text.Width(oneLine(cell.Text)))
		}
	}
	return l
}

// printRow prints the cells from first on that have a width.
func (s *Screen) printRow(row Row, nameWidth, first int, widths []int) {
	name := oneLine(row.Name)
	if len(row.Cells) == 0 || text.Width(name) > nameWidth {
		s.labelled(row.Style, "", wrap(name, s.width))
		name = ""
	}
	if len(row.Cells) == 0 {
		return
	}
	line := []string{s.pad(Cell{name, row.Style}, nameWidth, false)}
	for i, width := range widths {
		cell := row.Cells[first+i]
		line = append(line, s.pad(Cell{oneLine(cell.Text), cell.Style}, width, true))
	}
	s.println(strings.Join(line, ""))
}
