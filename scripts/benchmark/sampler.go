package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	processes "kaldiq/queue/process"
)

func (b bench) sampler() *measure {
	crowd, window := b.size(3000, 100), time.Duration(b.size(10, 2))*time.Second
	enter := func(others int) *trial {
		c := b.onSlurm()
		c.name = fmt.Sprintf("beside %d other processes", others)
		return c.trial(1, func(l *lab, c launcher) error { return watchSampler(l, c, others, window) })
	}
	crowded := enter(crowd)
	return &measure{
		name: "sampler", title: "the cost of a runner",
		method:  fmt.Sprintf("The CPU of all of a batch job's processes over %v while its task sleeps, and the memory of the runner and its guard together.", window),
		trials:  []*trial{crowded, enter(0)},
		targets: []target{atMost(crowded, ownCPU, 0.3), atMost(crowded, ownMemory, 5)},
	}
}

func watchSampler(l *lab, c launcher, others int, window time.Duration) error {
	if err := l.write("task", "#!/bin/bash\necho $PPID >runner\necho $SLURM_TASK_PID >script\nexec sleep 600\n"); err != nil {
		return err
	}
	crowd, errCrowd := l.start("bash", "-c", fmt.Sprintf("for ((i = 0; i < %d; i++)); do sleep 600 & done; echo >crowded; exec sleep 600", others))
	call, errCall := l.start(c.argv(1, logOf("x"), "./task")...)
	if err := errors.Join(errCrowd, errCall); err != nil {
		return err
	}
	_, errCrowd = l.await(crowd.alive, "crowded")
	script, errCall := l.awaitNumber(call.alive, "script")
	// It samples more often in a task's first seconds.
	if err := errors.Join(errCrowd, errCall, pause(call.alive, 3*time.Second)); err != nil {
		return err
	}
	before, errBefore := cpuOfTree(int(script))
	errPause := pause(call.alive, window)
	after, errAfter := cpuOfTree(int(script))
	l.trial.record(ownCPU, 100*(after-before).Seconds()/window.Seconds())
	runner, errRunner := l.awaitNumber(call.alive, "runner")
	l.trial.record(ownMemory, anonymousMemory(int(script))+anonymousMemory(int(runner)))
	return errors.Join(errBefore, errPause, errAfter, errRunner, crowd.Cancel(), call.Cancel())
}

func anonymousMemory(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // cpuOfTree fails for one that has gone
	return float64(processes.Figure(status, "RssAnon:")<<10) / megabyte
}

// cpuOfTree is what a process and its descendants, living or dead, have used.
func cpuOfTree(pid int) (time.Duration, error) {
	used, errUsed := footprintOf(pid)
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	total := used.own + used.children
	for word := range strings.FieldsSeq(string(children)) {
		child, _ := strconv.Atoi(word)
		more, errChild := cpuOfTree(child)
		total, err = total+more, errors.Join(err, errChild)
	}
	return total, errors.Join(errUsed, err)
}
