package folder

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"kaldiq/queue"
)

// This file is slurm/, in which each batch submission has files named by its launch:
//
//	L.permit   what its jobs are to run; without it they do nothing
//	L.claim    the one job that may run it, or a folder if none may
//	L.I.out    what Slurm says to element I
//	L.I.at     where that element goes on after a requeue
//	L.done     the elements that are not to go on
//	L.pool/P   made by the job that takes the task at position P

// Stem is the path of a submission's files without their suffixes.
func (w *Work) Stem(launch int) string { return fmt.Sprintf("%s/slurm/%d", w.Dir, launch) }

const permitSuffix = ".permit"

// Permit lets a submission's jobs run.
func (w *Work) Permit(launch int, content []byte, isPool bool) error {
	err := mkdir(w.Dir + "/slurm")
	if err == nil {
		err = os.WriteFile(w.Stem(launch)+permitSuffix, content, OwnersAlone)
	}
	if err == nil && isPool {
		err = mkdir(w.Stem(launch) + ".pool")
	}
	if err != nil {
		return fmt.Errorf("cannot prepare the submission: %w", err)
	}
	return nil
}

// index is negative for a job that is no array.
func (w *Work) notesPath(launch, index int) string {
	if index < 0 {
		return w.Stem(launch) + ".out"
	}
	return w.Stem(launch) + "." + strconv.Itoa(index) + ".out"
}

// Notes returns the start of what Slurm and the runner wrote to a job's own output.
func (w *Work) Notes(launch, index int) string {
	notes, _ := ReadSmall(w.notesPath(launch, index))
	return string(notes[:min(len(notes), 64<<10)])
}

// Retire deletes a finished job's own files, and has the job do nothing if it is requeued.
func (w *Work) Retire(launch, index int) {
	// If this fails, we still cancel the job once we see it waiting.
	_ = queue.WriteFile(w.Stem(launch)+".done", os.O_CREATE|os.O_APPEND, 0o666, strings.TrimPrefix(strconv.Itoa(index), "-1")+"\n")
	_ = os.Remove(w.notesPath(launch, index))
}

// Fence makes sure that no job of a submission ever runs a task, and reports false if one has already claimed it.
func (w *Work) Fence(launch int) bool { return block(w.Stem(launch) + ".claim") }

// Claim gives a submission to a job, unless one has taken it, and names the one that has it, if that can be read.
func (w *Work) Claim(launch int, job string) (claimant, cluster string) {
	path := w.Stem(launch) + ".claim"
	if job != "" {
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
			_, err = file.WriteString(job + "\n")
			_ = errors.Join(err, file.Close()) // a job that finds it empty fails, and says why
			return job, ""
		}
	}
	content, _ := ReadFresh(path)
	if line, whole := strings.CutSuffix(string(content), "\n"); whole {
		claimant, cluster, _ = strings.Cut(line, " ")
	}
	return claimant, cluster
}

// CutPool ends a pool at the first position that no job has taken, from this one on, and returns it.
func (w *Work) CutPool(launch, from int) int {
	for ; ; from++ {
		path := w.Stem(launch) + ".pool/" + strconv.Itoa(from)
		if block(path) {
			return from
		} else if _, err := os.Lstat(path); err != nil {
			return queue.MaxTasks // the disk is full, and any task may yet be taken
		}
	}
}
