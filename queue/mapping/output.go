package mapping

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"kaldiq/queue"
	files "kaldiq/queue/folder"
)

// ordered passes on tasks' output in the order of their numbers. Tasks are
// told to it on the call's goroutine, which a slow reader must not hold up.
type ordered struct {
	keepGoing bool

	mu      sync.Mutex
	changed sync.Cond
	// ok has the verdicts that have come out of turn.
	ok   map[queue.Task]bool
	over bool
}

func newOrdered(keepGoing bool) *ordered {
	o := &ordered{keepGoing: keepGoing, ok: map[queue.Task]bool{}}
	o.changed.L = &o.mu
	return o
}

func (o *ordered) finished(outcome queue.Outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ok[outcome.Task] = outcome.OK
	o.changed.Signal()
}

// end says that no more tasks will finish.
func (o *ordered) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.over = true
	o.changed.Signal()
}

// succeeded waits for a task's verdict.
func (o *ordered) succeeded(task queue.Task) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for {
		if ok, finished := o.ok[task]; finished || o.over {
			delete(o.ok, task)
			return ok
		}
		o.changed.Wait()
	}
}

// each calls emit with the tasks that succeeded, in order, as soon as it can.
func (o *ordered) each(tasks queue.TaskSet, emit func(queue.Task) error) error {
	for task := range tasks.All() {
		if o.succeeded(task) {
			if err := emit(task); err != nil {
				return err
			}
		} else if !o.keepGoing {
			break
		}
	}
	return nil
}

// visiblePatience is how long NFS may hide a file that a node has written.
const visiblePatience = 10 * time.Second

// copyOutput copies a task's output, all of which must be there.
func copyOutput(ctx context.Context, to io.Writer, path string) error {
	files.Freshen(path)
	file, err := os.Open(path)
	for began := time.Now(); errors.Is(err, fs.ErrNotExist) && time.Since(began) < visiblePatience && queue.Sleep(ctx, 200*time.Millisecond); {
		files.FreshenFolder(filepath.Dir(path))
		file, err = os.Open(path)
	}
	if err != nil {
		return fmt.Errorf("cannot read a task's output: %w", err)
	}
	defer file.Close()
	if _, err := io.Copy(to, file); err != nil {
		return fmt.Errorf("cannot write the output: %w", err)
	}
	return nil
}
