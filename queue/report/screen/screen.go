// Package screen lays out reports for a terminal. Whatever text it is given
// reaches the terminal as text: only its own colours are escape codes.
package screen

import (
	"bufio"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/term"

	"kaldiq/queue/text"
)

// Style is how text is highlighted, where colour is on.
type Style string

// The values are SGR parameters.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Screen buffers a report. Flush returns the first error in writing it.
type Screen struct {
	out    *bufio.Writer
	width  int
	colour bool
}

const (
	narrowest = 20
	noLimit   = math.MaxInt32
	// proseWidth keeps sentences readable in a wide window or a file.
	proseWidth = 100
)

// New makes a screen of the given width; 0 is no limit.
func New(out io.Writer, width int, colour bool) *Screen {
	if width <= 0 {
		width = noLimit
	}
	return &Screen{bufio.NewWriter(out), max(width, narrowest), colour}
}

// For makes the screen that suits file and the environment: COLUMNS, NO_COLOR and TERM.
func For(file *os.File) *Screen {
	width, _, err := term.GetSize(int(file.Fd()))
	isTerminal := err == nil
	if columns, err := strconv.Atoi(os.Getenv("COLUMNS")); err == nil && columns > 0 {
		width = columns
	}
	return New(file, width, isTerminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

// Assume gives a width to a screen that has none, such as a pipe to watch(1) or less.
func (s *Screen) Assume(width int) {
	if s.width == noLimit {
		s.width = width
	}
}

// Flush writes what is buffered.
func (s *Screen) Flush() error { return s.out.Flush() }

func (s *Screen) println(line string) {
	_, _ = s.out.WriteString(strings.TrimRight(line, " ")) // Flush reports it
	_ = s.out.WriteByte('\n')
}

func (s *Screen) paint(style Style, safe string) string {
	if !s.colour || style == Plain || safe == "" {
		return safe
	}
	return "\x1b[" + string(style) + "m" + safe + "\x1b[0m"
}

// pad paints a cell whose text is safe, and puts it on the left or the right of its column.
func (s *Screen) pad(cell Cell, width int, right bool) string {
	padding := strings.Repeat(" ", max(width-text.Width(cell.Text), 0))
	if right {
		return padding + s.paint(cell.Style, cell.Text)
	}
	return s.paint(cell.Style, cell.Text) + padding
}

// Blank prints an empty line.
func (s *Screen) Blank() { s.println("") }

// Prose prints words after a label, wrapped, and indented as far as the label. With no words it prints nothing.
func (s *Screen) Prose(style Style, label, words string) {
	s.labelled(style, label, wrap(oneLine(words), min(s.width, proseWidth)-len(label)))
}

// Verbatim prints text after a label with no line breaks of its own, so that
// a command or a path that the terminal wraps can still be copied whole.
func (s *Screen) Verbatim(label, exact string) {
	s.labelled(Plain, label, strings.Split(text.Printable(exact), "\n"))
}

func (s *Screen) labelled(style Style, label string, lines []string) {
	margin := s.paint(Faint, label)
	for _, line := range lines {
		s.println(margin + s.paint(style, line))
		margin = strings.Repeat(" ", len(label))
	}
}
