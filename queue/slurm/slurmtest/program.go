package slurmtest

import (
	"os"
	"path/filepath"
	"syscall"
)

// WriteProgram writes a file that can be run at once, and makes its folder. A fork
// by another test must not inherit it while it is open, or it is "Text file busy".
func WriteProgram(path, content string) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o777)
}
