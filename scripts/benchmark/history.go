package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// history is the made-up tree that many calls have left. One task in a hundred has failed.
type history struct {
	calls, tasksPerCall int
	// allLogs is false where only the failed tasks have logs.
	allLogs bool
}

func (h history) tasks() int { return h.calls * h.tasksPerCall }

// prepare writes the tree beside the labs, unless an earlier trial has.
func (h history) prepare(l *lab) error {
	if _, err := os.Stat(h.dir(l)); err == nil {
		return nil
	}
	for call := range h.calls {
		if err := h.writeCall(h.dir(l), call); err != nil {
			return err
		}
	}
	// Or the first contender would be timed while the disk is busy.
	return l.run("sync")
}

func (h history) dir(l *lab) string {
	return filepath.Join(filepath.Dir(l.dir), fmt.Sprintf("history-%d-%d-%t", h.calls, h.tasksPerCall, h.allLogs))
}

func (h history) writeCall(root string, call int) error {
	const callsPerExperiment = 100
	experiment := filepath.Join(root, "exp", fmt.Sprint("tri", call/callsPerExperiment))
	if err := errors.Join(os.MkdirAll(experiment+"/q", 0o777), os.MkdirAll(experiment+"/log", 0o777)); err != nil {
		return err
	}
	name := fmt.Sprintf("%s.%d", []string{"align", "acc", "update"}[call%3], call%callsPerExperiment)
	began := time.Date(2025, 1, 1, 0, call, 0, 0, time.UTC)
	tasks, job := queue.Range(1, queue.Task(h.tasksPerCall)), strconv.Itoa(1000+call)
	w := journal.NewWriter(&queue.Job{Tasks: tasks}, began)
	err := w.Create(filepath.Join(experiment, "q", name+".jsonl"), journal.Call{
		ID: name, Began: journal.At(began), Host: "login1", PID: 4242, Dir: root, Backend: "slurm",
		Tasks: tasks, Var: "JOB", Log: "../log/" + name + ".JOB.log", Command: historyCommand, Threads: 1,
	})
	if err != nil {
		return err
	}
	w.Append(journal.Record{Queued: &journal.Queued{Time: journal.At(began), Tasks: tasks, Job: job, FirstIndex: new(1)}})
	for task := range tasks.All() {
		failed := (call*h.tasksPerCall+int(task))%100 == 0
		w.Append(journal.Record{Attempt: madeUpAttempt(job, task, began, failed)})
		if failed || h.allLogs {
			err = os.WriteFile(fmt.Sprintf("%s/log/%s.%d.log", experiment, name, task), madeUpLog(task, failed), 0o666)
		}
		if err := errors.Join(err, w.Flush()); err != nil {
			return errors.Join(err, w.Close())
		}
	}
	w.End(began.Add(time.Minute))
	return w.Close()
}

const historyCommand = `gmm-acc-stats-ali exp/tri/final.mdl "ark,s,cs:apply-cmvn --utt2spk=ark:data/split/JOB/utt2spk ` +
	`scp:data/split/JOB/cmvn.scp scp:data/split/JOB/feats.scp ark:- |" "ark:gunzip -c exp/tri/ali.JOB.gz|" exp/tri/JOB.acc`

func madeUpAttempt(job string, task queue.Task, began time.Time, failed bool) *journal.Attempt {
	started, wall := began.Add(3*time.Second), time.Duration(10+task%40)*time.Second
	attempt := &journal.Attempt{
		Task: task, Attempt: 1, State: queue.Completed, ExitCode: new(0),
		Job: fmt.Sprintf("%s_%d", job, task), Node: fmt.Sprint("n", task%16),
		Queued: journal.At(began), Started: journal.At(started), Ended: journal.At(started.Add(wall)),
		CPUSeconds: new(0.9 * wall.Seconds()), PeakMemory: queue.Size(300+task%200) << 20,
		RequestedMemory: 2 << 30, GrantedMemory: 2 << 30,
	}
	if failed {
		attempt.State, attempt.Cause, attempt.Message, attempt.ExitCode = queue.Failed, queue.Exited, "exit status 1", new(1)
	}
	return attempt
}

func madeUpLog(task queue.Task, failed bool) []byte {
	const date = "Wed Jan  1 00:00:03 UTC 2025"
	body, status := strings.Repeat("LOG (gmm-acc-stats-ali:main()) Processed 50 utterances; average like is -97.1\n", 10), 0
	if failed {
		body += fmt.Sprintf("ERROR (gmm-acc-stats-ali:Read()) Failed to read ali.%d.gz\n# kaldiq error: exit status 1\n", task)
		status = 1
	}
	return fmt.Appendf(nil, "# Running on n1\n# Started at %[1]s\n# %[2]s\n%[3]s# Accounting: time=12 threads=1\n"+
		"# Ended (code %[4]d) at %[1]s, elapsed time 12 seconds\n# Finished at %[1]s with status %[4]d\n",
		date, queue.Fill(historyCommand, "JOB", task), body, status)
}
