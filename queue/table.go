package queue

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
)

// TableBlock is how many entries share a file. One file for all would make
// each task read through those before it, and one each would cost an inode.
const TableBlock = 128

// Table is a folder with a text for each of the tasks 1, 2, 3... each ended by a NUL.
// One goroutine may add to it while others read.
type Table struct {
	Dir string
	// Len is how many entries it has. To add to a table that exists, call Count first.
	Len     int
	pending []byte

	mu sync.Mutex
	// cached has the entries of one block, since neighbours are read together.
	cached      []string
	cachedBlock int
}

func (t *Table) file(block int) string { return fmt.Sprintf("%s/%d", t.Dir, block) }

// Add appends the next task's entry.
func (t *Table) Add(entry string) error {
	t.pending = append(append(t.pending, entry...), 0)
	if t.Len++; t.Len%TableBlock == 0 {
		return t.Flush()
	}
	return nil
}

// Flush writes what has been added.
func (t *Table) Flush() error {
	if len(t.pending) == 0 {
		return nil
	}
	file, err := os.OpenFile(t.file((t.Len-1)/TableBlock), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(t.pending)
	t.pending = t.pending[:0]
	return errors.Join(err, file.Close())
}

// Entry reads one task's entry.
func (t *Table) Entry(task Task) (string, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	block, i := int(task-1)/TableBlock, int(task-1)%TableBlock
	if block != t.cachedBlock || i >= len(t.cached) {
		content, _ := os.ReadFile(t.file(block)) // a block that is missing has no entries
		entries := strings.Split(string(content), "\x00")
		t.cached, t.cachedBlock = entries[:len(entries)-1], block
	}
	if i < 0 || i >= len(t.cached) {
		return "", false
	}
	return t.cached[i], true
}

// Count sets Len to the number of whole entries on disk, up to most, and removes whatever follows them.
func (t *Table) Count(most int) error {
	size := 0
	for t.Len = 0; t.Len < most; t.Len++ {
		entry, found := t.Entry(Task(t.Len + 1))
		if !found {
			break
		}
		if size += len(entry) + 1; (t.Len+1)%TableBlock == 0 {
			size = 0
		}
	}
	t.cached = nil
	for block := t.Len / TableBlock; ; block, size = block+1, 0 {
		if err := os.Truncate(t.file(block), int64(size)); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Commands returns a function that gives the exact command of each of the job's tasks.
func (j *Job) Commands() func(Task) string {
	table := &Table{Dir: j.CommandTable}
	return func(task Task) string {
		if j.CommandTable == "" {
			return Fill(j.Command, j.Var, task)
		}
		command, _ := table.Entry(task)
		return command
	}
}
