package step

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"kaldiq/queue/process"
)

// stateFolder is in the recipe's folder, which the nodes can see.
const stateFolder = ".kaldiq"

// book is what the calls of one user, folder and host know in common. Slurm
// wakes waiting sruns late and unfairly, so they share out the room themselves.
// It is only advice: were it lost, Slurm would still enforce every limit.
type book struct {
	Holders []*holder
	Callers map[string]*caller // by token
	// Forbidden is when a step was last refused outright.
	Forbidden time.Time
}

// ledger keeps a book in a locked file. If it cannot, the book is this call's alone.
type ledger struct {
	path string
	// err is why the book is no longer shared.
	err     error
	private book
}

func newLedger(recipeDir string) *ledger {
	host, _ := os.Hostname()
	return &ledger{path: fmt.Sprintf("%s/%s/ledger1.%d.%s", recipeDir, stateFolder, os.Getuid(), host)}
}

// update changes the book while no other call can.
func (l *ledger) update(change func(*book)) {
	var file *os.File
	if l.err == nil {
		file, l.err = l.lock()
	}
	if l.err != nil {
		l.private.tidy()
		change(&l.private)
		return
	}
	defer file.Close()
	before, _ := io.ReadAll(file)
	var b book
	if json.Unmarshal(before, &b) != nil {
		b = book{} // new, or torn by a crash
	}
	b.tidy()
	change(&b)
	if len(b.Holders) == 0 && len(b.Callers) == 0 && b.Forbidden.IsZero() {
		// The folder stays if others have files in it.
		_, _ = os.Remove(l.path), os.Remove(filepath.Dir(l.path))
		return
	}
	after, _ := json.Marshal(b)
	if string(after) != string(before) {
		_, err := file.WriteAt(after, 0)
		l.err = errors.Join(err, file.Truncate(int64(len(after))))
	}
}

// lockPatience is for a call that was suspended while it held the lock.
const lockPatience = 3 * time.Second

func (l *ledger) lock() (*os.File, error) {
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		file, err := os.OpenFile(l.path, os.O_RDWR|os.O_CREATE, 0o600)
		if errors.Is(err, fs.ErrNotExist) {
			if err := os.Mkdir(filepath.Dir(l.path), 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
				return nil, err
			}
		} else if err != nil {
			return nil, err
		} else if err = l.claim(file); err == nil {
			return file, nil
		} else if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if time.Since(began) > lockPatience {
			return nil, fmt.Errorf("%s stays locked", l.path)
		}
	}
}

// claim locks an open ledger, or closes it. The last call may have removed the file since we opened it.
func (l *ledger) claim(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		opened, _ := file.Stat()
		if current, _ := os.Stat(l.path); os.SameFile(opened, current) {
			return nil
		}
		err = fs.ErrNotExist
	}
	return errors.Join(err, file.Close())
}

// forbiddenFor is how long a refusal is remembered: long enough for a recipe to be told only once.
const forbiddenFor = 24 * time.Hour

// tidy forgets the calls that have died.
func (b *book) tidy() {
	if b.Callers == nil {
		b.Callers = map[string]*caller{}
	}
	maps.DeleteFunc(b.Callers, func(_ string, c *caller) bool { return c.PID != os.Getpid() && !process.Alive(c.PID) })
	if time.Since(b.Forbidden) > forbiddenFor {
		b.Forbidden = time.Time{}
	}
}
