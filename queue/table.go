package queue

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"kaldiq/queue/private"
)

// TableBlock is how many entries share a file. One file for all would make
// each task read through those before it, and one each would cost an inode.
const TableBlock = 128

// tableMode lets nobody else write what we will run, whatever the umask.
const tableMode = 0o644

// Table is a folder with a text for each of the tasks 1, 2, 3... each ended by a NUL.
// One goroutine may add to it while others read.
type Table struct {
	Dir string
	// length is how many entries it has. To add to a table that exists, call Keep first.
	length int
	// pending and replaced have the entries that are yet to be written.
	pending  []byte
	replaced map[Task]string

	mu sync.Mutex
	// cached has the entries of one block, since neighbours are read together.
	cached      []string
	cachedBlock int
}

func (t *Table) file(block int) string { return fmt.Sprintf("%s/%d", t.Dir, block) }

// Add appends the next task's entry.
func (t *Table) Add(entry string) error {
	t.pending = append(append(t.pending, entry...), 0)
	t.length++
	if t.length%TableBlock == 0 {
		return t.Flush()
	}
	return nil
}

// Replace changes an entry that is on disk.
func (t *Table) Replace(task Task, entry string) error {
	const mostWaiting = 64 * TableBlock
	if t.replaced == nil {
		t.replaced = map[Task]string{}
	}
	t.replaced[task] = entry
	if len(t.replaced) > mostWaiting {
		return t.Flush()
	}
	return nil
}

// rewrite publishes a block by rename, since tasks that run may be reading it.
func (t *Table) rewrite(block int) error {
	content, err := os.ReadFile(t.file(block))
	if err != nil {
		return err
	}
	entries := strings.Split(string(content), "\x00")
	for i := range len(entries) - 1 {
		task := Task(block*TableBlock + i + 1)
		if entry, found := t.replaced[task]; found {
			entries[i] = entry
			delete(t.replaced, task)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cached = nil
	return Publish(t.file(block), tableMode, strings.Join(entries, "\x00"))
}

// Flush writes what has been added or replaced.
func (t *Table) Flush() error {
	for task := range t.replaced {
		if err := t.rewrite(int(task-1) / TableBlock); err != nil {
			return err
		} else if _, left := t.replaced[task]; left {
			return fmt.Errorf("%s has lost the entry of task %d", t.Dir, task)
		}
	}
	if len(t.pending) == 0 {
		return nil
	}
	entries := string(t.pending)
	t.pending = t.pending[:0]
	return WriteFile(t.file((t.length-1)/TableBlock), os.O_CREATE|os.O_APPEND, tableMode, entries)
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

// Keep removes whatever follows the first n entries, which must be on disk.
func (t *Table) Keep(n int) error {
	for _, block := range t.unguarded() { // the caller compares each command that it is to run
		if err := t.rewrite(block); err != nil {
			return err
		}
	}
	size := 0
	for i := range n % TableBlock {
		entry, _ := t.Entry(Task(n - i))
		size += len(entry) + 1
	}
	t.length, t.cached = n, nil
	for block := n / TableBlock; ; block, size = block+1, 0 {
		if err := os.Truncate(t.file(block), int64(size)); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// unguarded lists the blocks that anyone else could have written.
func (t *Table) unguarded() (blocks []int) {
	for block := 0; ; block++ {
		if info, err := os.Stat(t.file(block)); err != nil || t.Dir == "" {
			return blocks
		} else if !private.Guarded(info) {
			blocks = append(blocks, block)
		}
	}
}

// CheckGuarded refuses a table of commands that has such a block.
func (t *Table) CheckGuarded() error {
	if blocks := t.unguarded(); blocks != nil {
		return fmt.Errorf("others may write %s, so it may hold any command; run the map again with --pick failed", t.file(blocks[0]))
	}
	return nil
}

// CommandOf returns the exact command of one of the job's tasks.
// It is empty if it cannot be read, or anyone else could have written it.
func (j *Job) CommandOf(task Task) string {
	if j.CommandTable == "" {
		return Fill(j.Command, j.Var, task)
	}
	table := Table{Dir: j.CommandTable} // afresh, since a map may have replaced an entry
	command, _ := table.Entry(task)
	if info, err := os.Stat(table.file(int(task-1) / TableBlock)); err != nil || !private.Guarded(info) {
		return ""
	}
	return command
}
