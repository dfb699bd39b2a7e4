package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
)

// Writer appends to one journal. Records gather in memory until Flush, so that
// a burst of results costs one write.
type Writer struct {
	file    *os.File
	tally   *tally
	pending bytes.Buffer
}

// Create starts a journal at path, which must not exist.
func Create(path string, call Call) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o666)
	if err != nil {
		return nil, fmt.Errorf("cannot write the journal: %w", err)
	}
	w := &Writer{file: file, tally: newTally(call.Tasks)}
	encode(&w.pending, header{Version: Version, Call: &call})
	if err := w.Flush(); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return w, nil
}

// Resume continues the journal of a call whose client has died.
func Resume(r *Reader) (*Writer, error) {
	w := &Writer{tally: newTally(r.Call.Tasks)}
	if err := r.Scan(w.tally.apply); err != nil {
		return nil, err
	}
	var err error
	if w.file, err = os.OpenFile(r.file.Name(), os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return nil, fmt.Errorf("cannot write the journal: %w", err)
	}
	// The client may have died in the middle of a line.
	last := []byte{'\n'}
	if info, err := r.file.Stat(); err == nil {
		if _, err := r.file.ReadAt(last, info.Size()-1); err != nil || last[0] != '\n' {
			w.pending.WriteByte('\n')
		}
	}
	return w, nil
}

func encode[Line header | Record](to *bytes.Buffer, line Line) {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false) // commands are full of < > &, and people grep for them
	_ = encoder.Encode(line)     // these types always encode
}

// Append adds a record.
func (w *Writer) Append(record Record) {
	w.tally.apply(record)
	encode(&w.pending, record)
}

// Flush writes what has gathered. What a full disk refuses is kept for the next Flush.
func (w *Writer) Flush() error {
	if _, err := w.pending.WriteTo(w.file); err != nil {
		return fmt.Errorf("cannot write the journal: %w", err)
	}
	return nil
}

// End adds the last line.
func (w *Writer) End(now time.Time) {
	w.Append(Record{End: &End{Time: At(now), States: w.tally.states()}})
}

// Close flushes and closes the file.
func (w *Writer) Close() error {
	return errors.Join(w.Flush(), w.file.Close())
}
