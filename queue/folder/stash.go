package folder

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Stash takes a file only if it is so small, and was so quickly made, that creating it would be much of the work.
const (
	largestStashed = 1 << 10
	slowestStashed = 5 * time.Millisecond
	mostStashed    = 8192
)

// Stash keeps files in memory that are likely to be removed before another process looks for them.
// A nil one keeps none.
type Stash struct {
	dir   string
	mu    sync.Mutex
	files map[string][]byte
	saved bool
}

// NewStash returns an empty one, for the files under a folder of the current one.
func NewStash(dir string) *Stash { return &Stash{dir: dir, files: map[string][]byte{}} }

// key is the same for a file's absolute and relative paths.
func (s *Stash) key(path string) string { return path[max(strings.LastIndex(path, s.dir), 0):] }

func create(path string) (*os.File, error) {
	return OpenPlain(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
}

// Create starts a file anew. It can be opened once it has been closed.
func (s *Stash) Create(path string) (io.WriteCloser, error) {
	if s == nil {
		return create(path)
	}
	s.Remove(path) // an earlier one must not stand for this one, if we die
	return &draft{stash: s, path: path, began: time.Now()}, nil
}

// Open reads a file, wherever it is.
func (s *Stash) Open(path string) (io.ReadCloser, error) {
	if content, found := s.find(path); found {
		return io.NopCloser(bytes.NewReader(content)), nil
	}
	return OpenPlain(path, os.O_RDONLY)
}

func (s *Stash) find(path string) (content []byte, found bool) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		content, found = s.files[s.key(path)]
	}
	return content, found
}

// TakeBeside moves a small file in from the disk, if the stash has the one that it belongs to.
// On ext4 with no journal, a file that lives for over a second slows the creation of others once it is deleted.
func (s *Stash) TakeBeside(path, stashed string) {
	if _, found := s.find(stashed); !found {
		return
	}
	content, err := readAtMost(path, largestStashed+1)
	if err != nil || len(content) > largestStashed {
		return
	}
	s.mu.Lock() // to the end, or we might delete what Save has just written
	defer s.mu.Unlock()
	if s.take(path, content) {
		_ = syscall.Unlink(path) // or it is there twice
	}
}

// Remove deletes a file, if it can.
func (s *Stash) Remove(path string) {
	if _, found := s.find(path); !found {
		_ = syscall.Unlink(path)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.files, s.key(path))
}

// Save writes all that it has to the disk, and it takes no more.
func (s *Stash) Save() error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saved = true
	for path, content := range s.files {
		if err := os.WriteFile(path, content, 0o666); err != nil {
			return errors.Join(err, os.Remove(path)) // a part would pass for the whole
		}
	}
	return nil
}

// take is called with the lock held.
func (s *Stash) take(path string, content []byte) bool {
	if s.saved || len(s.files) >= mostStashed {
		return false
	}
	s.files[s.key(path)] = content
	return true
}

// draft is a file that is being written. It goes to the disk as soon as it is not for the stash.
type draft struct {
	stash   *Stash
	path    string
	began   time.Time
	content []byte
	file    *os.File
}

func (d *draft) fits(more int) bool {
	return d.file == nil && len(d.content)+more <= largestStashed && time.Since(d.began) < slowestStashed
}

func (d *draft) spill() (err error) {
	if d.file == nil {
		if d.file, err = create(d.path); err == nil {
			_, err = d.file.Write(d.content)
		}
	}
	return err
}

func (d *draft) Write(data []byte) (int, error) {
	if d.fits(len(data)) {
		d.content = append(d.content, data...)
		return len(data), nil
	}
	if err := d.spill(); err != nil {
		return 0, err
	}
	return d.file.Write(data)
}

func (d *draft) Close() error {
	d.stash.mu.Lock()
	taken := d.fits(0) && d.stash.take(d.path, d.content)
	if d.stash.mu.Unlock(); taken {
		return nil
	}
	err := d.spill()
	if d.file != nil {
		err = errors.Join(err, d.file.Close())
	}
	return err
}
