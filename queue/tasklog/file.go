package tasklog

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
)

// tailSize is how much of a log's end is read to find its ending.
const tailSize = 16 << 10

// Open refuses a device or a pipe, which might never end.
func Open(path string, flags int) (*os.File, error) {
	log, err := folder.OpenPlain(path, flags)
	if err != nil {
		return nil, err
	}
	if info, err := log.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(cmp.Or(err, error(&fs.PathError{Op: "open", Path: path, Err: errNotRegular})), log.Close())
	}
	return log, nil
}

var errNotRegular = errors.New("it is not a regular file")

// Tail returns up to size bytes of a log's end, and where they start.
func Tail(log *os.File, size int64) (tail string, offset int64, err error) {
	end, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return "", 0, err
	}
	offset = max(end-size, 0)
	content := make([]byte, end-offset)
	n, err := log.ReadAt(content, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return string(content[:n]), offset, err
}

// ReadTail does that for a log that is not open.
func ReadTail(path string, size int64) (string, error) {
	log, err := Open(path, os.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer log.Close()
	tail, _, err := Tail(log, size)
	return tail, err
}

// End makes a failed attempt's log end with its verdict. The runner may have
// died before its ending, or written it knowing less than we do. If the
// attempt never began, the file is at most an old call's, and is replaced.
func End(path, command string, o queue.Outcome) error {
	dir, _ := filepath.Split(path)
	if err := os.MkdirAll(dir+".", 0o777); err != nil {
		return err
	}
	folder.FreshenFolderOf(path)
	folder.Freshen(path) // with a size from the cache, we would cut the log short
	flags := os.O_RDWR | os.O_CREATE
	if !o.Began {
		flags |= os.O_TRUNC
	}
	log, err := Open(path, flags)
	if err != nil {
		return err
	}
	tail, offset, err := Tail(log, tailSize)
	if err == nil {
		kept, text := cutEnding(tail)
		if offset == 0 && tail == "" {
			text = Header(cmp.Or(o.Node, "no node"), time.Time{}, command)
		}
		if all := kept + text; all != "" && !strings.HasSuffix(all, "\n") {
			text += "\n"
		}
		text += Ending(o)
		if _, err = log.WriteAt([]byte(text), offset+int64(len(kept))); err == nil {
			err = log.Truncate(offset + int64(len(kept)+len(text)))
		}
	}
	return errors.Join(err, log.Close())
}

// Keep moves an attempt's log to the first free name of LOG.1, LOG.2... and returns
// that suffix. It must not end in .log: recipes sum over acc.*.log.
func Keep(path string) (suffix string, err error) {
	suffix = "." + strconv.Itoa(LastKept(path)+1)
	return suffix, os.Rename(path, path+suffix)
}

// LastKept is the number of the newest of those.
func LastKept(path string) (n int) {
	for ; ; n++ {
		if _, err := os.Lstat(path + "." + strconv.Itoa(n+1)); err != nil {
			return n
		}
	}
}

// Kept returns the suffix under which the log of a run that started then was kept, if it was.
func Kept(path string, started time.Time) string {
	for n := LastKept(path); n > 0; n-- {
		if suffix := "." + strconv.Itoa(n); StartOf(path + suffix).Is(started) {
			return suffix
		}
	}
	return ""
}

// firstLine returns what a log says after "Running on".
func firstLine(path string) (where string, found bool) {
	line, _, _ := strings.Cut(string(folder.Start(path)), "\n")
	return strings.CutPrefix(line, runningOn)
}

// Start is the date in a log's header, as the node wrote it.
type Start string

// StartOf returns that of a log of kaldiq's, run.pl's or slurm.pl's. It is empty if no run wrote one.
func StartOf(path string) Start {
	_, rest, found := strings.Cut(string(folder.Start(path)), "\n"+startedAt)
	date, _, _ := strings.Cut(rest, "\n")
	if !found || date == never {
		return ""
	}
	return Start(date)
}

// Is reports whether the log is that of a run which, by its own clock, started at this time.
func (s Start) Is(started time.Time) bool {
	ours, theirs := strings.Fields(started.Format(time.UnixDate)), strings.Fields(string(s))
	const zone = 4
	if len(theirs) != len(ours) || theirs[zone] == ours[zone] {
		return slices.Equal(theirs, ours)
	}
	// The node is in a zone that we cannot look up by its short name.
	wall, err := time.Parse(time.ANSIC, strings.Join(slices.Delete(theirs, zone, zone+1), " "))
	offset := wall.Sub(started.Truncate(time.Second))
	return err == nil && offset.Abs() <= 14*time.Hour && offset%(15*time.Minute) == 0
}

// IsOfJob reports whether a log is that of a run in a Slurm job.
func IsOfJob(path, job string) bool {
	where, _ := firstLine(path)
	return strings.HasSuffix(where, " as Slurm job "+job)
}

// IsLog reports whether a file is one that kaldiq or one of Kaldi's launchers wrote.
func IsLog(path string) bool {
	_, found := firstLine(path)
	return found || Read(path).Complete
}

// Restore gives a job's log its name back, if a recipe has rotated it: ESPnet makes train.log train.1.log.
// It keeps the new name too.
func Restore(path, job string) {
	if _, err := os.Lstat(path); err == nil || job == "" {
		return
	}
	dir, name := filepath.Split(path)
	for _, other := range folder.Names(dir + ".") {
		if strings.HasPrefix(other, strings.TrimSuffix(name, filepath.Ext(name))+".") && IsOfJob(dir+other, job) && !Read(dir+other).Failed() {
			_ = os.Link(dir+other, path)
			return
		}
	}
}

// Past is how a log says that its task ended.
type Past struct {
	// Complete is false if the task did not get that far.
	Complete bool
	Status   int
	// Ours says that the log ends as kaldiq's do.
	Ours bool
}

// Failed reports whether the task ran to an end, and failed.
func (p Past) Failed() bool { return p.Complete && p.Status != 0 }

var (
	endedLine    = regexp.MustCompile(`^# Ended \(code (\d+)(?:; signal (\d+))?\)`)
	finishedLine = regexp.MustCompile(`^# Finished .*with status (\d+)\s*$`)
)

// Read finds how the task that wrote a log ended, whether kaldiq, run.pl or slurm.pl ran it.
func Read(path string) Past {
	tail, _ := ReadTail(path, 1<<20) // a child that was left running may have written on after the ending
	ended := endedLine.FindStringSubmatch(fromLast(tail, "# Ended (code "))
	finished := finishedLine.FindStringSubmatch(fromLast(tail, "# Finished "))
	message, _, _ := strings.Cut(fromLast(tail, errorPrefix), "\n")
	cutShort := strings.HasPrefix(message, errorPrefix+stopped) || strings.Contains(message, queue.NeverStarted)
	past := Past{Ours: ended != nil && finished != nil}
	if ended == nil {
		ended = finished
	}
	if ended == nil || cutShort {
		return past
	}
	status, err := strconv.Atoi(ended[1])
	past.Complete, past.Status = true, status
	if len(ended) > 2 && ended[2] != "" { // run.pl's way of saying that bash itself was killed
		signal, _ := strconv.Atoi(ended[2])
		past.Status = queue.StatusSignalBase + signal
	}
	if err != nil || past.Status > 255 {
		past.Status = 1
	}
	return past
}

// fromLast is the end of a text, from where it last has a marker.
func fromLast(text, marker string) string {
	if at := strings.LastIndex(text, marker); at >= 0 {
		return text[at:]
	}
	return ""
}
