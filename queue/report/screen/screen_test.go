package screen

import (
	"strings"
	"testing"

	"kaldiq/queue/text"
)

func draw(t *testing.T, width int, colour bool, content func(*Screen)) string {
	t.Helper()
	var out strings.Builder
	s := New(&out, width, colour)
	content(s)
	if err := s.Flush(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func sample(s *Screen) {
	s.Table(Table{
		Title:   "name",
		Columns: []Column{{"completed", "done"}, {"interrupted", "intr"}, {"everything", ""}},
		Rows: []Row{
			{Name: "実験", Cells: []Cell{{"1", Red}, {"2", Plain}, {"3", Plain}}},
			{Name: "exp/long", Cells: []Cell{{"40", Plain}, {"50", Plain}, {"60", Plain}}},
		},
	})
}

func TestATableGivesWayAsRoomRunsOut(t *testing.T) {
	for width, want := range map[int]string{
		0: `
name      completed  interrupted  everything
実験              1            2           3
exp/long         40           50          60
`,
		30: `
name     done intr everything
実験        1    2          3
exp/long   40   50         60
`,
		25: `
name done intr everything
実験    1    2          3
exp/long
       40   50         60
`,
		20: `
name     done intr
実験        1    2
exp/long   40   50

name     everything
実験              3
exp/long         60
`,
	} {
		if got := draw(t, width, false, sample); got != want[1:] {
			t.Errorf("at %d columns: got\n%swant%s", width, got, want)
		}
	}
}

func TestNothingIsWiderThanTheScreen(t *testing.T) {
	long := strings.Repeat("語x", 40)
	for width := narrowest; width < 70; width++ {
		got := draw(t, width, false, func(s *Screen) {
			sample(s)
			s.Table(Table{Columns: []Column{{Title: "n"}}, Rows: []Row{{Name: long}, {Name: "  " + long, Cells: []Cell{{Text: "1"}}}}})
			s.Prose(Plain, "label: ", "some words\tand "+long)
		})
		for line := range strings.SplitSeq(got, "\n") {
			if text.Width(line) > width {
				t.Errorf("at %d columns: %q", width, line)
			}
		}
		if strings.Count(got, "語") != 3*40 {
			t.Errorf("at %d columns, text was lost:\n%s", width, got)
		}
	}
}

func TestOnlyOurColoursAreEscapeCodes(t *testing.T) {
	got := draw(t, 0, true, func(s *Screen) {
		s.Prose(Red, "", "a\x1b[2J\nb")
		s.Verbatim("", "c\x1b]0;title\a\nd")
	})
	if want := "\x1b[31ma b\x1b[0m\nc\nd\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALongPathBreaksAfterASlash(t *testing.T) {
	got := draw(t, 20, false, func(s *Screen) { s.Prose(Plain, "", "exp/chain/decode_test_other failed") })
	if want := "exp/chain/\ndecode_test_other\nfailed\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
