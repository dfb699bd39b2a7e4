package folder

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"kaldiq/queue"
)

// This file is a run's files as its runner writes them.

// ErrRevoked says that the client has made sure that a run does not begin, or has given up on it.
var ErrRevoked = errors.New("the run is no longer wanted")

// RunFile is the result of a run that we have claimed.
type RunFile struct {
	marker string
	// claimed is open until the first Write.
	claimed *os.File
	written []string
}

// Begin claims a run, which it can only while the call's pulse file exists and is empty.
func (w *Work) Begin(id queue.RunID) (*RunFile, error) {
	if said, err := ReadSmall(w.Dir + pulseFile); err != nil {
		return nil, err
	} else if len(said) > 0 {
		return nil, ErrRevoked
	}
	file, err := OpenPlain(w.Marker(id)+startSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if errors.Is(err, fs.ErrExist) {
		err = ErrRevoked
	}
	return &RunFile{marker: w.Marker(id), claimed: file}, err
}

// Write adds what is new in a result to the start file.
func (f *RunFile) Write(result queue.Result) (err error) {
	file := f.claimed
	if f.claimed = nil; file == nil {
		if file, err = OpenPlain(f.marker+startSuffix, os.O_WRONLY|os.O_APPEND); err != nil {
			return err
		}
	}
	return f.writeTo(file, result)
}

func (f *RunFile) writeTo(file *os.File, result queue.Result) error {
	lines := formatResult(result)
	news := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(f.written, line) })
	_, err := file.WriteString(strings.Join(news, ""))
	if err = errors.Join(err, file.Close()); err == nil {
		f.written = lines
	}
	return err
}

// Check fails once the client has given up on the run, and removed its file.
func (f *RunFile) Check() error {
	_, err := os.Lstat(f.marker + startSuffix)
	if isGone(err) {
		return ErrRevoked
	}
	return nil
}

// End writes a result that has ended. A job's goes in a file of its own, which a listing shows; a slot says when it has ended.
func (f *RunFile) End(result queue.Result, ownFile bool) error {
	if !ownFile {
		return f.Write(result)
	}
	file, err := OpenPlain(f.marker+endSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	return f.writeTo(file, result)
}

// Confirm says that a slot has outlived the run, if its result is still there.
func (f *RunFile) Confirm() {
	_ = queue.WriteFile(f.marker+startSuffix, os.O_APPEND, 0, "confirmed=1\n") // without it the task only runs again
}

// stopFile names no restart, so that it holds after a requeue.
func (w *Work) stopFile(id queue.RunID) string {
	return w.Dir + "/" + strconv.Itoa(int(id.Task)) + "." + strconv.Itoa(id.Launch) + stopSuffix
}

// AskToStop has a runner end a task, for when it cannot be told in any other way.
func (w *Work) AskToStop(id queue.RunID) { _ = os.WriteFile(w.stopFile(id), nil, 0o666) } // the caller has harder means

// AskedToStop reports whether that has been done.
func (w *Work) AskedToStop(id queue.RunID) bool {
	reopen(w.Dir)
	return queue.Exists(w.stopFile(id))
}

// ReopenFolders makes a node's NFS forget the names that were missing in the folders among a task's NamedPaths.
func ReopenFolders(paths []string, variable string, task queue.Task) {
	for _, path := range paths {
		if dir, err := OpenPlain(queue.Fill(path, variable, task), os.O_RDONLY|syscall.O_DIRECTORY); err == nil {
			_ = dir.Close()
		}
	}
}
