package folder

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
	"kaldiq/queue/private"
)

// OpenPlain opens a file without waiting for the other end of a named pipe, and
// without the four system calls in which os.OpenFile finds that it cannot be polled.
func OpenPlain(path string, flags int) (*os.File, error) {
	fd, err := syscall.Open(path, flags|syscall.O_CLOEXEC|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0o666)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags&syscall.O_APPEND) // it cannot fail on what we have just opened
	return os.NewFile(uintptr(fd), path), nil
}

// ReadFresh reads a file whose size NFS may have cached while it was being written.
func ReadFresh(path string) ([]byte, error) {
	Freshen(path)
	return ReadSmall(path)
}

// ReadSmall is for small files, in a folder where anyone may have put something else.
func ReadSmall(path string) ([]byte, error) {
	file, err := OpenPlain(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 16<<20))
}

// Start returns a file's first few kilobytes, if it can be read, in three system calls.
func Start(path string) []byte {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	start := make([]byte, 8<<10)
	n, _ := syscall.Pread(fd, start, 0)
	_ = syscall.Close(fd)
	return start[:max(n, 0)]
}

// ReadGuarded reads a file that says what is to run, unless somebody else could have written that.
func ReadGuarded(path string) ([]byte, error) {
	file, err := OpenPlain(path, os.O_RDONLY|syscall.O_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !private.Guarded(info) {
		return nil, errors.Join(err, fmt.Errorf("%s is not yours alone to write, so nothing is run", path))
	}
	return io.ReadAll(file)
}

// Freshen sets a file's access time, which makes the server send its true size.
func Freshen(path string) {
	_ = os.Chtimes(path, time.Now(), time.Time{}) // at worst we read what we would have read
}

// FreshenOpen does the same for a file that may have been renamed since it was opened.
func FreshenOpen(file *os.File) {
	if info, err := file.Stat(); err == nil {
		_ = file.Chmod(info.Mode()) // as above
	}
}

// FreshenFolder makes a change of our own, after which an NFS client drops its copy of the folder.
func FreshenFolder(dir string) {
	if os.Mkdir(dir+"/kick", 0o777) == nil {
		_ = os.Remove(dir + "/kick")
	}
}

// FreshenFolderOf makes NFS forget that a file was missing, which it does when the folder is opened.
func FreshenFolderOf(path string) {
	dir, _ := filepath.Split(path)
	reopen(cmp.Or(dir, "."))
}

// reopen has NFS ask about a file or folder again. It does that for DIR and for ".", but not for "DIR/.".
func reopen(path string) {
	if file, err := OpenPlain(strings.TrimSuffix(path, "/."), os.O_RDONLY); err == nil {
		_ = file.Close()
	}
}

// Send passes what has been written to a file on to an NFS server, as closing
// any of its descriptors does. Unlike fsync, that is free on a local disk.
func Send(file *os.File) error {
	twin, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return file.Sync()
	}
	return syscall.Close(twin)
}

// Listing says which files exist by reading their folders. Were we to ask for a
// log by name, NFS would go on saying that it is absent after a task has written it.
type Listing map[string]map[string]bool

// Has reports whether there is a file at path.
func (l Listing) Has(path string) bool {
	dir, name := filepath.Split(path)
	if l[dir] == nil {
		l[dir] = map[string]bool{}
		for _, entry := range Names(cmp.Or(dir, ".")) {
			l[dir][entry] = true
		}
	}
	return l[dir][name]
}

// Names lists a folder. One that is not there has no files.
func Names(dir string) (found []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		found = append(found, entry.Name())
	}
	return found
}

// Bounds on the work of making files visible.
const (
	mostNamed       = 64
	mostRevalidated = 1024
)

// NamedPaths lists what a job may read or write: its own folder, its log's, and each
// path in its command. A folder comes before what is in it, and the job's variable stays.
func NamedPaths(job *queue.Job) []string {
	paths := []string{"."}
	// Kaldi's words hold paths in many ways: ark,scp:a.ark,b.scp and --model=x and "ark:gunzip -c a.gz|".
	words := strings.FieldsFunc(job.Command, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"'=:,;|&<>()$`+"`", r) })
	if !job.LogIsDevice() {
		dir, _ := filepath.Split(job.Log)
		words = slices.Insert(words, 0, dir)
	}
	for _, word := range words {
		if len(word) > 1000 || strings.HasPrefix(word, "-") || strings.HasPrefix(word, "/dev/") || strings.HasPrefix(word, "//") {
			continue
		}
		for end := 1; end <= len(word) && len(paths) < mostNamed; end++ {
			if path := word[:end]; (end == len(word) || word[end] == '/') && word[end-1] != '/' && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// Revalidate makes what a job's tasks wrote on other hosts visible here. NFS
// remembers that a name was missing, and a file's size, until its folder or the file is opened.
func Revalidate(job *queue.Job) {
	paths, done := NamedPaths(job), map[string]bool{}
	for task := range job.Tasks.Lowest(mostRevalidated).All() {
		for _, pattern := range paths {
			path := job.Path(queue.Fill(pattern, job.Var, task))
			if done[path] || len(done) >= mostRevalidated {
				continue
			}
			done[path] = true
			if info, err := os.Stat(path); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
				continue
			}
			reopen(path)
		}
	}
}
