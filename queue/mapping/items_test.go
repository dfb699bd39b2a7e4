package mapping

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func itemsOf(o *Options, input string) (items []item, err error) {
	err = readItems(o, strings.NewReader(input), func(string) {}, func(it item) error {
		items = append(items, it)
		return nil
	})
	return items, err
}

func labelsOf(items []item) string {
	var labels []string
	for _, it := range items {
		labels = append(labels, it.label)
	}
	return strings.Join(labels, "|")
}

var (
	lines     = Format{}
	bareCSV   = Format{CSV: true}
	namedCSV  = Format{CSV: true, Header: true}
	namedTabs = Format{Separator: "\t", Header: true}
)

const grid = "lr=0.1 seed=1|lr=0.01 seed=2"

var goodInputs = []struct {
	format      Format
	input, want string
}{
	{lines, "a\n\n \r\nb c\r\nd", "a|b c|d"},
	{lines, "\xff\xfea\x00\n\x00\xe9\x00", "a|é"},
	{lines, "\xf0\x9f\x99\x82\n\xff", "🙂|\xff"},
	{lines, "a\rb\r", "a|b"},
	{Format{Nul: true}, "a\nb\x00\x00 \x00c\r", "a\nb| |c\r"},
	{Format{Separator: ","}, "\"a\",b\n,\nc\n", `"a",b|c`},
	{namedTabs, "lr\tseed\n0.1\t1\n\t\n0.01\t2\n", grid},

	{namedCSV, "lr,seed\n0.1,1\n0.01,2\n", grid},
	{namedCSV, "lr;seed\n0.1;1\n0.01;2", grid},
	{namedCSV, "lr\tseed\r0.1\t1\r0.01\t2\r", grid},
	{namedCSV, "\ufeff\"lr\",\"seed\"\r\n\"0.1\",1\r\n,\r\n\r\n0.01,\"2\"\r\n", grid},
	{namedCSV, "\n;;\nlr;seed;\n0.1;1;\n0.01;2;\n", grid},
	{namedCSV, "sep=|\nlr|seed\n0.1|1\n0.01|2\n", grid},
	{namedCSV, "lr, seed\n0.1, 1\n  \n0.01, \"2\"\n", grid},
	{namedCSV, " lr ,seed\n0.1,1\n0.01,2\n", grid},
	{namedCSV, ",lr\n0,0.1\n", "=0 lr=0.1"},
	{namedCSV, "\"a\nb\";c\n1;2\n", "'a\nb=1' c=2"},
	{namedCSV, "lr,seed\n", ""},
	{bareCSV, "0,1;2\n0,01;3\n", "0,1 2|0,01 3"},
	{bareCSV, "a,\"b;\"\"c\"\"\n\"\n d,\n", "a 'b;\"c\"\n'|d ''"},
	{namedCSV, "lr  ,   seed\n0.1 ,1 \n\u00a00.01, \"2\"\n", grid},
	{bareCSV, "a , \" b \"\n", "a ' b '"},
	{bareCSV, "1,\"Hello\nworld, again\"\n", "1 'Hello\nworld, again'"},
	{Format{CSV: true, Separator: ","}, "1,\"a\n2,b\"\n", "1 'a\n2,b'"},
	{Format{CSV: true, Header: true, Separator: " "}, "lr    seed\n 0.1  1\n0.01  \"2\"  \n", grid},
	{Format{Header: true, Separator: " "}, "lr    seed\n 0.1 \t1\n0.01  2  \n", grid},
	{Format{Header: true, Separator: ","}, "lr, seed\n0.1, 1\n0.01 ,2\n", grid},
	{namedTabs, "a\tb\n\"x\ty\"\n", `'a="x' 'b=y"'`},
	{bareCSV, "a\t\tb,c\n", "a '' b,c"},
	{bareCSV, "a\n\"b;c\"\n", "a|'b;c'"},
	{Format{CSV: true, Separator: ","}, "a\nb;c\n", "a|'b;c'"},
	{bareCSV, "", ""},
}

func TestItems(t *testing.T) {
	for _, c := range goodInputs {
		if items, err := itemsOf(&Options{Format: c.format, Command: []string{"echo"}}, c.input); err != nil || labelsOf(items) != c.want {
			t.Errorf("%q:\n got %q, %v\nwant %q", c.input, labelsOf(items), err, c.want)
		}
	}
}

