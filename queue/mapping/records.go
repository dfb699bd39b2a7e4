package mapping

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"kaldiq/queue"
)

// A bufio.Writer keeps its first error for Flush, so these functions return only those of reading.

// copyLines passes on an output a line at a time, so that the whole need not fit in memory.
func copyLines(to *bufio.Writer, output *bufio.Reader, edit func(line string) string) error {
	for {
		line, err := output.ReadString('\n')
		if line != "" {
			_, _ = to.WriteString(edit(line))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// writeTagged puts the item and a tab before each line, and ends the last line.
func writeTagged(to *bufio.Writer, label string, output *bufio.Reader) error {
	tag := strings.ReplaceAll(label, "\n", `\n`) + "\t"
	return copyLines(to, output, func(line string) string { return tag + strings.TrimSuffix(line, "\n") + "\n" })
}

// writeRecord writes one line of JSON by hand, to keep the columns' order and to copy the output into it.
func writeRecord(to *bufio.Writer, task queue.Task, it item, e ending, log string, output *bufio.Reader) error {
	code, seconds := "null", "null"
	if e.state == queue.Completed || e.code != 0 {
		code = fmt.Sprint(e.code)
	}
	if e.seconds >= 0 {
		seconds = fmt.Sprintf("%.3f", e.seconds)
	}
	fmt.Fprintf(to, `{"task":%d,"item":%s,"state":"%s","exit_code":%s,"seconds":%s,"log":"%s","stdout":"`, task, itemJSON(it), e.state, code, seconds, escape(log))
	if err := copyLines(to, output, escape); err != nil {
		return err
	}
	fmt.Fprintln(to, `"}`)
	return nil
}

func itemJSON(it item) string {
	if it.names == nil {
		return `"` + escape(it.label) + `"`
	}
	var members []string
	for i, name := range it.names {
		if name != "" {
			members = append(members, fmt.Sprintf(`"%s":"%s"`, escape(name), escape(it.cells[i])))
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

// escape returns what goes between a JSON string's quotes.
func escape(s string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // any string can be
	return quoted.String()[len(`"`) : quoted.Len()-len("\"\n")]
}
