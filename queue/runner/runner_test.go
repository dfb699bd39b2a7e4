package runner

import (
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestBashReadsBackWhatQuoteWrites(t *testing.T) {
	awkward := rapid.SampledFrom([]string{"'", `\`, "\n", "\r\n", "\n#PBS -q x", "$(id)", "é", "\xff", "\x01", "\x7f", "a", "1", " "})
	words := rapid.SliceOfN(rapid.Map(rapid.SliceOf(awkward), func(parts []string) string { return strings.Join(parts, "") }), 300, 300).Example(1)
	line := `printf '%s\0'`
	for _, word := range words {
		line += " " + Quote(word) //nolint:modernize // a few hundred words
	}
	if strings.ContainsAny(line, "\r\n") {
		t.Error("a quoted word spans lines")
	}
	got, err := exec.Command(Bash, "-c", line).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
