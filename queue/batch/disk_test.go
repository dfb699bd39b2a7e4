package batch

import (
	"strconv"
	"sync"
	"time"

	"kaldiq/queue"
)

// disk is a work folder as an NFS client sees it: a listing lags until Refresh, and only Bar and Fence are exact.
type disk struct {
	mu  sync.Mutex
	lag time.Duration
	// wake is nil where there is no inotify.
	notifies bool
	wake     func()

	refreshed   time.Time
	removed     bool
	runs        map[queue.RunID]*runFiles
	claims      map[int]string // by launch; barredClaim or a job
	submissions map[string]queue.Submission
}

const barredClaim = "barred"

type runFiles struct {
	barred         bool
	started, ended time.Time
	result         queue.Result
}

func newDisk(lag time.Duration, notifies bool) *disk {
	return &disk{lag: lag, notifies: notifies, runs: map[queue.RunID]*runFiles{}, claims: map[int]string{}, submissions: map[string]queue.Submission{}}
}

func (d *disk) lock() (unlock func()) {
	d.mu.Lock()
	return d.mu.Unlock
}

func (d *disk) visible(written time.Time) bool {
	return !written.IsZero() && (time.Since(written) >= d.lag || !written.After(d.refreshed))
}

func (d *disk) Scan() (marks []queue.Mark, _ error) {
	defer d.lock()()
	for id, files := range d.runs {
		if d.visible(files.started) {
			marks = append(marks, queue.Mark{RunID: id})
		}
		if d.visible(files.ended) {
			marks = append(marks, queue.Mark{RunID: id, Ended: true})
		}
	}
	return marks, nil
}

func (d *disk) Read(id queue.RunID) queue.Result {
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

func (d *disk) Bar(id queue.RunID) bool {
	defer d.lock()()
	if d.runs[id] == nil {
		d.runs[id] = &runFiles{barred: true}
	}
	return d.runs[id].barred
}

func (d *disk) Remove(id queue.RunID) {
	defer d.lock()()
	delete(d.runs, id)
}

func (d *disk) BatchScript(s queue.Submission) (string, error) {
	defer d.lock()()
	script := strconv.Itoa(s.Launch)
	d.submissions[script] = s
	return script, nil
}

func (*disk) NotesFile(int) (before, after string) { return "notes", "" }
func (*disk) Notes(int, *int) string               { return "" }
func (*disk) Retire(int, *int)                     {}

func (d *disk) Fence(launch int) bool { return d.claim(launch, barredClaim) }

func (d *disk) Claim(launch int, job string) (claimant, cluster string) {
	d.claim(launch, job)
	defer d.lock()()
	if d.claims[launch] == barredClaim {
		return "", ""
	}
	return d.claims[launch], ""
}

func (d *disk) Watch(wake func()) {
	defer d.lock()()
	if d.notifies {
		d.wake = wake
	}
}

// The rest is what the task script does.

func (d *disk) submission(script string) queue.Submission {
	defer d.lock()()
	return d.submissions[script]
}

func (d *disk) claim(launch int, job string) bool {
	defer d.lock()()
	if d.claims[launch] == "" {
		d.claims[launch] = job
	}
	return d.claims[launch] == job && !d.removed
}

func (d *disk) begin(id queue.RunID) bool {
	defer d.lock()()
	if d.runs[id] != nil || d.removed {
		return false
	}
	d.runs[id] = &runFiles{started: time.Now(), result: queue.Result{Began: true}}
	return true
}

func (d *disk) end(id queue.RunID, result queue.Result) bool {
	defer d.lock()()
	files := d.runs[id]
	if files == nil || d.removed {
		return false
	}
	result.Began, result.Ended = true, true
	files.ended, files.result = time.Now(), result
	if d.wake != nil {
		d.wake()
	}
	return true
}

func (d *disk) removeAll() {
	defer d.lock()()
	d.removed = true
}
