// Package ui words and shows what a call has to tell its user.
package ui

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

const (
	progressAfter = 2 * time.Second
	redrawEvery   = 500 * time.Millisecond
	// Tasks that fail together would otherwise be reported twice within a moment.
	earlyDelay = 250 * time.Millisecond
)

// Display shares stderr between messages and the progress line.
type Display struct {
	// Print writes one message.
	Print func(message string)
	// Background says that a script started us with &, which leaves us in the terminal's foreground group.
	Background bool

	mu       sync.Mutex
	running  bool
	progress queue.Progress
	// firstRun is when a task was first seen to run: the time in the queue says nothing of the rest.
	firstRun time.Time
	drawn    bool
	// midLine says that the cursor is after some output, which the progress line would erase.
	midLine bool
	redraw  *time.Timer
	early   []string
}

// Say prints a message, clear of the progress line.
func (d *Display) Say(message string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.erase()
	d.Print(message)
}

// Beside wraps a writer that shares the terminal, and keeps the progress line out of its way.
func (d *Display) Beside(terminal io.Writer) io.Writer { return besideWriter{d, terminal} }

type besideWriter struct {
	*Display
	terminal io.Writer
}

func (w besideWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.erase()
	w.midLine = !bytes.HasSuffix(p, []byte("\n"))
	return w.terminal.Write(p)
}

func (d *Display) sayIfStillRunning(message string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.early = append(d.early, message)
	time.AfterFunc(earlyDelay, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if p := d.progress; len(d.early) > 0 && p.Unfinished() > 0 {
			d.erase()
			d.Print(d.early[0])
			d.early = d.early[1:]
		}
	})
}

// Begin starts the progress line, if that is wanted.
func (d *Display) Begin(mode queue.Toggle) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running, d.firstRun = true, time.Time{}
	isTerminal := term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb"
	if mode == queue.On || mode == queue.Auto && isTerminal && !d.Background {
		d.redraw = time.AfterFunc(progressAfter, func() { d.draw(mode == queue.On) })
	}
}

// Update sets what the line shows.
func (d *Display) Update(progress queue.Progress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.progress = progress
	if d.firstRun.IsZero() && progress.Pending() < progress.Total {
		d.firstRun = time.Now()
	}
}

// End removes the line.
func (d *Display) End() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running, d.early = false, nil
	if d.redraw != nil {
		d.redraw.Stop()
	}
	d.erase()
}

func (d *Display) erase() {
	if d.drawn {
		d.drawn = false
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}

func (d *Display) draw(always bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.running {
		return
	}
	d.redraw.Reset(redrawEvery)
	// Asked each time, because Ctrl-Z and bg can move us.
	stderr := int(os.Stderr.Fd())
	if group, err := unix.IoctlGetInt(stderr, unix.TIOCGPGRP); d.midLine || !always && (err != nil || group != unix.Getpgrp()) {
		return
	}
	line := text.Printable(progressLine(d.progress, time.Since(d.firstRun)))
	if width, _, err := term.GetSize(stderr); err == nil && width > 0 {
		line = text.Shorten(line, width-1) // a line that wraps cannot be erased
	}
	d.drawn = true
	fmt.Fprint(os.Stderr, "\r"+line+"\x1b[K")
}

// progressLine guesses the time left from the pace since the first task started.
func progressLine(p queue.Progress, working time.Duration) string {
	parts := []string{fmt.Sprintf("%d/%d done, %d running, %d pending", p.Done, p.Total, p.Running, p.Pending())}
	if p.Why != "" && p.Pending() > 0 {
		parts[0] += " (" + p.Why + ")"
	}
	parts = append(parts, fmt.Sprintf("%d failed", p.Failed))
	if finished := p.Done + p.Failed; finished > 0 {
		// On average, a running task is half done.
		behind := float64(finished) + float64(p.Running)/2
		left := time.Duration(float64(working) * (float64(p.Total) - behind) / behind)
		unit := time.Second
		if left > 10*time.Minute {
			unit = time.Minute
		}
		parts = append(parts, "about "+queue.Clock(max(left.Round(unit), time.Second))+" left")
	}
	return strings.Join(parts, ", ")
}
