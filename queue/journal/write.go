package journal

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
)

// Writer appends to one journal. Records gather in memory until Flush, so that
// a burst of results costs one write.
type Writer struct {
	// History is by all that has been appended.
	*History
	// File takes the records, unless Visit is set and gets each in its place.
	File  io.WriteCloser
	Visit func(Record)

	pending bytes.Buffer
	// path is the journal's, and secret has the records that are to be kept from it.
	path   string
	secret bytes.Buffer
}

// NewWriter returns one for a call that began at this time. It has no file yet.
func NewWriter(job *queue.Job, began time.Time) *Writer {
	return &Writer{History: NewHistory(job, began)}
}

// sentFile has each write reach the file server, where other hosts see it and it outlives this one.
type sentFile struct{ *os.File }

const appending = os.O_WRONLY | os.O_APPEND | syscall.O_NOFOLLOW

func (f *sentFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	if err = cmp.Or(err, folder.Send(f.File)); err != nil {
		// A descriptor does not outlive its mount. The next write gets a new one.
		if again, failed := folder.OpenPlain(f.Name(), appending); failed == nil {
			_ = f.Close()
			f.File = again
		}
	}
	return n, err
}

// Create starts a journal at path, which must not exist.
func (w *Writer) Create(path string, call Call, first ...Record) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|appending, folder.OwnersAlone)
	if err != nil {
		return fmt.Errorf("cannot write the journal: %w", err)
	}
	w.File, w.path = &sentFile{file}, path
	encode(&w.pending, header{Version: Version, Call: &call})
	for _, record := range first {
		w.Append(record)
	}
	if err := w.Flush(); err != nil {
		return errors.Join(err, w.File.Close(), os.Remove(path))
	}
	return nil
}

// Resume continues the journal of a call whose client has died. Its records have yet to be replayed.
func (w *Writer) Resume(r *Reader) error {
	file, err := folder.OpenPlain(r.Path(), appending)
	if err != nil {
		return fmt.Errorf("cannot write the journal: %w", err)
	}
	w.File = &sentFile{file}
	// The client may have died in the middle of a line. One that lacks only its newline must not come to count.
	last := []byte{0}
	if _, err := r.file.ReadAt(last, r.info.Size()-1); err != nil || last[0] != '\n' {
		w.pending.WriteString(" torn\n")
	}
	return nil
}

func encode[Line header | Record](to *bytes.Buffer, line Line) {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false) // commands are full of < > &, and people grep for them
	_ = encoder.Encode(line)     // these types always encode
}

// Append applies a record, and stores it.
func (w *Writer) Append(record Record) {
	w.Apply(record)
	w.Store(record)
}

// Store is for a record of what the engine has done by itself.
func (w *Writer) Store(record Record) {
	if w.Visit != nil {
		w.Visit(record)
		return
	}
	shown, withheld := public(record)
	if withheld {
		encode(&w.secret, record)
	}
	encode(&w.pending, shown)
}

// Pending reports whether there is anything to flush.
func (w *Writer) Pending() bool { return w.pending.Len() > 0 }

// Forget drops what has not been flushed, unless a full disk has taken part of it.
func (w *Writer) Forget() {
	if bytes.HasPrefix(w.pending.Bytes(), []byte(`{"`)) {
		w.pending.Reset()
	}
}

// Flush writes what has gathered. What a full disk refuses is kept for the next Flush.
func (w *Writer) Flush() error {
	if w.secret.Len() > 0 {
		if err := queue.WriteFile(PrivatePath(w.path), os.O_CREATE|appending, 0o600, w.secret.String()); err != nil {
			return fmt.Errorf("cannot write the journal: %w", err)
		}
		w.secret.Reset()
	}
	if _, err := w.pending.WriteTo(w.File); err != nil {
		return fmt.Errorf("cannot write the journal: %w", err)
	}
	return nil
}

// End adds the last line.
func (w *Writer) End(now time.Time) {
	w.Append(Record{End: &End{Time: At(now), States: w.States()}})
}

// Close flushes and closes the file.
func (w *Writer) Close() error {
	return errors.Join(w.Flush(), w.File.Close())
}
