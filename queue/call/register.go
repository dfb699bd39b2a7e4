package call

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/text"
)

// This file makes a new call's files in q/.

func describeCall(job *queue.Job, backend journal.Backend) journal.Call {
	now := time.Now()
	host, _ := os.Hostname()
	call := journal.Call{
		ID: folder.NewID(job, now), Began: journal.At(now), Host: host, PID: os.Getpid(), Dir: job.Dir, Home: job.QueueDir, Backend: backend,
		Tasks: job.Tasks, Var: job.Var, Log: storedLog(job), Command: job.Command,
		Threads: max(job.Request.Threads, 1), GPUs: job.Request.GPUs, MemoryPerCPU: job.Request.MemoryPerCPU,
	}
	if job.Pack > 1 && call.Backend != journal.OnLocal {
		call.Pack = job.Pack
	}
	return call
}

// storedLog is the log's path from the q folder, which is in one of the folders on the way to it.
func storedLog(job *queue.Job) string {
	if job.LogIsDevice() {
		return job.Log
	}
	base, up := strings.TrimSuffix(job.QueueDir, "q"), "../"
	for !strings.HasPrefix(job.Path(job.Log), base) {
		base, _ = filepath.Split(strings.TrimSuffix(base, "/"))
		up += "../"
	}
	rest := strings.TrimPrefix(job.Path(job.Log), base)
	if !strings.Contains(rest, "..") {
		rest = filepath.Clean(rest)
	}
	return up + rest
}

// register makes a call's files. The journal comes last: whoever can read it can tell whether we live.
func (s starter) register(job *queue.Job) (*client, error) {
	// A map's logs are in a folder of its own, which a cache that remembers a missing name would keep us from removing.
	if first := job.Tasks.Hull().First; !job.LogIsDevice() && job.Stdout == "" {
		if err := prepareLog(job.LogFile(first)); err != nil {
			return nil, fmt.Errorf("cannot write the log %s: %w; choose a path that you may write to", job.LogOf(first), err)
		}
	}
	call, stored := describeCall(job, s.Kind()), s.Store(job)
	c := newClient(call, job, s.Settings, folder.Of(job.QueueDir, call.ID), s.Slurm)
	c.plans[0], c.allocation = s.Plan, stored.Allocation
	c.useArrays(s.Slurm, c.work)
	owner, err := c.work.Create()
	if err == nil {
		if err = c.journal.Create(c.work.Journal(), call, journal.Record{Setup: stored}); err != nil {
			_ = owner.Release()
		}
	}
	if err != nil {
		_ = os.RemoveAll(c.work.Dir) // the first error is the one to tell
		return nil, fmt.Errorf("cannot keep this call's journal in %s: %w; put the log in a folder that you may write to, and that has room", job.QueueDir, text.WithoutPath(err))
	}
	c.own(owner)
	return c, nil
}

// prepareLog finds out now, and not on a node, that the first log cannot be written.
func prepareLog(path string) error {
	dir, name := filepath.Split(path)
	if name == "" || name == "." || name == ".." {
		return unix.EISDIR
	}
	if err := os.MkdirAll(dir+".", 0o777); err != nil {
		return text.WithoutPath(err)
	}
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return errors.New("it is a named pipe, and a log must be read back (--follow true copies it to stdout)")
	}
	return unix.Access(dir, unix.W_OK)
}
