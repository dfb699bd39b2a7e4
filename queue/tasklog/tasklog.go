// Package tasklog is a task's log: its one format, and the one parser of it.
package tasklog

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"kaldiq/queue"
)

const (
	// headerFormat takes the place, the date and the command.
	headerFormat = runningOn + "%s\n" + startedAt + "%s\n# %s\n"
	// errorFormat is in lower case: ESPnet greps for "error" in any case, and Kaldi counts the lines with ERROR.
	errorFormat = errorPrefix + "%s\n"
	// endingFormat takes the seconds, threads, status, date, seconds, date and status.
	endingFormat = accounting + "%d threads=%d\n# Ended (code %d) at %s, elapsed time %d seconds\n# Finished at %s with status %d\n"
)

const (
	runningOn   = "# Running on "
	startedAt   = "# Started at "
	never       = "(never)"
	accounting  = "# Accounting: time="
	errorPrefix = "# kaldiq error: "
	// stopped is for a task that its own call ended. Under run.pl its log would have no ending at all.
	stopped = "stopped: "
)

// Header is a log's first lines. A task that never started has no time.
func Header(where string, started time.Time, command string) string {
	date := never
	if !started.IsZero() {
		date = started.Format(time.UnixDate)
	}
	return fmt.Sprintf(headerFormat, where, date, strings.ReplaceAll(command, "\n", "\n# "))
}

// Ending is a log's last lines.
func Ending(o queue.Outcome) string {
	ended, seconds := cmp.Or(o.Ended, time.Now()), int64(0)
	if !o.Started.IsZero() {
		seconds = max(ended.Unix()-o.Started.Unix(), 0)
	}
	date := ended.Format(time.UnixDate)
	ending := fmt.Sprintf(endingFormat, seconds, max(o.Request.Threads, 1), o.Status(), date, seconds, date, o.Status())
	if o.OK {
		return ending
	}
	// Slurm's words are kept on one line, and out of Kaldi's counts.
	message := strings.NewReplacer("\n", " ", "ERROR", "error", "WARNING", "warning").Replace(o.Message())
	if o.Cause == queue.Stopped {
		message = stopped + message
	}
	return fmt.Sprintf(errorFormat, message) + ending
}

var ending = regexp.MustCompile(`(?m)^(` + errorPrefix + `.*\n)?` + accounting + `\d+ threads=\d+\n# Ended \(code .*\n# Finished at .*\n`)

// cutEnding splits text around the last ending in it. Slurm's or a stray child's last words may follow that.
func cutEnding(text string) (before, after string) {
	// Only the last lines are searched: a regular expression is slow over a megabyte.
	start := max(strings.LastIndex(text, accounting), 0)
	start = strings.LastIndexByte(text[:max(start-1, 0)], '\n') + 1
	at := ending.FindStringIndex(text[start:])
	if at == nil {
		return text, ""
	}
	return text[:start+at[0]], text[start+at[1]:]
}

// HeaderLength is how many bytes of a log's start are its header, or 0 if it has no whole one.
func HeaderLength(log, command string) int {
	if !strings.HasPrefix(log, runningOn) {
		return 0
	}
	length, lines, most := 0, 0, 3+strings.Count(command, "\n")
	for line := range strings.Lines(log) {
		if lines == most || lines > 1 && !strings.HasPrefix(line, "#") {
			return length
		} else if !strings.HasSuffix(line, "\n") || lines == 1 && !strings.HasPrefix(line, startedAt) {
			return 0
		}
		length, lines = length+len(line), lines+1
	}
	if lines < most {
		return 0
	}
	return length
}

// MayBeHeader reports whether a growing log's text may be, or become, a header.
func MayBeHeader(log string) bool {
	return strings.HasPrefix(log, runningOn) || strings.HasPrefix(runningOn, log)
}

// Output is what the command wrote, given the whole of a log or its end.
func Output(log, command string) string {
	return WithoutEnding(log[HeaderLength(log, command):])
}

// WithoutEnding is the same for text that is known to have no header.
func WithoutEnding(text string) string {
	before, after := cutEnding(text)
	return before + after
}

// BeforeEnding is how much of a growing log's last bytes cannot turn out to be its ending.
func BeforeEnding(text string) int {
	const endingLines = 4
	safe := len(text)
	for start, n := len(text), 0; start > 0 && n < endingLines; n++ {
		start = strings.LastIndexByte(text[:start-1], '\n') + 1
		for _, opening := range []string{errorPrefix, accounting} {
			if strings.HasPrefix(text[start:], opening) || strings.HasPrefix(opening, text[start:]) {
				safe = start
			}
		}
	}
	return safe
}
