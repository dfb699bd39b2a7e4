package hold

import (
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"kaldiq/queue/slurm"
)

// This file is what a batch job inherits from whoever submits it, beside the environment. A slot's tasks must too.

// umask is read at the start: that takes setting it, and later other goroutines are making files.
var umask = func() int {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return mask
}()

// restoreFileLimit undoes Go's raising of it. Go does that only before an exec, so we make one that fails.
var restoreFileLimit = sync.OnceFunc(func() { _ = syscall.Exec("", nil, nil) })

// limits returns the soft limits that the site passes on. Slurm sets RSS itself.
func limits(site slurm.Config) map[int]uint64 {
	restoreFileLimit()
	values := map[int]uint64{}
	for name, resource := range map[string]int{
		"AS": unix.RLIMIT_AS, "CORE": unix.RLIMIT_CORE, "CPU": unix.RLIMIT_CPU, "DATA": unix.RLIMIT_DATA, "FSIZE": unix.RLIMIT_FSIZE,
		"MEMLOCK": unix.RLIMIT_MEMLOCK, "NOFILE": unix.RLIMIT_NOFILE, "NPROC": unix.RLIMIT_NPROC, "STACK": unix.RLIMIT_STACK,
	} {
		var own unix.Rlimit
		if site.Propagates(name) && unix.Getrlimit(resource, &own) == nil {
			values[resource] = own.Cur
		}
	}
	if values[unix.RLIMIT_AS] == unix.RLIM_INFINITY { // which would undo VSizeFactor
		delete(values, unix.RLIMIT_AS)
	}
	return values
}
