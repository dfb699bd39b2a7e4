package client

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/script"
	"kaldiq/queue/text"
)

// place is a live call's files in q/.
type place struct {
	call    journal.Call
	journal *journal.Writer
	work    *script.Work
	pulse   *pulse
}

// newCallID sorts by step and then by time. Its last part is the call's token.
func newCallID(job *queue.Job, now time.Time) string {
	return job.Name() + "." + now.UTC().Format("20060102T150405") + "-" + strings.ToLower(rand.Text()[:8])
}

func workDir(queueDir, id string) string { return queueDir + "/" + id + journal.WorkSuffix }

func journalPath(queueDir, id string) string { return queueDir + "/" + id + journal.Suffix }

func describeCall(job *queue.Job, backend journal.Backend) journal.Call {
	now := time.Now()
	host, _ := os.Hostname()
	call := journal.Call{
		ID: newCallID(job, now), Began: journal.At(now), Host: host, PID: os.Getpid(), Dir: job.Dir, Home: job.QueueDir(), Backend: backend,
		Tasks: job.Tasks, Var: job.Var, Log: job.Log, Command: job.Command,
		Threads: max(job.Request.Threads, 1), GPUs: job.Request.GPUs, MemoryPerCPU: job.Request.MemoryPerCPU,
	}
	if job.Pack > 1 {
		call.Pack = job.Pack
	}
	if !job.LogIsDevice() {
		call.Log, _ = filepath.Rel(job.QueueDir(), job.Path(job.Log)) // both are absolute
	}
	return call
}

// avoidForeignQueueDir finds another place for a q that is someone else's, as /tmp/q may be, or that cannot be made.
func avoidForeignQueueDir(job *queue.Job) {
	usual := job.QueueDir()
	refused := unix.Access(usual, unix.W_OK)
	if errors.Is(refused, fs.ErrNotExist) {
		refused = unix.Access(filepath.Dir(usual), unix.W_OK)
	}
	if !errors.Is(refused, fs.ErrPermission) || job.LogIsDevice() {
		return
	}
	logDir, _ := filepath.Split(queue.FixedStart(job.Log, job.Var))
	job.OtherQueueDir = job.Path(fmt.Sprintf("%sq-%d/q", logDir, os.Getuid()))
}

// register makes a call's files. The journal comes last: whoever can read it can tell whether we live.
func register(job *queue.Job, backend journal.Backend) (*place, error) {
	if err := prepareLogFolder(job); err != nil {
		return nil, fmt.Errorf("cannot write the log %s: %w; choose a path that you may write to", job.LogOf(job.Tasks[0].First), err)
	}
	p := &place{call: describeCall(job, backend)}
	p.work = &script.Work{Dir: workDir(job.QueueDir(), p.call.ID), Job: job}
	err := os.MkdirAll(p.work.Dir, 0o777)
	if err == nil {
		p.pulse, err = startPulse(p.work.Dir)
	}
	if err == nil {
		p.journal, err = journal.Create(journalPath(job.QueueDir(), p.call.ID), p.call)
	}
	if err != nil {
		_ = os.RemoveAll(p.work.Dir) // the first error is the one to tell
		return nil, fmt.Errorf("cannot keep this call's journal in %s: %w; put the log in a folder that you may write to, and that has room", job.QueueDir(), text.WithoutPath(err))
	}
	return p, nil
}

// prepareLogFolder finds out now, and not on a node, that the first log cannot be written.
func prepareLogFolder(job *queue.Job) error {
	if job.LogIsDevice() {
		return nil
	}
	dir, name := filepath.Split(job.Path(job.LogOf(job.Tasks[0].First)))
	if name == "" || name == "." || name == ".." {
		return unix.EISDIR
	}
	// The log itself is not looked for: NFS would remember for a minute that it was not there.
	if err := os.MkdirAll(dir+".", 0o777); err != nil {
		return text.WithoutPath(err)
	}
	return unix.Access(dir, unix.W_OK)
}

// close leaves the journal, and nothing else.
func (p *place) close() error {
	// NFS cannot remove a folder in which a file is open.
	return errors.Join(p.journal.Close(), p.pulse.close(), p.work.Close())
}

// discard leaves nothing.
func (p *place) discard() error {
	_ = p.close() // what it could not write is about to go
	return os.Remove(journalPath(p.call.Home, p.call.ID))
}
