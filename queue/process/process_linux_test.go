package process

import (
	"syscall"
	"testing"
	"time"
)

// A shortage of descriptors stands in for one of processes, from which root is exempt.
func TestStartIsTriedAgainAfterAShortage(t *testing.T) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	relief := time.AfterFunc(300*time.Millisecond, func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) })
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 3, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	exit, err := Run(t.Context(), Spec{Argv: []string{"/bin/sh", "-c", "echo said >&2; exit 4"}})
	if err != nil || exit != (Exit{Code: 4, Stderr: "said\n"}) || relief.Stop() {
		t.Errorf("got %+v, %v", exit, err)
	}
}
