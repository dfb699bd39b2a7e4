package script

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"kaldiq/queue"
)

// tableBlock is how many commands share a file. One file for all would make
// each task read through those before it, and one each would cost an inode.
const tableBlock = 128

// Table writes a queue.Job's CommandTable: the commands of tasks 1, 2, 3...
// each ended by a NUL.
type Table struct {
	Dir   string
	tasks int
	block []byte
}

// Add appends the next task's command.
func (t *Table) Add(command string) error {
	t.block = append(append(t.block, command...), 0)
	if t.tasks++; t.tasks%tableBlock == 0 {
		return t.Flush()
	}
	return nil
}

// Flush writes the last block.
func (t *Table) Flush() error {
	if len(t.block) == 0 {
		return nil
	}
	block := t.block
	t.block = t.block[:0]
	return errors.Join(os.MkdirAll(t.Dir, 0o777), os.WriteFile(blockFile(t.Dir, queue.Task(t.tasks)), block, 0o666))
}

func blockFile(dir string, task queue.Task) string {
	return fmt.Sprintf("%s/%d", dir, (task-1)/tableBlock)
}

// CommandOf returns the exact command of one task.
func CommandOf(job *queue.Job, task queue.Task) string {
	if job.CommandTable != "" {
		if command, ok := Entry(job.CommandTable, task); ok {
			return command
		}
	}
	return queue.Fill(job.Command, job.Var, task)
}

// Entry reads one task's entry of the table in dir.
func Entry(dir string, task queue.Task) (string, bool) {
	block, _ := os.ReadFile(blockFile(dir, task))
	if entries, i := strings.Split(string(block), "\x00"), int(task-1)%tableBlock; i < len(entries)-1 {
		return entries[i], true
	}
	return "", false
}
