package ui

import (
	"context"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/tasklog"
)

const (
	followEvery = 200 * time.Millisecond
	// followChunk holds the header of the longest command.
	followChunk = 4 << 20
)

// Follower copies what tasks write to their logs, without our own lines. It writes on
// a goroutine of its own, so that a slow reader does not hold up the call. A nil one does nothing.
type Follower struct {
	to       io.Writer
	commands func(queue.Task) string
	tagged   bool

	mu sync.Mutex
	// logs are those with more to copy, in the order that they began, and running those of them that have not ended.
	logs    []*followed
	running map[queue.RunID]*followed

	closing, closed chan struct{}
}

// followed is one attempt's log. Once that is open, it does not matter who renames it.
type followed struct {
	task queue.Task
	file *os.File
	// rests is where the log is once the attempt has ended.
	rests  string
	offset int64
}

// Follow starts a follower of a job's logs.
func Follow(job *queue.Job, to io.Writer) *Follower {
	f := &Follower{
		to: to, commands: job.Commands(), tagged: job.Whole.Len() > 1 || job.Growing,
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
	if file, err := tasklog.Open(path, os.O_RDONLY); err == nil {
		f.running[id] = &followed{task: id.Task, file: file}
		f.logs = append(f.logs, f.running[id])
	}
}

// Ended says that a run's log is whole, and where it will stay.
func (f *Follower) Ended(id queue.RunID, path string) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if log := f.running[id]; log != nil {
		log.rests = path
		delete(f.running, id)
	} else {
		f.logs = append(f.logs, &followed{task: id.Task, rests: path})
	}
}

// Close waits until all has been copied, or ctx ends and the reader has had a moment more.
func (f *Follower) Close(ctx context.Context) {
	if f == nil {
		return
	}
	close(f.closing)
	select {
	case <-f.closed:
	case <-ctx.Done():
		select {
		case <-f.closed:
		case <-time.After(time.Second):
		}
	}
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
		logs, rests := slices.Clone(f.logs), make([]string, len(f.logs))
		for i, log := range logs {
			rests[i] = log.rests
		}
		f.logs = slices.DeleteFunc(f.logs, func(log *followed) bool { return log.rests != "" })
		f.mu.Unlock()
		for i, log := range logs {
			f.copy(log, rests[i], buffer)
		}
	}
}

func (f *Follower) copy(log *followed, rests string, buffer []byte) {
	if log.file == nil {
		folder.FreshenFolderOf(rests)
		if log.file, _ = tasklog.Open(rests, os.O_RDONLY); log.file == nil {
			return // the task's verdict says why it has no log
		}
	}
	if rests != "" {
		defer log.file.Close()
	}
	folder.FreshenOpen(log.file)
	for full := true; full; {
		n, _ := log.file.ReadAt(buffer, log.offset)
		text := string(buffer[:n])
		full = n == len(buffer)
		isAll := rests != "" && !full
		if log.offset == 0 {
			header := tasklog.HeaderLength(text, f.commands(log.task))
			if header == 0 && !isAll && !full {
				return
			}
			text, log.offset = text[header:], int64(header)
		}
		if isAll {
			text = tasklog.WithoutEnding(text)
		} else {
			text = f.settled(text, full)
		}
		log.offset += int64(len(text))
		f.write(log.task, text)
	}
}

// settled is the start of a growing log's text that can be passed on. A line too long to wait for is cut.
func (f *Follower) settled(text string, full bool) string {
	end := tasklog.BeforeEnding(text)
	if f.tagged {
		end = strings.LastIndexByte(text[:end], '\n') + 1
	}
	if end == 0 && full {
		return text
	}
	return text[:end]
}

func (f *Follower) write(task queue.Task, text string) {
	if f.tagged {
		var tagged strings.Builder
		for line := range strings.Lines(text) {
			tagged.WriteString(strconv.Itoa(int(task)) + ": " + strings.TrimSuffix(line, "\n") + "\n")
		}
		text = tagged.String()
	}
	if text != "" {
		_, _ = io.WriteString(f.to, text) // a reader that has gone is no reason to end a training
	}
}
