package process

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"
)

// start runs a line of bash in a folder of its own, after any wrapper.
func start(t *testing.T, line string, wrapper ...string) (child Child, dir string) {
	t.Helper()
	dir, argv := t.TempDir(), slices.Concat(wrapper, []string{"/bin/bash", "--norc", "-c", line})
	child, err := Start(argv[0], Spec{Argv: argv, Env: os.Environ(), Dir: dir, Marker: Marker(dir), Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		t.Fatal(err)
	}
	return child, dir
}

// awaitPID reads the id that a command writes to the file "pid".
func awaitPID(t *testing.T, dir string) (pid int) {
	t.Helper()
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(10 * time.Millisecond) {
		content, _ := os.ReadFile(dir + "/pid")
		if _, err := fmt.Sscan(string(content), &pid); err == nil {
			return pid
		}
	}
	t.Fatal("the command wrote no pid")
	return 0
}

// runsOn gives the kernel time to finish with a process that has begun to exit.
func runsOn(pid int) bool {
	for began := time.Now(); Alive(pid) && time.Since(began) < 500*time.Millisecond; {
		time.Sleep(time.Millisecond)
	}
	return Alive(pid)
}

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
	child, err := Start("/bin/sh", Spec{Argv: []string{"sh", "-c", "exit 4"}, Marker: Marker(t.Name())})
	if err != nil || relief.Stop() {
		t.Fatalf("it did not wait for the shortage to end: %v", err)
	}
	if exit := child.Wait(t.Context(), 0, time.Second); exit.Code != 4 {
		t.Errorf("got %+v", exit)
	}
}

func TestOnlyASuccessLeavesItsChildren(t *testing.T) {
	for _, child := range []string{"sleep 60", "setsid sleep 60", "env -i sleep 60", "(trap '' TERM; exec sleep 60)"} {
		for _, status := range []int{0, 3} {
			command, dir := start(t, fmt.Sprintf("%s >/dev/null 2>&1 & echo $! >pid; exit %d", child, status))
			exit, pid := command.Wait(t.Context(), 0, 50*time.Millisecond), awaitPID(t, dir)
			if exit.Code != status || runsOn(pid) != (status == 0) {
				t.Errorf("%s, and then exit %d: got %+v, and the child lives: %v", child, status, exit, Alive(pid))
			}
			if Alive(pid) {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
}

func TestADaemonIsFoundWhileItStarts(t *testing.T) {
	for range 30 {
		command, dir := start(t, "setsid env env env sleep 60 >/dev/null 2>&1 & echo $! >pid; exit 3")
		if command.Wait(t.Context(), 0, time.Second); runsOn(awaitPID(t, dir)) {
			_ = syscall.Kill(awaitPID(t, dir), syscall.SIGKILL)
			t.Fatal("it has outlived its failed command")
		}
	}
}

func TestAStoppedCommandHasItsGraceAndKeepsItsWrapper(t *testing.T) {
	child, dir := start(t, `trap 'sleep 0.3; exit 7' TERM; echo $$ >pid; sleep 60 & wait`, "/bin/sh", "-c", `"$@"; exit`, "sh")
	ctx, stop := context.WithCancel(t.Context())
	awaitPID(t, dir)
	stop()
	if exit := child.Wait(ctx, 0, time.Minute); exit.Code != 7 || !exit.Stopped {
		t.Errorf("got %+v", exit)
	}
}

func TestAShellHasItsSignalBeforeItsChildrenDie(t *testing.T) {
	for range 5 {
		child, dir := start(t, `trap 'exit 7' TERM; for _ in {1..100}; do sleep 60 & done; echo $$ >pid; wait -n`)
		ctx, stop := context.WithCancel(t.Context())
		awaitPID(t, dir)
		stop()
		if exit := child.Wait(ctx, 0, time.Second); exit.Code != 7 {
			t.Fatalf("its trap did not run: %+v", exit)
		}
	}
}

func TestATimeoutKillsWhatIgnoresSIGTERM(t *testing.T) {
	child, _ := start(t, `trap '' TERM; exec sleep 60`)
	if exit := child.Wait(t.Context(), time.Second, 50*time.Millisecond); !exit.TimedOut || exit.Code <= 128 || exit.Peak == 0 {
		t.Errorf("got %+v", exit)
	}
}
