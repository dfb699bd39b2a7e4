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
	idle    []*shell
	// soon has the journal show a long task as running without waiting for a poll.
	soon *time.Timer

	ctx    context.Context
	stop   context.CancelFunc
	shells sync.WaitGroup
}

// New returns a backend that runs work's job.
func New(work *script.Work) *Backend {
	ctx, stop := context.WithCancel(context.Background())
	return &Backend{work: work, ctx: ctx, stop: stop}
}

// Advance implements queue.Backend.
func (b *Backend) Advance(c *queue.Call) (time.Time, error) {
	if b.limit == 0 {
		b.limit, b.soon = limit(c), time.AfterFunc(time.Hour, c.Wake)
	}
	if err := b.work.Install(script.Spec{Mode: script.Local}); err != nil {
		return time.Time{}, err
	}
	for c.Alike() > 0 && b.running < b.limit {
		sh, err := b.freeShell()
		if err != nil && b.running == 0 {
			return time.Time{}, fmt.Errorf("cannot start a task: %w", err)
		} else if err != nil {
			break // out of descriptors, until a task ends
		}
		b.start(c, sh, c.Take(1)[0])
	}
	return time.Time{}, nil
}

func (b *Backend) freeShell() (*shell, error) {
	if last := len(b.idle) - 1; last >= 0 {
		sh := b.idle[last]
		b.idle = b.idle[:last]
		return sh, nil
	}
	spec := process.Spec{Argv: b.work.Command(), KillAfter: 2 * script.Grace}
	if b.work.Job.LogIsDevice() { // it may be /dev/stdout, which must mean ours
		spec.Stdout, spec.Stderr = os.Stdout, os.Stderr
	}
	return startShell(b.ctx, spec, &b.shells)
}

func (b *Backend) start(c *queue.Call, sh *shell, u *queue.Unit) {
	b.running++
	b.soon.Reset(100 * time.Millisecond)
	launch, task := u.Launch, u.Tasks[0]
	c.Go(func() func() {
		seen, lives := sh.run(launch, task)
		return func() {
			b.running--
			u.See(seen)
			if lives && strings.Contains(c.Job.Command, "$$") { // it is meant to differ from task to task
				sh.dismiss()
			} else if lives {
				b.idle = append(b.idle, sh)
			}
		}
	})
}

// Stop implements queue.Backend.
func (b *Backend) Stop(*queue.Call) { b.stop() }

// Close implements queue.Backend.
func (b *Backend) Close() error {
	b.stop()
	b.shells.Wait()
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
