package queue

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Join finds a path from a folder. Unlike filepath.Join it cleans nothing: a ".." after a link must mean what it means to the kernel.
func Join(dir, path string) string {
	if filepath.IsAbs(path) || dir == "" || dir == "." {
		return path
	}
	return strings.TrimSuffix(dir, "/") + "/" + path
}

// Exists reports whether a file can be found.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// IsProgram reports whether a program can be found, on PATH if its name has no slash.
func IsProgram(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

// WriteFile is os.WriteFile with flags such as O_APPEND or O_EXCL. It does not wait for the reader of a named pipe.
func WriteFile(path string, flags int, mode fs.FileMode, content string) error {
	file, err := os.OpenFile(path, flags|os.O_WRONLY|syscall.O_NONBLOCK, mode)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Close())
}

// Publish makes a file appear whole, since others may be reading it or looking for its name.
func Publish(path string, mode fs.FileMode, content string) error {
	dir, _ := filepath.Split(path)
	draft := dir + "draft." + RandomID(8)
	err := WriteFile(draft, os.O_CREATE|os.O_EXCL, mode, content)
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}
