package mapping

import (
	"crypto/sha256"
	"fmt"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// numbering gives each item its task. One that an earlier run had keeps its number, and so its files and its {#}.
type numbering struct {
	// last is the highest number in use, and stored the highest that the earlier runs used.
	last, stored queue.Task
	// unclaimed has each item's lowest task, and repeat the next task of an item that came several times.
	unclaimed map[itemKey]queue.Task
	repeat    map[queue.Task]queue.Task
}

// itemKey is a hash, so that long items cost no more memory than short ones.
type itemKey [16]byte

func keyOf(it item) itemKey {
	sum := sha256.Sum256([]byte(it.label))
	return itemKey(sum[:])
}

// readNumbering refuses a folder in which any item was given another command than it would get now.
func readNumbering(f *workFolder, l *layout) (numbering, error) {
	n := numbering{unclaimed: map[itemKey]queue.Task{}, repeat: map[queue.Task]queue.Task{}}
	for ; ; n.last++ {
		_, hasItem := f.items.Entry(n.last + 1)
		if _, hasCommand := f.commands.Entry(n.last + 1); !hasItem || !hasCommand {
			break
		}
	}
	for task := n.last; task > 0; task-- {
		it := l.restore(f.label(task))
		if earlier, _ := f.commands.Entry(task); l.width > len(it.cells) || it.command(task) != earlier {
			return n, fmt.Errorf("the command has changed since the run in %s, where task %d was %s", f.dir, task, text.Shorten(earlier, 200))
		}
		key := keyOf(it)
		if later, found := n.unclaimed[key]; found {
			n.repeat[task] = later
		}
		n.unclaimed[key] = task
	}
	n.stored = n.last
	return n, nil
}

func (n *numbering) taskOf(it item) queue.Task {
	if len(n.unclaimed) > 0 {
		key := keyOf(it)
		if task, found := n.unclaimed[key]; found {
			if n.unclaimed[key], found = n.repeat[task]; !found {
				delete(n.unclaimed, key)
			}
			return task
		}
	}
	n.last++
	return n.last
}

func (n *numbering) isNew(task queue.Task) bool { return task > n.stored }
