package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

// This file is a submission's files as one of its jobs uses them.

// ReadPermit reads what a submission's jobs are to run.
func ReadPermit(stem string) ([]byte, error) { return ReadGuarded(stem + permitSuffix) }

// Element is one job of a submission. Its index is negative if that is no array.
type Element struct {
	work          *Work
	launch, index int
}

// Element returns one.
func (w *Work) Element(launch, index int) Element { return Element{w, launch, index} }

// Claim reports whether the submission is this job's: the one that sbatch named, or one that started before that.
// It returns ErrRevoked if a client has given up on this sbatch, and submitted again.
func (e Element) Claim(job, cluster string) (ours bool, err error) {
	if content, _ := ReadSmall(e.work.Stem(e.launch) + ".claim"); string(content) == job+"\n" { // as it nearly always is
		return true, nil
	}
	for range 50 { // another may be writing it
		if claimant, _ := e.work.Claim(e.launch, strings.TrimSpace(job+" "+cluster)); claimant != "" {
			claimant, _, _ = strings.Cut(claimant, " ")
			return claimant == job, nil
		}
		if info, err := os.Lstat(e.work.Stem(e.launch) + ".claim"); err == nil && info.IsDir() {
			return false, ErrRevoked
		}
		time.Sleep(100 * time.Millisecond)
	}
	return false, fmt.Errorf("cannot write in %s; is there room?", e.work.Dir)
}

// Notes returns what Slurm has written to the job's own output.
func (e Element) Notes() string { return e.work.Notes(e.launch, e.index) }

// Retired reports whether the client has the verdicts of all its tasks.
func (e Element) Retired() bool {
	reopen(e.work.Dir + "/slurm")
	done, _ := ReadSmall(e.work.Stem(e.launch) + ".done")
	return len(done) > 0 && (e.index < 0 || slices.Contains(strings.Fields(string(done)), strconv.Itoa(e.index)))
}

// Place is where a job goes on after a requeue.
type Place struct {
	// Position is that of a task among the submission's. Taken says that the job has it from a pool.
	Position int
	Taken    bool
	// Continued counts the runs that it has had on the account of --continue.
	Continued int
}

// placeFormat has one length, so that the file need not be emptied first, which a kill could leave it.
const placeFormat = "%10d %5t %10d\n"

func (e Element) placePath() string {
	return strings.TrimSuffix(e.work.notesPath(e.launch, e.index), ".out") + ".at"
}

// Mark notes a place.
func (e Element) Mark(p Place) {
	_ = queue.WriteFile(e.placePath(), os.O_CREATE, 0o666, fmt.Sprintf(placeFormat, p.Position, p.Taken, p.Continued)) // a full disk shows in the task's result
}

// Place returns the last that was marked, or else first.
func (e Element) Place(first Place) (p Place) {
	content, _ := ReadSmall(e.placePath())
	if _, err := fmt.Sscan(string(content), &p.Position, &p.Taken, &p.Continued); err != nil {
		return first
	}
	return p
}

// TakeFromPool takes the next free position from one on. If it takes none, it returns end, or where the pool was cut.
func (e Element) TakeFromPool(position, end int) (int, bool) {
	path := func(position int) string { return e.work.Stem(e.launch) + ".pool/" + strconv.Itoa(position) }
	isTaken := func(position int) bool {
		info, err := os.Lstat(path(position))
		return err == nil && !info.IsDir()
	}
	for position < end {
		file, err := OpenPlain(path(position), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
		if err == nil {
			return position, file.Close() == nil
		} else if !errors.Is(err, fs.ErrExist) || !isTaken(position) {
			return position, false
		}
		// Those that are taken come first, so it skips them in ever longer strides.
		position++
		for stride := 1; isTaken(position + stride - 1); stride *= 2 {
			position += stride
		}
	}
	return end, false
}

// Drained is for a job that has found its pool empty. It reports whether that is the first to, and then the highest index that has taken a task.
func (e Element) Drained() (highest int, first bool) {
	if e.index < 0 || os.Mkdir(e.work.Stem(e.launch)+".drained", 0o777) != nil {
		return 0, false
	}
	highest = e.index
	for _, name := range Names(e.work.Dir + "/slurm") {
		var index int
		if _, err := fmt.Sscanf(name, strconv.Itoa(e.launch)+".%d.at", &index); err == nil {
			highest = max(highest, index)
		}
	}
	return highest, true
}
