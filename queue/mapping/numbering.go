package mapping

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// numbering gives each item its task. One that an earlier run had keeps its number, and so its files and its {#}.
type numbering struct {
	// last is the highest number in use, and stored the highest that the earlier runs used.
	last, stored queue.Task
	// unclaimed has each item's tasks, of which there are several if it came several times.
	unclaimed map[itemKey][]queue.Task
	// origins has, for each stored task from the first, how its command came about.
	origins []origin
}

// origin compares a stored task's command with the one that its item would get now.
type origin uint8

const (
	otherCommand origin = iota
	thisCommand
	// pastedIn is this command as earlier releases filled it in. See Format.pasted.
	pastedIn
)

// itemKey is a hash, so that long items cost no more memory than short ones.
type itemKey [16]byte

func keyOf(it item) itemKey {
	sum := sha256.Sum256([]byte(it.label))
	return itemKey(sum[:])
}

// readNumbering reads the items that earlier runs left in a folder.
func readNumbering(f *workFolder, l *layout) numbering {
	n, former := numbering{unclaimed: map[itemKey][]queue.Task{}}, formerLayout(l)
	for task := queue.Task(1); ; task++ {
		label, hasItem := f.items.Entry(task)
		command, hasCommand := f.commands.Entry(task)
		if !hasItem || !hasCommand {
			return n
		}
		it, from := l.restore(label), otherCommand
		if it.hasCommand(task, command) {
			from = thisCommand
		} else if former.restore(label).hasCommand(task, command) {
			from = pastedIn
		}
		n.last, n.stored, n.origins = task, task, append(n.origins, from)
		// An item that had other columns is not one that can come now.
		if key := keyOf(it); from != otherCommand || sameCells(it.label, label) {
			n.unclaimed[key] = append(n.unclaimed[key], task)
		}
	}
}

func formerLayout(l *layout) *layout {
	pasting := *l.Options
	pasting.pasted = true
	if former, err := newLayout(&pasting, l.names); err == nil {
		return former
	}
	return l
}

func (it item) hasCommand(task queue.Task, command string) bool {
	return it.width <= len(it.cells) && it.command(task) == command
}

// sameCells compares two labels, whatever the order of their columns.
func sameCells(a, b string) bool {
	sorted := func(label string) []string { return slices.Sorted(slices.Values(text.UnquoteAll(label))) }
	return a == b || slices.Equal(sorted(a), sorted(b))
}

// refuseOtherCommand is for a run that is to resume: some item in the folder must have had its command.
func (n *numbering) refuseOtherCommand(f *workFolder) error {
	if n.stored == 0 || slices.ContainsFunc(n.origins, func(o origin) bool { return o != otherCommand }) {
		return nil
	}
	return errOtherCommand(f, n.stored)
}

// refuseOtherCommandIn is for tasks that are under way, and so cannot be given a new one.
func (n *numbering) refuseOtherCommandIn(f *workFolder, tasks queue.TaskSet) error {
	for task := range tasks.All() {
		if n.isNew(task) || n.originOf(task) == otherCommand {
			return errOtherCommand(f, task)
		}
	}
	return nil
}

func errOtherCommand(f *workFolder, task queue.Task) error {
	earlier, _ := f.commands.Entry(task)
	return fmt.Errorf("the command has changed since the run in %s, where task %d was %s", f.dir, task, text.Shorten(earlier, 200))
}

func (n *numbering) taskOf(it item) queue.Task {
	key := keyOf(it)
	if tasks := n.unclaimed[key]; len(tasks) > 0 {
		n.unclaimed[key] = tasks[1:]
		return tasks[0]
	}
	n.last++
	return n.last
}

func (n *numbering) isNew(task queue.Task) bool { return task > n.stored }

// originOf is for a task that is not new.
func (n *numbering) originOf(task queue.Task) origin { return n.origins[task-1] }
