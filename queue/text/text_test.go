package text

import (
	"os/exec"
	"strings"
	"testing"
)

func TestPrintable(t *testing.T) {
	for in, want := range map[string]string{
		"é\ta\r\nb":                  "é\ta\nb",
		"\x1b[1;31mred\x1b[0m":       "red",
		"\x1b]0;title\aa":            "a",
		"\x1b]8;;url\x1b\\a":         "a",
		"\x1b]never closed\nnext":    "\nnext",
		"a\x1b":                      "a",
		"a\rb\x00\xff\u009b\u202eok": "a�b����ok",
	} {
		if got := Printable(in); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}

func TestShellReadsQuotedWordsBack(t *testing.T) {
	words := []string{"--mem=4G", "", "a b", "it's", `"$HOME"`, "`true`", "a\nb", `\`, "*", "~", "a;b", "#", "{a,b}", "é"}
	got, err := exec.Command("sh", "-c", `printf '%s|' `+QuoteAll(words)).Output()
	if want := strings.Join(words, "|") + "|"; err != nil || string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestNearest(t *testing.T) {
	candidates := []string{"mem", "gpu", "num-threads", "retries", "max-mem"}
	for word, want := range map[string]string{
		"men": "mem", "memory": "mem", "GPUS": "gpu", "threads": "num-threads", "retires": "retries", "maxmem": "max-mem",
		"": "", "x": "", "account": "",
	} {
		if got := Nearest(word, candidates); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}

func TestShorten(t *testing.T) {
	for in, want := range map[string]string{"ééééé": "ééééé", "éééééé": "éé..."} {
		if got := Shorten(in, 5); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}

func TestWidthsAreATerminals(t *testing.T) {
	for _, c := range []struct {
		line  string
		width int
		fits  string // in three columns
	}{
		{"", 0, ""},
		{"abcd", 4, "abc"},
		{"実験", 4, "実"},
		{"abe\u0301d", 4, "abe\u0301"},
		{"\u1112\u1161\u11ab글", 4, "\u1112\u1161\u11ab"},
		{"👩\u200d🔬⌛", 4, "👩\u200d🔬"},
	} {
		if width, fits := Width(c.line), Fitting(c.line, 3); width != c.width || fits != c.fits {
			t.Errorf("%q: got %d and %q, want %d and %q", c.line, width, fits, c.width, c.fits)
		}
	}
}
