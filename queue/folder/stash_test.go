package folder

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func put(t *testing.T, s *Stash, path string, takes time.Duration, parts ...string) {
	t.Helper()
	file, err := s.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range parts {
		_, failed := io.WriteString(file, part)
		err = errors.Join(err, failed)
	}
	time.Sleep(takes)
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
}

func wantFile(t *testing.T, s *Stash, path, want string, onDisk bool) {
	t.Helper()
	file, err := s.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if got, err := io.ReadAll(file); err != nil || string(got) != want {
		t.Errorf("%s: got %q, %v; want %q", path, got, err, want)
	}
	if got, err := os.ReadFile(path); (err == nil) != onDisk || onDisk && string(got) != want {
		t.Errorf("%s on the disk: got %q, %v", path, got, err)
	}
}

func TestStashTakesOnlyWhatIsSmallAndQuick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, most := t.TempDir(), strings.Repeat("x", largestStashed)
		s := NewStash(dir)
		// All have one name, so that each must also replace the one before, wherever that is.
		for _, c := range []struct {
			takes  time.Duration
			parts  []string
			onDisk bool
		}{
			{0, []string{"a", "b"}, false},
			{0, []string{"c", most, "d"}, true},
			{0, []string{most}, false},
			{slowestStashed, []string{"e"}, true},
			{0, nil, false},
			{slowestStashed, nil, true},
		} {
			put(t, s, dir+"/1", c.takes, c.parts...)
			wantFile(t, s, dir+"/1", strings.Join(c.parts, ""), c.onDisk)
		}
	})
}

func TestStashIsBoundedAndSavesWhatWasNotRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s, path := NewStash(dir), func(n int) string { return dir + "/" + strconv.Itoa(n) }
		for n := range mostStashed + 1 {
			put(t, s, path(n), 0, path(n))
		}
		wantFile(t, s, path(0), path(0), false)
		wantFile(t, s, path(mostStashed), path(mostStashed), true)
		for n := range mostStashed {
			s.Remove(path(n + 1))
		}
		if err := s.Save(); err != nil {
			t.Fatal(err)
		}
		wantFile(t, nil, path(0), path(0), true)
		put(t, s, path(2), 0, "late")
		wantFile(t, s, path(2), "late", true)
		for _, n := range []int{1, mostStashed} {
			if _, err := s.Open(path(n)); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("file %d was removed, and opening it gave %v", n, err)
			}
		}
	})
}

func TestStashTakesASmallLogOnlyBesideItsOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s := NewStash(dir)
		put(t, s, dir+"/quick", 0)
		put(t, s, dir+"/slow", slowestStashed)
		for _, c := range []struct {
			output, log string
			onDisk      bool
		}{{"/slow", "a", true}, {"/quick", strings.Repeat("b", largestStashed+1), true}, {"/quick", "c", false}} {
			put(t, nil, dir+"/log", 0, c.log)
			s.TakeBeside(dir+"/log", dir+c.output)
			wantFile(t, s, dir+"/log", c.log, c.onDisk)
		}
	})
}
