package array

import (
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
)

// This file is --pack auto: how wide a pool runs, and for how long.

const (
	firstPoolWidth = 8
	// worthAJob is about how long Slurm takes to start one. A pool that will be empty sooner is wide enough.
	worthAJob = 3 * time.Second
	// leastPoolSpare is the least time in which a job takes new tasks, where the site allows it.
	leastPoolSpare = 5 * time.Minute
)

// pace is how fast a pool's tasks are going.
type pace struct {
	// widest is how many of the array's jobs are worth running at once.
	widest int
	// taken is how many tasks had been, at since.
	taken int
	since time.Time
}

// poolTime is the limit of a job that is to start tasks for a while, and give the last all of its own.
func poolTime(task, most time.Duration) time.Duration {
	if task == 0 {
		return 0
	}
	task = queue.WholeMinutes(task)
	return max(queue.Least(task+max(task, leastPoolSpare), most), task)
}

// dying is for a job that is being killed. If its pool was cancelled, the tasks that wait must not get another.
func dying(u *engine.Unit) bool {
	_, result := u.Run()
	return live(u) && (result.Terminated || u.Status().Phase >= queue.Ending)
}

// pacePool widens a pool while tasks wait, and Slurm has started all the jobs that it may.
func (b *Backend) pacePool(c *backend.Call, a *array, room int) {
	alive := a.count(live)
	running := alive - a.count(unstarted)
	if running < min(a.throttle, alive) || a.since.IsZero() {
		a.taken, a.since = a.Taken(), time.Now()
		return
	}
	elapsed := time.Since(a.since)
	if elapsed < 500*time.Millisecond {
		return
	}
	slow := float64(a.Untaken()) > float64(a.Taken()-a.taken)*float64(worthAJob)/float64(elapsed)
	a.taken, a.since = a.Taken(), time.Now()
	switch {
	case !slow:
	case running < alive:
		a.widest = min(4*a.throttle, running+a.Untaken())
	case room > 0 && c.Staged().All == 0 && a.count(dying) == 0: // the array has no more jobs, so another gets half of the tasks
		b.submits.poolWidth = max(b.submits.poolWidth, a.throttle)
		c.Cut(a.Launch, b.Files.CutPool(a.Number, a.Taken()+a.Untaken()/2))
	}
}
