package process

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A process has one Tree, so these tests take turns.
var tree = Adopt()

// run runs a line of bash to its end, and leaves what that has left until the test ends.
func run(t *testing.T, line string) Exit {
	t.Helper()
	null, err := os.Open(os.DevNull)
	if err == nil {
		defer null.Close()
		_, err = tree.Start(Command{Argv: []string{"/bin/bash", "--norc", "-c", line}, Env: os.Environ(), Dir: t.TempDir(), Files: []*os.File{null, null, null}})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tree.Kill)
	for !tree.Reap().Ended {
		<-tree.Changed
	}
	return tree.Reap()
}

func namesOf(members []Member) string {
	var names []string
	for _, m := range members {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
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
	pid, err := Start(Command{Argv: []string{"/bin/sh", "-c", "exit 4"}})
	if err != nil || relief.Stop() {
		t.Fatalf("it did not wait for the shortage to end: %v", err)
	}
	if status := Wait(pid); status != 4 {
		t.Errorf("got status %d", status)
	}
}

func TestEveryOrphanIsAdoptedAndKilled(t *testing.T) {
	for _, child := range []string{"sleep 60", "setsid env env sleep 60", "setsid env -i sleep 60", "(trap '' TERM; exec sleep 60)"} {
		exit, members := run(t, child+" & exit 3"), tree.Members()
		if tree.Kill(); exit.Code != 3 || len(members) != 1 || Alive(members[0].PID) || len(tree.Members()) > 0 {
			t.Errorf("%s: got %+v and %+v", child, exit, members)
		}
	}
}

func TestAHelperIsNoPartOfTheTree(t *testing.T) {
	run(t, "true")
	said, answered := tree.Ask(Command{Argv: []string{"/bin/sh", "-c", "echo hello; exec sleep 60 >&-"}}, time.Minute)
	if said != "hello\n" || !answered || len(tree.Members()) > 0 {
		t.Errorf("got %q, %v and %+v", said, answered, tree.Members())
	}
	Kill(tree.descendants)
	if _, answered := tree.Ask(Command{Argv: []string{"/bin/sleep", "60"}}, 10*time.Millisecond); answered {
		t.Error("one that hangs has answered")
	}
}

func TestWhatRemainsIsSortedByItsPipes(t *testing.T) {
	for line, want := range map[string]string{
		`sleep 60 &`:                          "||sleep",
		`echo > >(exec sleep 60)`:             "sleep||",
		`echo > >(sleep 60 | cat)`:            "bash cat sleep||",
		`exec > >(exec cat); sleep 60 &`:      "|cat|sleep",
		`mkfifo p; sleep 60 <p & echo >p`:     "sleep||",
		`mkfifo p; sleep 60 <>p &`:            "||sleep",
		`mkfifo a b; cat <a >b & cat >a <b &`: "||cat cat",
	} {
		t.Run(line, func(t *testing.T) {
			run(t, line)
			var got string
			for began := time.Now(); got != want && time.Since(began) < 20*time.Second; time.Sleep(10 * time.Millisecond) { // forks take a moment to become programs
				r := Sort(tree.Members(), func(int) bool { return false })
				got = fmt.Sprintf("%s|%s|%s", namesOf(r.Finishing), namesOf(r.Fed), namesOf(r.Leftovers))
			}
			if got != want {
				t.Errorf("finishing, fed and left over: got %q, want %q", got, want)
			}
		})
	}
}
