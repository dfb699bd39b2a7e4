package ui

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/tasklog"
)

const (
	followEvery = 200 * time.Millisecond
	// followChunk holds the header of the longest command.
	followChunk = 4 << 20
	// headLength is how much of a log is compared, to notice that it has been emptied.
	headLength = 256
	// taskBarEvery is how often an array shows each task's progress bar, which then takes a line each time.
	taskBarEvery = 5 * time.Second
)

// Follower copies what tasks write to their logs, without our own lines, and to a map's stdout files.
// It writes on a goroutine of its own, so that a slow reader does not hold up the call. A nil one does nothing.
type Follower struct {
	to     io.Writer
	job    queue.Job
	tagged bool

	mu sync.Mutex
	// logs are those with more to copy, in the order that they began, and running those of them that have not ended.
	logs    []*followed
	running map[queue.RunID]*followed

	// failure is the first write that failed. Only our goroutine uses it, until that has ended.
	failure         error
	closing, closed chan struct{}
}

// followed is one attempt's log. It is open only while it is being copied, since local tasks need our descriptors too.
type followed struct {
	task queue.Task
	// Until it has ended, it is the file at path for as long as that is the same one.
	path     string
	identity os.FileInfo
	// ended says that the log is whole, and will stay at path.
	ended bool
	// isStdout marks a file that has only the task's own text, and no other name. stdout is the one that goes with a log.
	isStdout bool
	stdout   *followed

	head   string
	offset int64
	// redrawn is when its progress bar was last shown.
	redrawn time.Time
}

// Follow starts a follower of a job's logs.
func Follow(job *queue.Job, to io.Writer) *Follower {
	f := &Follower{
		to: to, job: *job, tagged: job.Whole.Len() > 1 || job.Growing,
		running: map[queue.RunID]*followed{}, closing: make(chan struct{}), closed: make(chan struct{}),
	}
	go f.run()
	return f
}

// Running says that the file at path is now this run's log.
func (f *Follower) Running(id queue.RunID, path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.running[id] != nil {
		return
	}
	file, err := tasklog.Open(path, os.O_RDONLY)
	if err != nil {
		return
	}
	defer file.Close()
	log := &followed{task: id.Task, path: path}
	log.identity, _ = file.Stat() // without it, all is copied once the log is whole
	f.running[id] = log
	f.add(log)
}

func (f *Follower) add(log *followed) {
	if f.job.Stdout != "" {
		log.stdout = &followed{task: log.task, path: queue.FileOf(f.job.Stdout, log.task), isStdout: true}
		f.logs = append(f.logs, log.stdout)
	}
	f.logs = append(f.logs, log)
}

// Ended says that a run's log is whole, and where it will stay.
func (f *Follower) Ended(id queue.RunID, path string) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	log := f.running[id]
	if log == nil {
		log = &followed{task: id.Task}
		f.add(log)
	}
	delete(f.running, id)
	log.path, log.ended = path, true
	if log.stdout != nil {
		log.stdout.ended = true
	}
}

// Close waits until all has been copied, or ctx ends and the reader has had a moment more. It returns why some was not.
func (f *Follower) Close(ctx context.Context) error {
	if f == nil {
		return nil
	}
	close(f.closing)
	select {
	case <-f.closed:
	case <-ctx.Done():
		select {
		case <-f.closed:
		case <-time.After(time.Second):
			return context.Cause(ctx)
		}
	}
	return f.failure
}

func (f *Follower) run() {
	defer close(f.closed)
	buffer := make([]byte, followChunk)
	for last := false; !last; {
		select {
		case <-f.closing:
			last = true
		case <-time.After(followEvery):
		}
		f.mu.Lock()
		logs, now := slices.Clone(f.logs), make([]followed, len(f.logs))
		for i, log := range logs {
			now[i] = *log
		}
		f.logs = slices.DeleteFunc(f.logs, func(log *followed) bool { return log.ended })
		f.mu.Unlock()
		for i, log := range logs {
			if file := now[i].open(); file != nil {
				f.copy(log, file, now[i].ended, buffer)
				_ = file.Close()
			}
		}
	}
}

// open returns nil for a log that has moved, or that is missing: the task's verdict then says why.
func (log *followed) open() *os.File {
	if log.ended {
		folder.FreshenFolderOf(log.path)
	}
	file, err := tasklog.Open(log.path, os.O_RDONLY)
	if err != nil {
		return nil
	}
	if info, _ := file.Stat(); !log.ended && !log.isStdout && !os.SameFile(info, log.identity) {
		_ = file.Close()
		return nil
	}
	return file
}

// rewind starts again if the log has been emptied, as it is by a task that writes to "> /dev/stderr".
func (log *followed) rewind(file *os.File) {
	head := make([]byte, headLength)
	n, _ := file.ReadAt(head, 0)
	if info, err := file.Stat(); err == nil && info.Size() < log.offset || !strings.HasPrefix(string(head[:n]), log.head) {
		log.offset = 0
	}
	log.head = string(head[:n])
}

func (f *Follower) copy(log *followed, file *os.File, ended bool, buffer []byte) {
	folder.FreshenOpen(file)
	for full := true; full; {
		log.head = log.head[:min(int64(len(log.head)), log.offset)] // an ending may yet be rewritten
		log.rewind(file)
		n, _ := file.ReadAt(buffer, log.offset)
		text := string(buffer[:n])
		full = n == len(buffer)
		isAll := ended && !full
		if log.offset == 0 && !log.isStdout {
			header := tasklog.HeaderLength(text, f.job.CommandOf(log.task))
			if header == 0 && !isAll && !full && tasklog.MayBeHeader(text) {
				return
			}
			text, log.offset = text[header:], int64(header)
		}
		if !isAll {
			text = f.settled(log, text, full)
		} else if !log.isStdout {
			text = tasklog.WithoutEnding(text)
		}
		log.offset += int64(len(text))
		f.write(log.task, text)
	}
}

// settled is the start of a growing log's text that can be passed on. A line too long to wait for is cut.
func (f *Follower) settled(log *followed, text string, full bool) string {
	end := len(text)
	if !log.isStdout {
		end = tasklog.BeforeEnding(text)
	}
	if f.tagged {
		end = log.wholeLines(text[:end])
	}
	if end == 0 && full {
		return text
	}
	return text[:end]
}

// wholeLines returns where the last line ends or, now and then, the last whole drawing of a progress bar.
func (log *followed) wholeLines(text string) int {
	end := strings.LastIndexByte(text, '\n') + 1
	// A carriage return with nothing after it may be half of a line's end.
	redraw := strings.LastIndexByte(strings.TrimRight(text, "\r"), '\r')
	if redraw > end && time.Since(log.redrawn) >= taskBarEvery {
		log.redrawn = time.Now()
		return redraw
	}
	return end
}

func (f *Follower) write(task queue.Task, text string) {
	if f.tagged {
		var tagged strings.Builder
		for line := range strings.Lines(text) {
			// Earlier drawings of a line would overwrite its tag.
			line = strings.TrimRight(line, "\r\n")
			tagged.WriteString(strconv.Itoa(int(task)) + ": " + line[strings.LastIndexByte(line, '\r')+1:] + "\n")
		}
		text = tagged.String()
	}
	if text == "" || f.failure != nil {
		return
	}
	if _, err := io.WriteString(f.to, text); !errors.Is(err, syscall.EPIPE) { // a reader that has gone wants no more
		f.failure = err
	}
}
