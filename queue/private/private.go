// Package private is the folder on this host that is the user's alone, where
// their calls share a budget of queries, open slots and GPUs.
package private

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Path is where the folder is. It does not follow TMPDIR or XDG_RUNTIME_DIR:
// those differ between a user's sessions, and the latter goes when they log out.
func Path() string {
	return cmp.Or(os.Getenv("KALDIQ_RUNTIME_DIR"), fmt.Sprintf("/tmp/kaldiq-%d", os.Getuid()))
}

// Dir makes the folder, and refuses one that anyone else could have written in.
func Dir() (string, error) {
	dir := Path()
	if !filepath.IsAbs(dir) { // calls from other folders would not meet there
		return "", fmt.Errorf("KALDIQ_RUNTIME_DIR is %q; give a whole path, from /", dir)
	}
	var info fs.FileInfo
	err := os.Mkdir(dir, 0o700)
	if err == nil || errors.Is(err, fs.ErrExist) {
		info, err = os.Lstat(dir)
	}
	if err == nil && (!info.IsDir() || !Ours(info) || info.Mode().Perm()&0o077 != 0) {
		err = fmt.Errorf("%s is not a folder of yours with mode 0700", dir)
	}
	if err != nil {
		return "", fmt.Errorf("%w; set KALDIQ_RUNTIME_DIR to another on this host", err)
	}
	return dir, nil
}

// Ours reports whether the user owns a file.
func Ours(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

// Guarded reports whether nobody but the user can have written a file.
func Guarded(info fs.FileInfo) bool { return Ours(info) && info.Mode().Perm()&0o022 == 0 }

// Key is a short name that stands for some texts.
func Key(texts ...string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(texts, "\x00"))))
}

// TryLock takes a file's lock if it is free. It lasts until the file is closed, however the process ends.
func TryLock(file *os.File) error {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}
