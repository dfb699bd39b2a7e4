// Package local has the slots of this machine.
package local

import (
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/folder"
	"kaldiq/queue/process"
)

// Pool implements slot.Pool.
type Pool struct {
	job    *queue.Job
	work   *folder.Work
	notice func(string)
	// out counts the slots that are lent, and lent those for each request.
	out  int
	lent map[queue.Resources]int
	gpus *gpuPool
	// room is how many slots the user's limits allow, once that is known.
	room int
}

// New returns the pool of one call.
func New(job *queue.Job, work *folder.Work, notice func(string)) *Pool {
	return &Pool{job: job, work: work, notice: notice, lent: map[queue.Resources]int{}}
}

// Supply implements slot.Pool.
func (p *Pool) Supply(need slot.Need) (supply slot.Supply) {
	supply.Prospect = slot.Busy
	for p.lent[need.Request] < need.Slots {
		w := &worker{pool: p, request: need.Request}
		if need.Request.GPUs > 0 && p.gpus == nil {
			p.gpus = findGPUs()
		}
		if need.Request.GPUs == 0 || len(p.gpus.devices) == 0 {
			if p.out >= p.within(p.width(need.Request)) {
				break
			}
		} else if err := p.gpus.check(need.Request.GPUs); err != nil {
			return slot.Supply{Prospect: slot.Never, Reason: err.Error()}
		} else if w.gpus = p.gpus.take(need.Request.GPUs); w.gpus.devices == nil {
			supply.Next, supply.Reason = time.Now().Add(100*time.Millisecond), "waiting for GPUs that another of your calls on this machine is using"
			break
		}
		if err := w.start(); err != nil {
			w.gpus.release()
			if p.room = p.out; p.out == 0 {
				return slot.Supply{Prospect: slot.Never, Reason: fmt.Sprintf("cannot start a task: %v; see ulimit -u and -n", err)}
			}
			break
		}
		p.out++
		p.lent[need.Request]++
		supply.Slots = append(supply.Slots, w)
	}
	return supply
}

const (
	// threadsEach is for a slot's two Go processes, which crash if they cannot have one, and a small pipeline.
	threadsEach = 16
	// descriptorsEach is for its socket, and a log that is being followed or a result that is being read.
	descriptorsEach, ownDescriptors = 2, 24
)

// within has tasks wait that the user's limits on processes and open files leave no room for.
func (p *Pool) within(width int) int {
	if p.room == 0 {
		var files syscall.Rlimit
		_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // it cannot fail
		slots := min(process.Room((width+1)*threadsEach)/threadsEach-1, (int(min(files.Cur, 1<<30))-ownDescriptors)/descriptorsEach)
		p.room = max(slots, 1)
	}
	return min(width, p.room)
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
func (p *Pool) Close() {}
