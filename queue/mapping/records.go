package mapping

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"kaldiq/queue"
)

// A bufio.Writer keeps its first error, so these functions look only at the last write's.

// writeTagged puts the item and a tab before each line, and ends the last line.
func writeTagged(to *bufio.Writer, label string, output *bufio.Reader) error {
	tag := strings.ReplaceAll(label, "\n", `\n`) + "\t"
	for midLine := false; ; {
		piece, err := output.ReadSlice('\n')
		if len(piece) > 0 {
			if !midLine {
				_, _ = to.WriteString(tag)
			}
			if _, err := to.Write(piece); err != nil {
				return err
			}
			midLine = piece[len(piece)-1] != '\n'
		}
		switch {
		case err == nil || errors.Is(err, bufio.ErrBufferFull):
		case !errors.Is(err, io.EOF):
			return err
		case midLine:
			return to.WriteByte('\n')
		default:
			return nil
		}
	}
}

// writeRecord writes one line of JSON by hand, to keep the columns' order, and so that an output need not fit in memory.
func writeRecord(to *bufio.Writer, task queue.Task, it item, e ending, log string, output *bufio.Reader) error {
	code, seconds := "null", "null"
	if e.state == queue.Completed || e.code != 0 {
		code = fmt.Sprint(e.code)
	}
	if e.seconds >= 0 {
		seconds = fmt.Sprintf("%.3f", e.seconds)
	}
	fmt.Fprintf(to, `{"task":%d,"item":%s,"state":"%s","exit_code":%s,"seconds":%s,"log":"%s","stdout":"`, task, itemJSON(it), e.state, code, seconds, escape(log))
	for {
		chunk, err := output.Peek(output.Size())
		if err == nil {
			chunk = chunk[:lastRuneStart(chunk)]
		} else if !errors.Is(err, io.EOF) {
			return err
		}
		if _, failed := to.Write(escape(string(chunk))); failed != nil {
			return failed
		} else if err != nil {
			_, failed = to.WriteString("\"}\n")
			return failed
		}
		_, _ = output.Discard(len(chunk)) // it is in the buffer
	}
}

// lastRuneStart is where a chunk can end without cutting a character in two.
func lastRuneStart(chunk []byte) int {
	for i := len(chunk) - 1; i >= len(chunk)-utf8.UTFMax; i-- {
		if utf8.RuneStart(chunk[i]) {
			return i
		}
	}
	return len(chunk)
}

func itemJSON(it item) string {
	if it.names == nil {
		return `"` + string(escape(it.label)) + `"`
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
func escape(s string) []byte {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // any string can be
	return quoted.Bytes()[len(`"`) : quoted.Len()-len("\"\n")]
}
