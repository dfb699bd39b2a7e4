package mapping

import (
	"bufio"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"kaldiq/queue"
)

// written gives write an output through the smallest buffer, so that lines and characters are cut.
func written(t *testing.T, output string, write func(*bufio.Writer, *bufio.Reader) error) string {
	var out strings.Builder
	to := bufio.NewWriter(&out)
	if err := errors.Join(write(to, bufio.NewReaderSize(strings.NewReader(output), 16)), to.Flush()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func addOutputs(f *testing.F) {
	for _, output := range []string{"", "\n", "a\n\nb", "<\"\\\x00>\r\n", "x" + strings.Repeat("é🙂", 20) + "\nend", strings.Repeat("\x80", 40)} {
		f.Add(output)
	}
}

func FuzzTagged(f *testing.F) {
	addOutputs(f)
	f.Fuzz(func(t *testing.T, output string) {
		var want strings.Builder
		for line := range strings.Lines(output) {
			want.WriteString("a\\nb\t" + strings.TrimSuffix(line, "\n") + "\n")
		}
		if got := written(t, output, func(to *bufio.Writer, from *bufio.Reader) error { return writeTagged(to, "a\nb", from) }); got != want.String() {
			t.Errorf("got %q, want %q", got, &want)
		}
	})
}

func FuzzRecord(f *testing.F) {
	addOutputs(f)
	f.Fuzz(func(t *testing.T, output string) {
		it := (&layout{names: []string{"z", "a"}}).ofCells([]string{"1", `"`})
		line := written(t, output, func(to *bufio.Writer, from *bufio.Reader) error {
			return writeRecord(to, 3, it, ending{state: queue.Killed, seconds: -1}, "l", from)
		})
		const start = `{"task":3,"item":{"z":"1","a":"\""},"state":"killed","exit_code":null,"seconds":null,"log":"l","stdout":`
		var record struct{ Stdout string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Stdout != string([]rune(output)) || !strings.HasPrefix(line, start) || strings.Count(line, "\n") != 1 {
			t.Errorf("%q gave %s, %v", output, line, err)
		}
	})
}
