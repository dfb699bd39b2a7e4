package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"kaldiq/queue/slurm/slurmtest"
)

// patience is longer than the slowest peer needs for most things.
const patience = 15 * time.Minute

// stockGathering is Slurm's default. The tests' clusters have each step read all of /proc every second.
const stockGathering = "JobAcctGatherFrequency=task=30"

// lab is a trial's own folder and, if it needs one, its own cluster.
type lab struct {
	bench
	ctx     context.Context
	cancel  context.CancelFunc
	trial   *trial
	dir     string
	env     []string
	cluster *slurmtest.Cluster
	calls   atomic.Int64
	// user is who runs the commands, if we do not.
	user *syscall.Credential
	// background counts the processes that end with the lab.
	background sync.WaitGroup
}

func (l *lab) open() (err error) {
	l.ctx, l.cancel = context.WithTimeout(l.ctx, max(patience, l.trial.patience))
	if l.dir, err = os.MkdirTemp(l.work, ""); err != nil {
		return err
	}
	// slurm.pl needs a path.sh, and sleeps for 5 s if it has to make q/.
	if err := errors.Join(l.write("path.sh", ""), os.MkdirAll(l.path("exp/q"), 0o777), os.Mkdir(l.path("exp/log"), 0o777)); err != nil {
		return err
	}
	l.env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "KALDIQ_") })
	if l.trial.slurm {
		if l.cluster, err = slurmtest.Open(append([]string{stockGathering}, l.trial.settings...)...); err != nil {
			return err
		}
		l.env = l.cluster.Env()
	}
	l.env = append(l.env, "XDG_CONFIG_HOME="+l.dir, "KALDIQ_RUNTIME_DIR="+l.path("runtime"), "LC_ALL=C")
	if l.trial.slurm {
		// A new controller is slow to start its first job.
		if err := l.run("srun", "true"); err != nil {
			return err
		}
	}
	if l.trial.prepare == nil {
		return nil
	}
	return l.trial.prepare(l)
}

func (l *lab) close() (err error) {
	l.cancel()
	l.background.Wait()
	if l.cluster != nil {
		err = errors.Join(l.releaseHolders(), l.cluster.Close())
	}
	return errors.Join(err, os.RemoveAll(l.dir))
}

// releaseHolders ends the processes that keep slots open, which would otherwise outlive their cluster.
func (l *lab) releaseHolders() (err error) {
	l.ctx, l.cancel = context.WithTimeout(context.Background(), time.Minute)
	defer l.cancel()
	recipes, _ := filepath.Glob(l.dir + "/*/exp")
	for _, exp := range append(recipes, l.path("exp")) {
		if _, notHeld := os.Stat(exp + "/../.kaldiq"); notHeld == nil {
			p := l.command(l.kaldiq, "cancel")
			p.Dir = filepath.Dir(exp)
			err = errors.Join(err, p.explain(p.Run()))
		}
	}
	return err
}

// nobody is an ordinary user, to whom Slurm's limits apply.
const nobody = 65534

// leaveRoot has all further commands run as nobody.
func (l *lab) leaveRoot() error {
	l.user = &syscall.Credential{Uid: nobody, Gid: nobody}
	return errors.Join(os.Chmod(filepath.Dir(l.cluster.Conf), 0o755), filepath.WalkDir(l.dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chown(path, nobody, nobody))
	}))
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l *lab) write(name, content string) error {
	return os.WriteFile(l.path(name), []byte(content), 0o777)
}

// newName returns a name that no earlier call in this lab has used for its files.
func (l *lab) newName() string { return fmt.Sprintf("call%d", l.calls.Add(1)) }

// timed records how long work takes.
func (l *lab) timed(work func() error) error {
	began := time.Now()
	err := work()
	l.trial.record(elapsed, time.Since(began).Seconds())
	return err
}

// await waits until a task has written a line to the file, and returns it.
func (l *lab) await(ctx context.Context, name string) (string, error) {
	for {
		if content, _ := os.ReadFile(l.path(name)); bytes.HasSuffix(content, []byte("\n")) {
			return strings.TrimSpace(string(content)), nil
		}
		if err := pause(ctx, 50*time.Millisecond); err != nil {
			return "", fmt.Errorf("no task wrote %s: %w", name, err)
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// awaitNumber is await for a line that is a number.
func (l *lab) awaitNumber(ctx context.Context, name string) (float64, error) {
	line, err := l.await(ctx, name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(line, 64)
}

// together runs work(0) to work(n-1) at once.
func together(n int, work func(i int) error) error {
	done := make(chan error)
	for i := range n {
		go func() { done <- work(i) }()
	}
	var first error
	for range n {
		if err := <-done; first == nil {
			first = err
		}
	}
	return first
}
