package call

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
)

// This file makes a new call's files in q/.

// newCallID sorts by step and then by time. Its last part is the call's token.
func newCallID(job *queue.Job, now time.Time) string {
	return job.Name() + "." + now.UTC().Format("20060102T150405") + "-" + queue.RandomID(8)
}

// kind names the backend as the journal does.
func (s *Setup) kind() journal.Backend {
	switch {
	case s.Backend == conf.Local:
		return journal.OnLocal
	case s.Backend == conf.Step:
		return journal.OnStep
	case s.Hold > 0:
		return journal.OnHold
	}
	return journal.OnSlurm
}

func describeCall(job *queue.Job, backend journal.Backend) journal.Call {
	now := time.Now()
	host, _ := os.Hostname()
	call := journal.Call{
		ID: newCallID(job, now), Began: journal.At(now), Host: host, PID: os.Getpid(), Dir: job.Dir, Home: job.QueueDir, Backend: backend,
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

// describeSetup is all else that a later client needs. It has nothing of the environment.
func (s *Setup) describeSetup(job *queue.Job) *journal.Setup {
	harmless := func(flags string) string { return slurm.WithoutSecrets(flags, s.Slurm.Env) }
	stored := &journal.Setup{
		Settings: s.Settings, Options: slices.Clone(s.typed.Values), Short: s.typed.Short, NoRules: s.ignoresRules(),
		Variant: journal.Variant{Request: job.Request, Plan: s.Plan.WithoutSecrets(s.Slurm.Env)},
		Whole:   queue.TaskSet{job.Whole}, Log: job.Log, Files: job.Files, Growing: job.Growing,
	}
	stored.Settings.Policy, stored.Settings.Sbatch = job.Policy, nil
	for _, line := range s.Sbatch {
		stored.Settings.Sbatch = append(stored.Settings.Sbatch, harmless(line))
	}
	for i, option := range stored.Options {
		stored.Options[i].Text = harmless(option.Text)
	}
	if s.Backend == conf.Step {
		stored.Allocation = os.Getenv("SLURM_JOB_ID")
	}
	if exact := job.Dir + "\x00" + job.Log + "\x00" + job.Command + "\x00"; !utf8.ValidString(exact) {
		stored.Exact = []byte(exact)
	}
	return stored
}

// register makes a call's files. The journal comes last: whoever can read it can tell whether we live.
func (s *Setup) register(job *queue.Job) (*client, error) {
	// A map's logs are in a folder of its own, which a cache that remembers a missing name would keep us from removing.
	if first := hull(job.Tasks).First; !job.LogIsDevice() && job.Stdout == "" {
		if err := prepareLog(job.LogFile(first)); err != nil {
			return nil, fmt.Errorf("cannot write the log %s: %w; choose a path that you may write to", job.LogOf(first), err)
		}
	}
	call, stored := describeCall(job, s.kind()), s.describeSetup(job)
	c := newClient(call, job, s.Settings, folder.Of(job.QueueDir, call.ID), s.Slurm)
	c.plans[0], c.allocation = s.Plan, stored.Allocation
	c.useArrays(s.Slurm, c.work)
	owner, err := c.work.Create()
	var writer *journal.Writer
	if err == nil {
		if writer, err = journal.Create(c.work.Journal(), call, journal.Record{Setup: stored}); err != nil {
			_ = owner.Release()
		}
	}
	if err != nil {
		_ = os.RemoveAll(c.work.Dir) // the first error is the one to tell
		return nil, fmt.Errorf("cannot keep this call's journal in %s: %w; put the log in a folder that you may write to, and that has room", job.QueueDir, text.WithoutPath(err))
	}
	c.own(owner, writer)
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

// nearPath shortens a path that is under the current folder.
func nearPath(path string) string {
	here, _ := os.Getwd()
	return strings.TrimPrefix(path, here+"/")
}
