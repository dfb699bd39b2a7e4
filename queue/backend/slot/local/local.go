// Package local has the slots of this machine. They start commands directly,
// which takes half the time that the bash runner of the nodes would.
package local

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/folder"
)

// Pool implements slot.Pool.
type Pool struct {
	job    *queue.Job
	work   *folder.Work
	notice func(string)
	// lent counts the slots that are out, in all and by request.
	out  int
	lent map[queue.Resources]int
	gpus *gpuPool

	env      []string
	host     string
	commands func(queue.Task) string
	programs sync.Map // names to paths
	// shared is what all tasks need, made when the first starts.
	shared func() (*shared, error)
	used   bool
}

// New returns the pool of one call.
func New(job *queue.Job, work *folder.Work, notice func(string)) *Pool {
	p := &Pool{job: job, work: work, notice: notice, lent: map[queue.Resources]int{}, commands: job.Commands()}
	p.host, _ = os.Hostname()
	p.env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		// The caller's options would make "a; b" stop at a, say, which they do not on Slurm.
		name, _, _ := strings.Cut(pair, "=")
		return name == "SHELLOPTS" || name == "BASHOPTS" || name == "PWD" || name == "KALDIQ_RUN" || pair == "CUDA_VISIBLE_DEVICES=NoDevFiles"
	}), "PWD="+job.Dir)
	p.shared = sync.OnceValues(p.prepare)
	return p
}

// Supply implements slot.Pool.
func (p *Pool) Supply(need slot.Need) (supply slot.Supply) {
	supply.Prospect = slot.Busy
	for p.lent[need.Request] < need.Slots {
		s := &worker{pool: p, request: need.Request}
		if need.Request.GPUs > 0 && p.gpus == nil {
			p.gpus = findGPUs()
		}
		if need.Request.GPUs == 0 || len(p.gpus.devices) == 0 {
			if p.out >= p.width(need.Request) {
				break
			}
		} else if err := p.gpus.check(need.Request.GPUs); err != nil {
			return slot.Supply{Prospect: slot.Never, Reason: err.Error()}
		} else if s.gpus = p.gpus.take(need.Request.GPUs); s.gpus == nil {
			supply.Next, supply.Reason = time.Now().Add(100*time.Millisecond), "waiting for GPUs that another of your calls on this machine is using"
			break
		}
		p.out++
		p.lent[need.Request]++
		p.used, supply.Slots = true, append(supply.Slots, s)
	}
	return supply
}

// cpus heeds our affinity and our cgroup's quota, unlike /proc/cpuinfo.
var cpus = sync.OnceValue(func() int { return min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) })

// width is how many tasks run at once, where GPUs do not decide that.
func (p *Pool) width(request queue.Resources) int {
	switch tasks := p.job.Tasks.Len(); {
	case p.job.MaxRunning > 0:
		return p.job.MaxRunning
	case request.GPUs > 0 && (tasks > 1 || p.job.Growing):
		p.notice(p.gpus.source + " lists no GPU, so tasks run one at a time; --max-jobs-run changes that")
		return 1
	default:
		return Width(tasks, cpus())
	}
}

// Width is one task for each CPU, or, as in run.pl, up to 40% more if that
// saves a second round for a few leftovers.
func Width(tasks, cpus int) int {
	if tasks > cpus && tasks*10 < cpus*14 {
		return tasks
	}
	return cpus
}

// Close implements slot.Pool.
func (p *Pool) Close() {
	if !p.used {
		return
	}
	if s, err := p.shared(); err == nil {
		s.close()
	}
}

// worker implements slot.Slot.
type worker struct {
	pool    *Pool
	request queue.Resources
	gpus    *lease
}

func (w *worker) Request() queue.Resources { return w.request }

func (w *worker) Release(bool) {
	w.pool.out--
	w.pool.lent[w.request]--
	w.gpus.release()
}
