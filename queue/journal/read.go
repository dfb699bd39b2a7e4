package journal

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/private"
)

// Why a file cannot be read as a journal.
var (
	ErrNotJournal = errors.New("not a kaldiq journal")
	ErrEmpty      = errors.New("the journal is empty or its first line is torn")
	ErrNewer      = errors.New("written by a newer kaldiq; upgrade to read it")
)

// maxLine holds the longest command, however it is escaped, and the most ragged task set.
const maxLine = 16 << 20

// Reader reads one journal. It is safe while the call is still writing.
type Reader struct {
	Call Call
	// Damaged counts the whole lines that Scan could not read.
	Damaged int

	file *os.File
	info fs.FileInfo // as it was when it was opened
	body int64       // where the records start
	// private has the records that the journal withholds, by their variant.
	private map[int]Record
}

// Open reads a journal's first line.
func Open(path string) (*Reader, error) {
	file, err := folder.OpenPlain(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	r := &Reader{file: file}
	if r.info, err = file.Stat(); err == nil {
		err = r.readHeader()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

func (r *Reader) readHeader() error {
	if !r.info.Mode().IsRegular() {
		return ErrNotJournal
	}
	line, err := bufio.NewReader(io.LimitReader(r.file, maxLine)).ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var first header
	err = json.Unmarshal(line, &first)
	const opening = `{"version":`
	switch {
	case first.Version > Version:
		return fmt.Errorf("format %d: %w", first.Version, ErrNewer)
	case err == nil && first.Version > 0 && first.Call != nil:
		r.Call, r.body = *first.Call, int64(len(line))
		return nil
	case err != nil && bytes.HasPrefix([]byte(opening), line[:min(len(line), len(opening))]),
		bytes.HasPrefix(line, []byte{0}): // what a crash leaves of data that never reached the disk
		return ErrEmpty
	}
	return ErrNotJournal
}

// Path is the one that was opened.
func (r *Reader) Path() string { return r.file.Name() }

// Close closes the file.
func (r *Reader) Close() error { return r.file.Close() }

// Ours reports whether the user wrote the journal. Anyone who shares the folder may have put one there.
func (r *Reader) Ours() bool {
	named, err := os.Lstat(r.file.Name())
	return err == nil && os.SameFile(named, r.info) && private.Ours(r.info)
}

// Guarded reports whether nobody else can have edited it.
func (r *Reader) Guarded() bool { return private.Guarded(r.info) }

// Written is when the journal last changed, by its storage's clock.
func (r *Reader) Written() time.Time { return r.info.ModTime() }

// Setup returns the second line, or nil if the journal has none.
func (r *Reader) Setup() *Setup {
	line, _ := bufio.NewReader(io.NewSectionReader(r.file, r.body, maxLine)).ReadBytes('\n')
	var record Record
	if json.Unmarshal(line, &record) != nil {
		return nil
	}
	return r.reveal(record).Setup
}

// Job is what a journal's first line says, with the logs where they are now.
func (c *Call) Job(queueDir string) *queue.Job {
	job := &queue.Job{
		Dir: queueDir, QueueDir: queueDir, Tasks: c.Tasks, Var: c.Var, Log: c.Log, Command: c.Command,
		Request: queue.Resources{Threads: c.Threads, GPUs: c.GPUs, MemoryPerCPU: c.MemoryPerCPU},
	}
	for strings.HasPrefix(job.Log, "../") && job.Dir != "" {
		dir, _ := filepath.Split(job.Dir)
		job.Dir, job.Log = cmp.Or(strings.TrimSuffix(dir, "/"), dir), job.Log[len("../"):]
	}
	return job
}

// Scan calls visit with each record in order. An unfinished last line is left
// out without complaint, because the client may be writing it.
func (r *Reader) Scan(visit func(Record)) error {
	lines := bufio.NewScanner(io.NewSectionReader(r.file, r.body, 1<<62))
	lines.Buffer(nil, maxLine)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) { return bufio.ScanLines(data, false) })
	r.Damaged = 0
	for lines.Scan() {
		var record Record
		if json.Unmarshal(lines.Bytes(), &record) == nil {
			visit(r.reveal(record))
		} else if len(lines.Bytes()) > 0 {
			r.Damaged++
		}
	}
	return lines.Err()
}

// End returns the journal's last line if the call has ended, and otherwise nil.
func (r *Reader) End() (*End, error) {
	size := r.info.Size() - r.body
	for window := int64(1024); size > 0 && window <= maxLine; window *= 4 {
		tail := make([]byte, min(window, size))
		if _, err := r.file.ReadAt(tail, r.info.Size()-int64(len(tail))); err != nil {
			return nil, err
		}
		start := bytes.LastIndexByte(tail[:len(tail)-1], '\n') + 1
		if start == 0 && window < size {
			continue
		}
		var last Record
		if json.Unmarshal(tail[start:], &last) == nil {
			return last.End, nil
		}
		break
	}
	return nil, nil
}
