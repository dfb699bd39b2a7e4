package mapping

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxItem is the longest argument that Linux lets a program have.
const maxItem = 128<<10 - 1

var errTooLong = errors.New("it is over 128 KB, too long for an argument; --shards N gives tasks the data on their stdin")

// lineReader yields an input's lines with their ends, each as soon as it is whole.
type lineReader struct {
	from   *bufio.Reader
	end    byte
	number int
}

func newLineReader(input io.Reader, nul bool) *lineReader {
	r := &lineReader{from: bufio.NewReaderSize(input, maxItem+1)}
	if nul {
		return r
	}
	r.end = '\n'
	// This drops a byte-order mark, and after one for UTF-16 converts the rest. It
	// waits for three bytes, so it must not see a stream that starts with a short line.
	if first, _ := r.from.Peek(1); len(first) > 0 && first[0] >= 0xEF {
		r.from = bufio.NewReaderSize(transform.NewReader(r.from, unicode.BOMOverride(transform.Nop)), maxItem+1)
	}
	return r
}

// next returns io.EOF after the last line.
func (r *lineReader) next() (string, error) {
	line, err := r.from.ReadSlice(r.end)
	ended := errors.Is(err, io.EOF)
	switch r.number++; {
	case errors.Is(err, bufio.ErrBufferFull):
		return "", badRow{r.number, errTooLong}
	case err != nil && (!ended || len(line) == 0):
		return "", err
	case r.end != 0 && bytes.IndexByte(line, 0) >= 0:
		return "", badRow{r.number, errors.New("it has a NUL, which no argument can hold; use -0 if NULs end the items")}
	case r.end != 0 && r.number == 1 && ended && bytes.ContainsRune(bytes.TrimRight(line, "\r"), '\r'): // every line ends in a bare CR
		r.from, r.number = bufio.NewReaderSize(bytes.NewReader(bytes.ReplaceAll(line, []byte("\r"), []byte("\n"))), maxItem+1), 0
		return r.next()
	case ended: // a terminal would have to be told a second time
		r.from = bufio.NewReader(strings.NewReader(""))
	}
	return string(line), nil
}

// readLines calls take with each line that is not blank.
func readLines(input io.Reader, nul bool, take func(row) error) error {
	for lines := newLineReader(input, nul); ; {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if line = strings.TrimSuffix(line, string(lines.end)); !nul {
			line = strings.TrimSuffix(line, "\r")
		}
		if line == "" || !nul && !hasText(line) {
			continue
		}
		if err := take(row{number: lines.number, line: line}); err != nil {
			return badRow{lines.number, err}
		}
	}
}
