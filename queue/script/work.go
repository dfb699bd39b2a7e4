package script

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"kaldiq/queue"
)

// Work is a call's work folder, and its queue.Store. A run's files are
// TASK.LAUNCH.RESTART.start and .end; slurm/ has what belongs to a batch job.
// None of it outlives the call.
type Work struct {
	Dir string
	Job *queue.Job

	installed bool
	watcher   *fsnotify.Watcher
	watch     sync.Once
}

const (
	startSuffix = ".start"
	endSuffix   = ".end"
)

func (w *Work) file(id queue.RunID, suffix string) string {
	return fmt.Sprintf("%s/%d.%d.%d%s", w.Dir, id.Task, id.Launch, id.Restart, suffix)
}

// Scan implements queue.Store. It lists the folder and never asks for a name,
// because NFS remembers for up to a minute that a name did not exist.
func (w *Work) Scan() ([]queue.Mark, error) {
	dir, err := os.Open(w.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	marks := make([]queue.Mark, 0, len(entries))
	for _, entry := range entries {
		if mark, ok := parseMark(entry.Name()); ok && !entry.IsDir() {
			marks = append(marks, mark)
		}
	}
	return marks, err
}

func parseMark(name string) (queue.Mark, bool) {
	parts := strings.Split(name, ".")
	ended := strings.HasSuffix(name, endSuffix)
	if len(parts) != 4 || !ended && !strings.HasSuffix(name, startSuffix) {
		return queue.Mark{}, false
	}
	task, errTask := strconv.Atoi(parts[0])
	launch, errLaunch := strconv.Atoi(parts[1])
	restart, errRestart := strconv.Atoi(parts[2])
	id := queue.RunID{Task: queue.Task(task), Launch: launch, Restart: restart}
	return queue.Mark{RunID: id, Ended: ended}, errors.Join(errTask, errLaunch, errRestart) == nil
}

// Read implements queue.Store.
func (w *Work) Read(id queue.RunID) queue.Result {
	end, _ := os.ReadFile(w.file(id, endSuffix))
	if !hasEndMarker(end) {
		end, _ = ReadFresh(w.file(id, endSuffix))
	}
	start, _ := os.ReadFile(w.file(id, startSuffix))
	result, whole := parseResult(start, end)
	if !whole {
		start, _ = ReadFresh(w.file(id, startSuffix))
		result, _ = parseResult(start, end)
	}
	return result
}

// ReadFresh reads a file whose size NFS may have cached while it was being written.
func ReadFresh(path string) ([]byte, error) {
	Freshen(path)
	return os.ReadFile(path)
}

// Freshen sets a file's times, which makes the server send its true size.
func Freshen(path string) {
	now := time.Now()
	_ = os.Chtimes(path, now, now) // at worst we read what we would have read
}

// Refresh implements queue.Store.
func (w *Work) Refresh() { FreshenFolder(w.Dir) }

// FreshenFolder makes a change of our own, after which an NFS client drops its copy of the folder.
func FreshenFolder(dir string) {
	if os.Mkdir(dir+"/kick", 0o777) == nil {
		_ = os.Remove(dir + "/kick")
	}
}

// Bar implements queue.Store.
func (w *Work) Bar(id queue.RunID) bool { return bar(w.file(id, startSuffix)) }

// bar puts a folder where a script would create a file. The server lets only one of the two happen.
func bar(path string) bool {
	if os.Mkdir(path, 0o777) == nil {
		return true
	}
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// Remove implements queue.Store. Whatever it fails to remove goes with the folder.
func (w *Work) Remove(id queue.RunID) {
	_ = os.Remove(w.file(id, startSuffix))
	_ = os.Remove(w.file(id, endSuffix))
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

// Close removes the folder, after which no task of the call can start.
func (w *Work) Close() (err error) {
	if w.watcher != nil {
		go func() { _ = w.watcher.Close() }() // the kernel takes some 10 ms over this
	}
	// A script that is just ending may still add a file.
	for range 5 {
		if err = os.RemoveAll(w.Dir); err == nil {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	return err
}

// Command is what runs the script as a step or locally, once Install has written it.
func (w *Work) Command() []string { return []string{Bash, w.Dir + "/task.sh"} }

// Install writes the script, the first time that it is called.
func (w *Work) Install(spec Spec) error {
	if w.installed {
		return nil
	}
	spec.Job, spec.Work = w.Job, w.Dir
	if err := os.WriteFile(w.Command()[1], []byte(spec.Text()), 0o666); err != nil {
		return fmt.Errorf("cannot write the task script: %w", err)
	}
	w.installed = true
	return nil
}

// BatchScript returns the script of one submission, and makes the folder that its jobs write in.
func (w *Work) BatchScript(array queue.Submission) (string, error) {
	if err := os.Mkdir(w.Dir+"/slurm", 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("cannot prepare the submission: %w", err)
	}
	return Spec{Job: w.Job, Work: w.Dir, Mode: Batch, Array: array}.Text(), nil
}

// NotesFile is where Slurm is to put a job's own output, with index between
// the two halves: "" for a job that is no array.
func (w *Work) NotesFile(launch int) (before, after string) {
	return fmt.Sprintf("%s/slurm/%d", w.Dir, launch), ".out"
}

func (w *Work) notesPath(launch int, index *int) string {
	before, after := w.NotesFile(launch)
	if index == nil {
		return before + after
	}
	return before + "." + strconv.Itoa(*index) + after
}

// Notes returns the start of what Slurm and the script wrote to a job's own output.
func (w *Work) Notes(launch int, index *int) string {
	file, err := os.Open(w.notesPath(launch, index))
	if err != nil {
		return ""
	}
	defer file.Close()
	notes, _ := io.ReadAll(io.LimitReader(file, 64<<10))
	return string(notes)
}

// Retire deletes a finished job's own output, and has the job do nothing if it is requeued.
func (w *Work) Retire(launch int, index *int) {
	_ = os.Remove(w.notesPath(launch, index))
	line := "\n"
	if index != nil {
		line = strconv.Itoa(*index) + line
	}
	// If this fails, we still cancel the job once we see it waiting.
	if done, err := os.OpenFile(fmt.Sprintf("%s/slurm/%d.done", w.Dir, launch), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err == nil {
		_, _ = done.WriteString(line)
		_ = done.Close()
	}
}

func (w *Work) claimPath(launch int) string { return fmt.Sprintf("%s/slurm/%d.claim", w.Dir, launch) }

// Fence makes sure that no job of a submission ever runs a task, and reports false if one has already claimed it.
func (w *Work) Fence(launch int) bool { return bar(w.claimPath(launch)) }

// Claim gives a submission to a job, unless one has taken it, and names the one that has it, if that can be read.
func (w *Work) Claim(launch int, job string) (claimant, cluster string) {
	if job != "" {
		if file, err := os.OpenFile(w.claimPath(launch), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
			_, _ = file.WriteString(job + "\n") // a job that finds it empty fails, and says why
			_ = file.Close()
			return job, ""
		}
	}
	content, _ := ReadFresh(w.claimPath(launch))
	if line, whole := strings.CutSuffix(string(content), "\n"); whole {
		claimant, cluster, _ = strings.Cut(line, " ")
	}
	return claimant, cluster
}
