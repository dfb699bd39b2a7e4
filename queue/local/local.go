// Package local is the backend that runs tasks on this machine.
package local

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/process"
	"kaldiq/queue/script"
)

// Backend implements queue.Backend.
type Backend struct {
	work    *script.Work
	limit   int
	running int

	ctx      context.Context
	stop     context.CancelFunc
	children sync.WaitGroup
}

// New returns a backend that runs work's job.
func New(work *script.Work) *Backend {
	ctx, stop := context.WithCancel(context.Background())
	return &Backend{work: work, ctx: ctx, stop: stop}
}

// Advance implements queue.Backend.
func (b *Backend) Advance(c *queue.Call) (time.Time, error) {
	if b.limit == 0 {
		b.limit = limit(c)
	}
	for staged, _ := c.Staged(); staged > 0 && b.running < b.limit; staged, _ = c.Staged() {
		if err := b.start(c, c.Take(1)[0]); err != nil {
			return time.Time{}, err
		}
	}
	return time.Time{}, nil
}

func (b *Backend) start(c *queue.Call, u *queue.Unit) error {
	argv, err := b.work.Command(script.Spec{Mode: script.Local}, u, "")
	if err != nil {
		c.Recall(u)
		return err
	}
	spec := process.Spec{Argv: argv, KillAfter: 2 * script.Grace}
	if c.Job.LogIsDevice() { // it may be /dev/stdout, which must mean ours
		spec.Stdout, spec.Stderr = os.Stdout, os.Stderr
	}
	b.running++
	b.children.Add(1)
	c.Go(func() func() {
		defer b.children.Done()
		exit, err := process.Run(b.ctx, spec)
		seen := queue.Sighting{Phase: queue.Over, Code: exit.Code, Signal: exit.Signal, Detail: lastLine(exit.Stderr)}
		if err != nil {
			seen.Cause, seen.Detail = queue.Setup, fmt.Sprintf("cannot start bash: %v; try a lower --max-jobs-run", err)
		}
		return func() {
			b.running--
			u.See(seen)
		}
	})
	// So that the journal shows a long task as running without waiting for a poll.
	time.AfterFunc(100*time.Millisecond, c.Wake)
	return nil
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// Stop implements queue.Backend.
func (b *Backend) Stop(*queue.Call) { b.stop() }

// Close implements queue.Backend.
func (b *Backend) Close() error {
	b.stop()
	b.children.Wait()
	return nil
}

// limit is how many tasks run at once.
func limit(c *queue.Call) int {
	job := c.Job
	if job.MaxRunning > 0 {
		return job.MaxRunning
	}
	if job.Request.GPUs == 0 || job.Tasks.Len() == 1 {
		// Unlike /proc/cpuinfo, this heeds our affinity and our cgroup's quota.
		return Width(job.Tasks.Len(), min(runtime.NumCPU(), runtime.GOMAXPROCS(0)))
	}
	listing, _ := exec.Command("nvidia-smi", "-L").Output()
	gpus := bytes.Count(listing, []byte("\n"))
	if gpus == 0 {
		c.Notice("gpus", "nvidia-smi lists no GPU, so tasks run one at a time; --max-jobs-run changes that")
	}
	return max(gpus, 1)
}

// Width is one task for each CPU, or, as in run.pl, up to 40% more if that
// saves a second round for a few leftovers.
func Width(tasks, cpus int) int {
	if tasks > cpus && tasks*10 < cpus*14 {
		return tasks
	}
	return cpus
}
