package script

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"kaldiq/queue"
)

const (
	errorPrefix = "# kaldiq error: "
	// stoppedPrefix is for a task that its own call ended. Under run.pl its log would have no ending at all.
	stoppedPrefix = errorPrefix + "stopped: "
)

// tailSize is how much of a log's end is read to find its closing lines.
const tailSize = 16 << 10

var closingLines = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^(` + errorPrefix + `.*\n)?# Accounting: time=\d+ threads=\d+\n# Ended \(code .*\n# Finished at .*\n`)
})

// EndLog makes a failed attempt's log end with its verdict. The script may have
// died before its closing lines, or written them knowing less than we do. If
// the attempt never began, the file is at most an old call's, and is replaced.
func EndLog(job *queue.Job, o queue.Outcome) error {
	if job.LogIsDevice() {
		return nil
	}
	path := job.Path(job.LogOf(o.Task))
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	Freshen(path) // with a size from the cache, we would cut the log short
	flags := os.O_RDWR | os.O_CREATE
	if !o.Began {
		flags |= os.O_TRUNC
	}
	log, err := os.OpenFile(path, flags, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(endLog(log, job, o), log.Close())
}

func endLog(log *os.File, job *queue.Job, o queue.Outcome) error {
	tail, offset, err := readTail(log)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	keep := len(tail)
	if found := closingLines().FindAllIndex(tail, -1); found != nil {
		// Slurm's or a stray child's last words may follow them.
		last := found[len(found)-1]
		keep = last[0]
		text.Write(tail[last[1]:])
	}
	if offset == 0 && len(tail) == 0 {
		command := strings.ReplaceAll(CommandOf(job, o.Task), "\n", "\n# ")
		fmt.Fprintf(&text, "# Running on %s\n# Started at (never)\n# %s\n", cmp.Or(o.Node, "no node"), command)
	}
	if before := slices.Concat(tail[:keep], text.Bytes()); len(before) > 0 && before[len(before)-1] != '\n' {
		text.WriteByte('\n')
	}
	ended, seconds := cmp.Or(o.Ended, time.Now()), int64(0)
	if !o.Started.IsZero() {
		seconds = max(ended.Unix()-o.Started.Unix(), 0)
	}
	prefix := errorPrefix
	if o.Cause == queue.Stopped {
		prefix = stoppedPrefix
	}
	date := ended.Format(time.UnixDate)
	fmt.Fprintf(&text, "%s%s\n# Accounting: time=%d threads=%d\n# Ended (code %d) at %s, elapsed time %d seconds\n# Finished at %s with status %[5]d\n",
		prefix, logSafe(o.Message), seconds, max(job.Request.Threads, 1), o.Status(), date, seconds, date)
	if _, err := log.WriteAt(text.Bytes(), offset+int64(keep)); err != nil {
		return err
	}
	return log.Truncate(offset + int64(keep+text.Len()))
}

// logSafe keeps Slurm's words on one line, and out of Kaldi's counts of WARNING and ERROR.
func logSafe(message string) string {
	return strings.NewReplacer("\n", " ", "ERROR", "error", "WARNING", "warning").Replace(message)
}

func readTail(log *os.File) (tail []byte, offset int64, err error) {
	size, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, 0, err
	}
	offset = max(size-tailSize, 0)
	tail, err = io.ReadAll(io.NewSectionReader(log, offset, size-offset))
	return tail, offset, err
}

// LastLines returns up to n of the last lines that the command wrote to a log.
func LastLines(path string, n int) []string {
	Freshen(path)
	log, err := openRegular(path)
	if err != nil {
		return nil
	}
	defer log.Close()
	tail, offset, _ := readTail(log)
	if found := closingLines().FindAllIndex(tail, -1); found != nil {
		tail = tail[:found[len(found)-1][0]]
	}
	lines := strings.Split(strings.TrimRight(string(tail), "\n"), "\n")
	if offset == 0 && bytes.HasPrefix(tail, []byte("# Running on ")) {
		lines = lines[min(3, len(lines)):]
	}
	return lines[max(len(lines)-n, 0):]
}

// openRegular refuses a device or a pipe, which might never end.
func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, fs.ErrInvalid)
	}
	return os.Open(path)
}

// KeepLog moves an attempt's log to the first free name of LOG.1, LOG.2...
// and returns that name. It must not end in .log: recipes sum over acc.*.log.
func KeepLog(job *queue.Job, task queue.Task) (string, error) {
	log := job.LogOf(task)
	if job.LogIsDevice() {
		return log, nil
	}
	for n := 1; ; n++ {
		kept := log + "." + strconv.Itoa(n)
		if _, err := os.Lstat(job.Path(kept)); err != nil {
			return kept, os.Rename(job.Path(log), job.Path(kept))
		}
	}
}

var endings = sync.OnceValues(func() (ended, finished *regexp.Regexp) {
	return regexp.MustCompile(`# Ended \(code (\d+)(?:; signal (\d+))?\)`),
		regexp.MustCompile(`# Finished .*with status (\d+)\s*$`)
})

// EarlierStatus reads how the task that wrote a log ended, whether kaldiq,
// run.pl or slurm.pl ran it. It reports false if the task did not get that far.
func EarlierStatus(path string) (status int, complete bool) {
	log, err := openRegular(path)
	if err != nil {
		return 0, false
	}
	defer log.Close()
	endedLine, finishedLine := endings()
	var ended, finished [][]byte
	cutShort := false
	for lines := bufio.NewReaderSize(log, 64<<10); ; {
		line, _, err := lines.ReadLine() // an overlong line comes in pieces, which is fine
		if err != nil {
			break
		}
		if len(bytes.TrimSpace(line)) > 0 {
			finished = nil
		}
		if !bytes.Contains(line, []byte("# ")) {
			continue
		}
		line = bytes.Clone(line)
		if match := endedLine.FindSubmatch(line); match != nil {
			ended = match
		}
		finished = finishedLine.FindSubmatch(line)
		if bytes.HasPrefix(line, []byte(errorPrefix)) {
			cutShort = bytes.HasPrefix(line, []byte(stoppedPrefix)) || bytes.Contains(line, []byte(queue.NeverStarted))
		}
	}
	if ended == nil {
		ended = finished
	}
	if ended == nil || cutShort {
		return 0, false
	}
	status, err = strconv.Atoi(string(ended[1]))
	if len(ended) > 2 && ended[2] != nil { // run.pl's way of saying that bash itself was killed
		signal, _ := strconv.Atoi(string(ended[2]))
		status = 128 + signal
	}
	if err != nil || status > 255 {
		status = 1
	}
	return status, true
}

// Listing says which files exist by reading their folders. Were we to ask for a
// log by name, NFS would go on saying that it is absent after a task has written it.
type Listing map[string]map[string]bool

// Has reports whether there is a file at path.
func (l Listing) Has(path string) bool {
	dir, name := filepath.Split(path)
	if l[dir] == nil {
		l[dir] = map[string]bool{}
		entries, _ := os.ReadDir(dir + ".") // a folder that is not there has no files
		for _, entry := range entries {
			l[dir][entry.Name()] = true
		}
	}
	return l[dir][name]
}
