package hold

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"kaldiq/queue/slurm"
)

// This file is what a batch job inherits from whoever submits it, beside the environment. A slot's tasks must too.

// umask does not set it to read it, because other goroutines are making files.
var umask = sync.OnceValue(func() int {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "Umask:\t")
	if mask, err := strconv.ParseInt(rest[:min(len(rest), 4)], 8, 32); err == nil {
		return int(mask)
	}
	mask := syscall.Umask(0o077) // before Linux 4.7
	syscall.Umask(mask)
	return mask
})

// restoreFileLimit undoes Go's raising of it. Go does that only before an exec, so we make one that fails.
var restoreFileLimit = sync.OnceFunc(func() { _ = syscall.Exec("", nil, nil) })

// limits returns the soft limits that the site passes on, for ulimit. Slurm sets RSS itself.
func limits(site slurm.Config) map[string]string {
	restoreFileLimit()
	values := map[string]string{}
	for _, limit := range []struct {
		name, letter string
		resource     int
		unit         uint64
	}{
		{"AS", "v", unix.RLIMIT_AS, 1024}, {"CORE", "c", unix.RLIMIT_CORE, 1024}, {"CPU", "t", unix.RLIMIT_CPU, 1},
		{"DATA", "d", unix.RLIMIT_DATA, 1024}, {"FSIZE", "f", unix.RLIMIT_FSIZE, 1024}, {"MEMLOCK", "l", unix.RLIMIT_MEMLOCK, 1024},
		{"NOFILE", "n", unix.RLIMIT_NOFILE, 1}, {"NPROC", "u", unix.RLIMIT_NPROC, 1}, {"STACK", "s", unix.RLIMIT_STACK, 1024},
	} {
		var own unix.Rlimit
		if !site.Propagates(limit.name) || unix.Getrlimit(limit.resource, &own) != nil {
			continue
		}
		if values[limit.letter] = strconv.FormatUint(own.Cur/limit.unit, 10); own.Cur == unix.RLIM_INFINITY {
			values[limit.letter] = "unlimited"
		}
	}
	if values["v"] == "unlimited" { // which would undo VSizeFactor
		delete(values, "v")
	}
	return values
}
