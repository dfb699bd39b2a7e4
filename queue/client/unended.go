package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/script"
	"kaldiq/queue/slurm"
)

// unended is someone else's call that has not ended: its client is at work, or has died.
type unended struct {
	call  journal.Call
	path  string
	work  *script.Work
	token slurm.Token
	// reaped says that we have cancelled what it left.
	reaped bool
}

// openUnended reads a journal. It returns nil if that call has ended, or is not this folder's.
func openUnended(path string) (*unended, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	reader, err := journal.Open(path)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	if end, err := reader.End(); end != nil || err != nil {
		return nil, err
	}
	call := reader.Call
	if isCopy(filepath.Dir(path), &call) {
		return nil, nil
	}
	// The log is relative to the journal.
	job := &queue.Job{
		Dir: filepath.Dir(path), Tasks: call.Tasks, Var: call.Var, Log: call.Log, Command: call.Command,
		Request: queue.Resources{Threads: call.Threads, GPUs: call.GPUs, MemoryPerCPU: call.MemoryPerCPU},
	}
	work := &script.Work{Dir: strings.TrimSuffix(path, journal.Suffix) + journal.WorkSuffix, Job: job}
	return &unended{call: call, path: path, work: work, token: slurm.NewToken(call.ID)}, nil
}

// isCopy spots a journal that was copied with its experiment. Its jobs are the original's.
func isCopy(queueDir string, call *journal.Call) bool {
	original, err := os.Stat(workDir(call.Home, call.ID))
	here, _ := os.Stat(workDir(queueDir, call.ID))
	return err == nil && !os.SameFile(original, here)
}

// clientLives reports whether the call's client is still there.
func (u *unended) clientLives(ctx context.Context) bool { return clientLives(ctx, u.work.Dir, &u.call) }

// hasWork reports whether the call's work folder is still there.
func (u *unended) hasWork() bool {
	_, err := os.Stat(u.work.Dir)
	return err == nil
}

// cancel asks a live client to stop, and cancels its jobs in case it is
// suspended. Of a dead client, it also finishes the logs and the journal.
func (u *unended) cancel(ctx context.Context) ([]Target, error) {
	if !u.clientLives(ctx) {
		return u.reap(ctx, 0)
	}
	view, err := u.survey(ctx)
	if failed := requestCancel(u.work.Dir); failed != nil && !errors.Is(failed, os.ErrNotExist) {
		return nil, failed
	}
	call := Target{Kind: CallTarget, ID: strconv.Itoa(u.call.PID)}
	// Steps and processes are the client's children, and it ends them more gently than we could.
	jobs := slices.DeleteFunc(view.live, func(t Target) bool { return t.Kind != JobTarget })
	if err == nil {
		err = cancelTargets(ctx, jobs)
	}
	if err != nil {
		return []Target{call}, err
	}
	return append(jobs, call), nil
}

// endPatience covers Slurm's usual KillWait, and an epilog.
const endPatience = 2 * time.Minute

// reap cancels what a dead client has left, waits until that has ended, and
// settles the call. patience is for a controller that cannot be reached.
func (u *unended) reap(ctx context.Context, patience time.Duration) (cancelled []Target, err error) {
	began := time.Now()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		view, err := u.survey(ctx)
		fresh := slices.DeleteFunc(slices.Clone(view.live), func(t Target) bool { return slices.Contains(cancelled, t) })
		switch {
		case err != nil:
		case len(view.live) == 0:
			return cancelled, u.settle(view)
		case time.Since(began) > patience+endPatience:
			return cancelled, fmt.Errorf("%s will not end", view.live[0])
		default:
			if err = cancelTargets(ctx, fresh); err == nil {
				cancelled, u.reaped = append(cancelled, fresh...), true
			}
		}
		if err != nil && (time.Since(began) >= patience || !slurm.Unreachable(err)) {
			return cancelled, err
		}
		if !queue.Sleep(ctx, pause) {
			return cancelled, context.Cause(ctx)
		}
	}
}

func cancelTargets(ctx context.Context, targets []Target) (err error) {
	for _, target := range targets {
		if pid, _ := strconv.Atoi(target.ID); target.Kind == ProcessTarget {
			_ = syscall.Kill(pid, syscall.SIGTERM) // the next survey shows whether it worked
		} else {
			err = errors.Join(err, slurm.Client{}.Cancel(ctx, target.cluster, target.ID))
		}
	}
	return err
}

// settle records each task that has ended. If all have, it ends the call.
func (u *unended) settle(view survey) error {
	reader, err := journal.Open(u.path)
	if err != nil {
		return err
	}
	defer reader.Close()
	if end, err := reader.End(); end != nil || err != nil {
		return err // the client was only slow, or someone else has been here
	}
	writer, err := journal.Resume(reader)
	if err != nil {
		return err
	}
	open, logs := false, script.Listing{}
	for _, number := range slices.Sorted(maps.Keys(view.tasks)) {
		task := view.tasks[number]
		if outcome, ended := u.judge(number, task, view.unrecorded); ended {
			writer.Append(journal.Record{Attempt: attemptOf(u.work.Job, outcome)})
			if !outcome.Began {
				setAside(u.work.Job, number, logs)
			} else {
				_ = closeLog(u.work.Job, outcome) // the journal has the verdict all the same
			}
			continue
		}
		if open = true; task.result.Began && !task.running {
			writer.Append(journal.Record{Running: &journal.Running{Tasks: queue.Range(number, number)}})
		}
	}
	if open {
		return writer.Close()
	}
	writer.End(time.Now())
	return errors.Join(writer.Close(), u.work.Close())
}

func (u *unended) judge(number queue.Task, task *unfinished, unrecorded bool) (outcome queue.Outcome, ended bool) {
	result, seen := task.result, task.seen
	if u.call.Pack > 1 && result.Ended && !result.Terminated {
		seen.Phase, seen.Cause, seen.Code, seen.Signal = queue.Over, queue.NoCause, 0, 0 // the pack has moved on
	}
	if seen.Phase < queue.Over || unrecorded && task.queued == nil && !result.Ended {
		return outcome, false
	}
	verdict := queue.Judge(queue.Evidence{Result: result, Sighting: seen, Request: u.work.Job.Request})
	orphaned := task.queued == nil && (!result.Ended || result.Terminated || verdict.Cause == queue.MaybeMemory)
	if orphaned || u.reaped && verdict.Cause == queue.Cancelled {
		if verdict = (queue.Verdict{Cause: queue.Stopped, Message: "its client died"}); !result.Began {
			verdict.Message += " " + queue.NeverStarted
		}
	}
	outcome = queue.NewOutcome(number, verdict, result, seen)
	outcome.Attempt, outcome.Final = task.attempts+1, true
	if task.queued != nil {
		outcome.Queued = task.queued.Time.Time()
	}
	return outcome, true
}