var badInputs = []struct {
	format            Format
	word, input, want string
}{
	{lines, "{}", "a\n\nb\x00\n", "line 3 of the input: it has a NUL"},
	{Format{Separator: ","}, "{2}", "a,b\nc\n", `line 2 of the input: the command uses {2}, but "c" has no column 2; is --colsep "," right?`},
	{Format{Separator: ",", Nul: true}, "{2}", "a,b\x00c", "item 2 of the input"},
	{Format{Separator: ","}, "{}", "a,\"b,c\"\n", "add --csv"},
	{namedCSV, "{lt}", "\nlr,seed\n", `line 2 of the input: the command uses {lt} (did you mean {lr}?), but the 2 columns are "lr", "seed"`},
	{namedCSV, "{lr}", "lr,seed\n\"a\nb\",1\n0.1\n", `line 4 of the input: the only column is "0.1", where on line 1 the 2 columns are "lr", "seed"`},
	{namedTabs, "{lr}", "lr\tseed\n1\t2\t3\n", `line 2 of the input: the 3 columns are "1", "2", "3"`},
	{namedCSV, "{lr}", "My sweep,\nlr,seed\n", `the only column is "My sweep"; if this line is a title`},
	{namedCSV, "{}", "My sweep\nlr,seed\n", "if line 1 is a title"},
	{namedCSV, "{}", "My sweep\n\nlr;seed\n", `line 3 of the input: "lr;seed" has a separator, where on line 1 the only column is "My sweep"`},
	{namedCSV, "{}", "lr,lr\n", `two columns are named "lr"`},
	{bareCSV, "{lr}", "lr,seed\n", "only with --header"},
	{bareCSV, "{3}", "a,b\n", "no column 3"},
	{namedCSV, "{}", "id\ttext\tn\n1\t\"Opens\t2\n2\tPlain\t2\n3\tCloses\"\t2\n", "line 2 of the input: a quote opens here"},
	{bareCSV, "{}", "text\n\"Opens, here\nPlain\nCloses\"\n", "line 2 of the input: a quote opens here"},
	{bareCSV, "{}", "1,\"Opens\n2,Closes\"\n", "use --colsep ',' without --csv"},
	{namedCSV, "{}", "a\tb\tc\n\"1\t2\t3\n4\t5\"\t6\n", "use --colsep without --csv"},
	{bareCSV, "{}", "1\t\"Hello,\" she said\n", "use --colsep without --csv"},
	{namedCSV, "{optim.rl}", "optim.lr\n", "did you mean {optim.lr}?"},
	{namedCSV, "{learning rat}", "learning rate\n", "did you mean {learning rate}?"},
	{namedCSV, "{name}", "Name,NAME\n", "uses {name}"},
	{lines, "{%}", "a\n", "--gpu 1 gives each task"},
	{lines, "{= s/a/b/ =}", "a\n", "GNU parallel's"},
	{bareCSV, "{}", "a,b;c\n", "both commas and semicolons"},
	{bareCSV, "{}", "a,b\n5\" disk,1\n", "line 2 of the input: a quote is out of place"},
	{bareCSV, "{}", "\na,b\n\"c,d\ne,f\n", "line 3 of the input: a quote is out of place, or never closed"},
}

func TestBadItems(t *testing.T) {
	for _, c := range badInputs {
		if _, err := itemsOf(&Options{Format: c.format, Command: []string{"echo", c.word}}, c.input); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q:\n got %v\nwant %s", c.input, err, c.want)
		}
	}
}

func TestItemSize(t *testing.T) {
	for _, format := range []Format{lines, bareCSV} {
		for size, fits := range map[int]bool{maxItem: true, maxItem + 1: false} {
			if _, err := itemsOf(&Options{Format: format, Command: []string{"echo"}}, "a\n"+strings.Repeat("b", size)+"\n"); (err == nil) != fits {
				t.Errorf("%+v, %d bytes: %v", format, size, err)
			}
		}
	}
	if _, err := itemsOf(&Options{Format: bareCSV}, "a\n\"b\n"+strings.Repeat("c\n", maxItem)); err == nil || !strings.Contains(err.Error(), "over 128 KB") {
		t.Errorf("a quote that is never closed: %v", err)
	}
}

// A slow producer's item must come without another byte being asked for.
func TestAnItemComesAsSoonAsItsLineEnds(t *testing.T) {
	errStalled := errors.New("stalled")
	for input, format := range map[string]Format{"1\n": lines, "\ufeff1\n": lines, "2\n": bareCSV, "a\n1\n": namedCSV, "1\x00": {Nul: true}} {
		came := 0
		err := readItems(&Options{Format: format, Command: []string{"echo"}}, io.MultiReader(strings.NewReader(input), iotest.ErrReader(errStalled)), nil, func(item) error {
			came++
			return nil
		})
		if came != 1 || !errors.Is(err, errStalled) {
			t.Errorf("%q: %d items, %v", input, came, err)
		}
	}
}

func TestWhatASpreadsheetSavesIsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cell := rapid.StringOf(rapid.RuneFrom([]rune("a1é ,;\t\n\"'={}\\")))
		row := rapid.SliceOfN(cell, 3, 3).Filter(func(cells []string) bool { return slices.ContainsFunc(cells, hasText) })
		rows := rapid.SliceOf(row).Draw(t, "rows")
		var saved bytes.Buffer
		writer := csv.NewWriter(&saved)
		writer.Comma, writer.UseCRLF = rapid.SampledFrom([]rune(",;\t")).Draw(t, "separator"), rapid.Bool().Draw(t, "CRLF")
		if err := writer.WriteAll(append([][]string{{"a", "b c", "d"}}, rows...)); err != nil {
			t.Fatal(err)
		}
		items, err := itemsOf(&Options{Format: namedCSV}, saved.String())
		if err != nil && strings.Contains(err.Error(), "each line looks like a whole row") {
			return
		}
		// A spreadsheet does not quote a cell for a space at its end.
		same := func(got, want string) bool { return got == want || got == strings.TrimSpace(want) }
		if err != nil || !slices.EqualFunc(items, rows, func(it item, cells []string) bool { return slices.EqualFunc(it.cells, cells, same) }) {
			t.Fatalf("%q gave %q, %v", &saved, labelsOf(items), err)
		}
	})
}

// Resuming rests on this: the stored label gives back the same item, and so the same command.
func checkRestores(t *testing.T, items []item) {
	for _, it := range items {
		again := it.restore(it.label)
		if again.label != it.label || again.command(7) != it.command(7) || strings.Contains(it.label, "\x00") {
			t.Fatalf("%q came back as %q", it.label, again.label)
		}
	}
}

func FuzzItems(f *testing.F) {
	for _, c := range goodInputs {
		f.Add(c.input, "{}", c.format.Separator, c.format.CSV, c.format.Header)
	}
	for _, c := range badInputs {
		f.Add(c.input, c.word, c.format.Separator, c.format.CSV, c.format.Header)
	}
	f.Fuzz(func(t *testing.T, input, word, separator string, isCSV, header bool) {
		if isCSV && separator != "" && !IsCSVSeparator(separator) || header && !isCSV && separator == "" {
			return // the command line refuses these
		}
		items, _ := itemsOf(&Options{Format: Format{CSV: isCSV, Header: header, Separator: separator}, Command: []string{word}}, input)
		checkRestores(t, items)
	})
}

func TestOver(t *testing.T) {
	o := &Options{Command: []string{"echo"}}
	if err := errors.Join(o.AddAxis("lr=0.1,"), o.AddAxis(`net="1,2",{"a":1}`)); err != nil {
		t.Fatal(err)
	}
	const want = `lr=0.1 net=1,2|lr=0.1 'net={"a":1}'|lr= net=1,2|lr= 'net={"a":1}'`
	if items, err := itemsOf(o, "unread\n"); err != nil || labelsOf(items) != want {
		t.Errorf("got %s, %v", labelsOf(items), err)
	}
	for typed, want := range map[string]string{
		"0.1,0.2": "write it like", "=1": "write it like", "seed=": "variable unset", "lr=1": "given twice", "seed=1\n2": "seq -s ,",
		"n=[1,2": "never closed", "n=range(3,0)": "no values", "n=range(0,3,0)": "no values", "n=range(0,1,0.1)": "whole numbers",
		"n=range(0,1,1,1)": "whole numbers", "n=range(99999999999)": "more than 1,000,000",
		"seed=" + strings.Repeat("1,", 250_000): "more than 1,000,000",
	} {
		if err := o.AddAxis(typed); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20s: got %v, want %s", typed, err, want)
		}
	}
}

func TestLists(t *testing.T) {
	for list, want := range map[string]string{
		"[64,64],[128,[1,2]]":         "[64,64]|[128,[1,2]]",
		`(1,2), {"a":"}","b":2},:)`:   `(1,2)|{"a":"}","b":2}|:)`,
		`"range(2)"," a ""b""",5" x,`: `range(2)| a "b"|5" x|`,
		"range(2),9,range(0, 3)":      "0|1|9|0|1|2",
		"range(3,-4,-3),range(1,9,4)": "3|0|-3|1|5",
	} {
		if values, err := readList(list); err != nil || strings.Join(values, "|") != want {
			t.Errorf("%s: got %q, %v; want %s", list, values, err, want)
		}
	}
}

func FuzzOver(f *testing.F) {
	f.Add("lr=0.1,0.01", `net="1,2",x`, "{lr/.}-{2}")
	f.Fuzz(func(t *testing.T, first, second, word string) {
		o := &Options{Command: []string{word}}
		if strings.Contains(first+second, "\x00") || errors.Join(o.AddAxis(first), o.AddAxis(second)) != nil {
			return
		}
		items, err := itemsOf(o, "")
		if want := len(o.Over[0].Values) * len(o.Over[1].Values); err == nil && len(items) != want {
			t.Fatalf("%d items, want %d", len(items), want)
		}
		checkRestores(t, items)
	})
}
