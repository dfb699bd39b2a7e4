// Package folder is all that a call has in q/ beside its journal: who owns the
// call, which runs may begin, and their results. It is the only code that gets past NFS's caches.
package folder

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"kaldiq/queue"
)

// A call's files in q/ are its ID and one of these.
const (
	JournalSuffix = ".jsonl"
	WorkSuffix    = ".work" // a folder that exists until the call has ended
)

// OwnersAlone is the mode of a file that says what is to run. Whatever the umask, nobody else may write it.
const OwnersAlone = 0o644

// Work is a call's work folder. A run's files are TASK.LAUNCH.RESTART.start
// and .end; slurm/ has what belongs to batch jobs. None of it outlives the call.
type Work struct {
	Dir string

	watcher *fsnotify.Watcher
	watch   sync.Once
	// cancels has the orders that have yet to be passed on, and cancelsRead the names of all that have been read.
	cancels     []queue.TaskSet
	cancelsRead []string
}

// Of returns the work folder of a call, which need not exist.
func Of(queueDir, id string) *Work { return &Work{Dir: queueDir + "/" + id + WorkSuffix} }

// Journal is the path of the call's journal.
func (w *Work) Journal() string { return strings.TrimSuffix(w.Dir, WorkSuffix) + JournalSuffix }

const (
	startSuffix = ".start"
	endSuffix   = ".end"
	stopSuffix  = ".stop"
)

// Marker is the path of a run's files without their suffix. Its processes have it in their environment.
func (w *Work) Marker(id queue.RunID) string {
	return w.Dir + "/" + strconv.Itoa(int(id.Task)) + "." + strconv.Itoa(id.Launch) + "." + strconv.Itoa(id.Restart)
}

// Begun is a run that has files.
type Begun struct {
	queue.RunID
	HasEndFile bool
}

// Scan lists the runs that have begun, in order. It never asks for a name,
// because NFS remembers for up to a minute that a name did not exist.
func (w *Work) Scan() (runs []Begun, err error) {
	dir, err := os.Open(w.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	hasEndFile := map[queue.RunID]bool{}
	for err == nil {
		var entries []fs.DirEntry
		entries, err = dir.ReadDir(1024)
		for _, entry := range entries {
			if id, ok := parseRunFile(entry.Name()); ok && !entry.IsDir() {
				hasEndFile[id] = hasEndFile[id] || strings.HasSuffix(entry.Name(), endSuffix)
			} else if strings.HasPrefix(entry.Name(), cancelPrefix) {
				w.readCancel(entry.Name())
			}
		}
	}
	runs = make([]Begun, 0, len(hasEndFile))
	for id, has := range hasEndFile {
		runs = append(runs, Begun{id, has})
	}
	slices.SortFunc(runs, func(a, b Begun) int { return a.Compare(b.RunID) })
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return runs, err
}

func parseRunFile(name string) (queue.RunID, bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 4 || !strings.HasSuffix(name, endSuffix) && !strings.HasSuffix(name, startSuffix) {
		return queue.RunID{}, false
	}
	task, errTask := strconv.Atoi(parts[0])
	launch, errLaunch := strconv.Atoi(parts[1])
	restart, errRestart := strconv.Atoi(parts[2])
	return queue.RunID{Task: queue.Task(task), Launch: launch, Restart: restart}, errors.Join(errTask, errLaunch, errRestart) == nil
}

// Read returns what a run has written. If it may have ended, that is read past any cache.
func (w *Work) Read(id queue.RunID, mayHaveEnded bool) queue.Result {
	read := ReadSmall
	if mayHaveEnded {
		read = ReadFresh
	}
	content, err := read(w.Marker(id) + startSuffix)
	if isGone(err) || errors.Is(err, syscall.EISDIR) {
		return queue.Result{}
	}
	if mayHaveEnded && !hasEndMarker(content) { // a slot says when it has ended, and so needs no second file
		end, _ := read(w.Marker(id) + endSuffix)
		content = append(append(content, '\n'), end...)
	}
	return parseResult(content)
}

// Refresh gets the next Scan past any cache.
func (w *Work) Refresh() { FreshenFolder(w.Dir) }

// Revoke makes sure that a run never begins, and reports false if it already has. Unlike Scan it is atomic and never lags.
func (w *Work) Revoke(id queue.RunID) bool { return block(w.Marker(id) + startSuffix) }

// block puts a folder where a runner would create a file. The server lets only one of the two happen.
func block(path string) bool {
	if err := os.Mkdir(path, 0o777); err == nil || isGone(err) {
		return true
	}
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.ENOTDIR)
}

// Remove deletes the files of a run that has been judged. Whatever it fails to remove goes with the folder.
func (w *Work) Remove(id queue.RunID) {
	_ = syscall.Unlink(w.Marker(id) + startSuffix)
	_ = syscall.Unlink(w.Marker(id) + endSuffix)
}

// Watch calls wake when a run ends. It is only an accelerator: inotify sees
// nothing that another NFS client writes, and its instances run out.
func (w *Work) Watch(wake func()) {
	w.watch.Do(func() {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return
		}
		w.watcher = watcher
		if watcher.Add(w.Dir) != nil {
			return
		}
		go func() {
			for range watcher.Errors { // an overflow loses nothing that the next poll will not find
				wake()
			}
		}()
		go func() {
			for event := range watcher.Events {
				if event.Has(fsnotify.Write) && strings.HasSuffix(event.Name, endSuffix) {
					wake()
				}
			}
		}()
	})
}

func mkdir(path string) error {
	if err := os.Mkdir(path, 0o777); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Delete removes the folder, after which no task of the call can start.
func (w *Work) Delete() (err error) {
	if w.watcher != nil {
		go func() { _ = w.watcher.Close() }() // the kernel takes some 10 ms over this
	}
	// A runner that is just ending may still add a file.
	for range 5 {
		if err = os.RemoveAll(w.Dir); err == nil {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	return err
}

// NewID names a call. It sorts by step and then by time. Its last part is the call's token.
func NewID(job *queue.Job, now time.Time) string {
	return job.Name() + "." + now.UTC().Format("20060102T150405") + "-" + queue.RandomID(8)
}

// Output is the folder that keeps the logs which were meant for a device, and did not reach it.
func (w *Work) Output() string { return strings.TrimSuffix(w.Dir, WorkSuffix) + ".output" }
