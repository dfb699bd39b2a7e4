package call

import (
	"slices"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
)

// disk is a work folder as an NFS client sees it: a listing lags until a refresh, and only exclusive creation is exact.
type disk struct {
	mu  sync.Mutex
	lag time.Duration
	// wake is nil where there is no inotify.
	notifies bool
	wake     func()

	refreshed time.Time
	// stopped says that the call is cancelled or over, so that nothing may begin.
	stopped     bool
	runs        map[queue.RunID]*simRun
	claims      map[int]string // by launch; fenced or a job
	submissions map[string]submission
	pools       map[int]*simPool
	retired     map[[2]int]bool
	journal     []byte
	// orders are those of cancel --task, and stops the runs, with no restart, that they have led to.
	orders []queue.TaskSet
	stops  map[queue.RunID]bool
}

const fenced = "fenced"

type simRun struct {
	revoked        bool
	started, ended time.Time
	result         queue.Result
}

// simPool has the positions that jobs may still take.
type simPool struct{ next, end int }

// submission is what a permit says.
type submission struct {
	launch int
	engine.Layout
	tasks []queue.Task
}

// cancelledWith is the tasks that may be given up when someone cancels a job that has these.
func (s submission) cancelledWith(own []queue.Task) []queue.Task {
	if s.IsPool() {
		return s.tasks
	}
	return own
}

func newDisk(lag time.Duration, notifies bool) *disk {
	return &disk{
		lag: lag, notifies: notifies, runs: map[queue.RunID]*simRun{}, claims: map[int]string{},
		submissions: map[string]submission{}, pools: map[int]*simPool{}, retired: map[[2]int]bool{}, stops: map[queue.RunID]bool{},
	}
}

func (d *disk) lock() (unlock func()) {
	d.mu.Lock()
	return d.mu.Unlock
}

func (d *disk) visible(written time.Time) bool {
	return !written.IsZero() && (time.Since(written) >= d.lag || !written.After(d.refreshed))
}

func (d *disk) Scan() (runs []folder.Begun, _ error) {
	defer d.lock()()
	for id, files := range d.runs {
		if d.visible(files.started) {
			runs = append(runs, folder.Begun{RunID: id, HasEndFile: d.visible(files.ended)})
		}
	}
	slices.SortFunc(runs, func(a, b folder.Begun) int { return a.Compare(b.RunID) })
	return runs, nil
}

func (d *disk) Read(id queue.RunID, _ bool) queue.Result {
	defer d.lock()()
	if files := d.runs[id]; files != nil {
		return files.result
	}
	return queue.Result{}
}

func (d *disk) Refresh() {
	defer d.lock()()
	d.refreshed = time.Now()
}

func (*disk) Stem(int) string       { return "stem" }
func (*disk) Notes(int, int) string { return "" }

func (d *disk) Watch(wake func()) {
	defer d.lock()()
	if d.notifies {
		d.wake = wake
	}
}

// The rest is what the runner does.

func (d *disk) submission(script string) submission {
	defer d.lock()()
	return d.submissions[script]
}

func (d *disk) claim(launch int, job string) bool {
	defer d.lock()()
	if d.claims[launch] == "" {
		d.claims[launch] = job
	}
	return d.claims[launch] == job
}

func (d *disk) isRetired(launch int, indices []int) bool {
	defer d.lock()()
	return len(indices) > 0 && d.retired[[2]int{launch, indices[0]}]
}

func (d *disk) askedToStop(id queue.RunID) bool {
	defer d.lock()()
	return d.stops[queue.RunID{Task: id.Task, Launch: id.Launch}]
}

// take returns the next task of a pool, if it has one.
func (d *disk) take(s submission) []queue.Task {
	defer d.lock()()
	pool := d.pools[s.launch]
	if pool.next >= pool.end {
		return nil
	}
	pool.next++
	return s.tasks[pool.next-1 : pool.next]
}

func (d *disk) begin(id queue.RunID, element int) bool {
	defer d.lock()()
	if d.runs[id] != nil || d.stopped {
		return false
	}
	d.runs[id] = &simRun{started: time.Now(), result: queue.Result{Began: true, Started: time.Now(), Element: element}}
	return true
}

func (d *disk) end(id queue.RunID, result queue.Result) bool {
	defer d.lock()()
	files := d.runs[id]
	if files == nil {
		return false
	}
	result.Began, result.Ended, result.Started, result.Element = true, true, files.started, files.result.Element
	files.ended, files.result = time.Now(), result
	if d.wake != nil {
		d.wake()
	}
	return true
}
