package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

func (b bench) wake() *measure {
	const tasks = 3
	calls, shortest, longest := b.size(9, 3), float64(b.size(5, 1)), float64(b.size(20, 4))
	round := func(l *lab, c launcher) error {
		if err := l.write("task", "#!/bin/bash\nsleep $1\nLC_ALL=C; echo $EPOCHREALTIME >$2\n"); err != nil {
			return err
		}
		return together(calls, func(i int) error {
			name := l.newName()
			seconds := shortest + (longest-shortest)*float64(i)/float64(calls-1)
			out, err := l.output(c.argv(tasks, logOf(name), fmt.Sprintf("./task %.3f %s.JOB.end", seconds, name))...)
			if err != nil {
				return err
			}
			return recordWake(l, name, tasks, out)
		})
	}
	kaldiq := stamped(b.onSlurm()).trial(1, round)
	blind := withoutInotify(stamped(b.onSlurm())).trial(1, round)
	return &measure{
		name: "wake", title: "last task ends → caller resumes",
		method: fmt.Sprintf("%d calls at once, each of %d tasks that sleep for %g to %g s. "+
			"Without inotify, the client sees its folder through bindfs, uncached.", calls, tasks, shortest, longest),
		trials: []*trial{
			kaldiq, blind,
			idle(stamped(kaldiLauncher("slurm.pl")).trial(1, round)), idle(stamped(sbatchWait()).trial(1, round)),
		},
		targets: []target{atMost(kaldiq, elapsed, 0.1), atMost(blind, elapsed, 1)},
	}
}

// stamped makes a launcher print only the time at which it returned, so that unmounting is not counted.
func stamped(c launcher) launcher {
	plain := c.argv
	c.argv = func(tasks int, log, command string) []string {
		return append([]string{"bash", "-c", `"$@" >&2 && echo $EPOCHREALTIME`, "bash"}, plain(tasks, log, command)...)
	}
	return c
}

func recordWake(l *lab, name string, tasks int, stamp string) error {
	resumed, err := strconv.ParseFloat(stamp, 64)
	if err != nil {
		return err
	}
	var ends []float64
	for task := 1; task <= tasks; task++ {
		end, err := l.awaitNumber(l.ctx, fmt.Sprintf("%s.%d.end", name, task))
		if err != nil {
			return err
		}
		ends = append(ends, end)
	}
	if resumed < slices.Max(ends) {
		return errors.New("it returned before its last task had ended")
	}
	l.trial.record(elapsed, resumed-slices.Max(ends))
	return nil
}

func (b bench) kill() *measure {
	calls := b.size(7, 2)
	round := func(l *lab, c launcher) error {
		if err := l.write("sleeper", sleeper); err != nil {
			return err
		}
		return together(calls, func(i int) error {
			call, err := startSleeper(l, c)
			if err != nil {
				return err
			}
			return call.kill(l, time.Second+time.Duration(i)*2150*time.Millisecond)
		})
	}
	kaldiq := b.onSlurm().trial(1, round)
	return &measure{
		name: "kill", title: "task killed → caller told",
		method: fmt.Sprintf("%d calls at once. Each one's job gets SIGKILL, script and all, "+
			"at a different moment of its first 15 s.", calls),
		trials:  []*trial{kaldiq, b.lengthy(idle(kaldiLauncher("slurm.pl").trial(1, round))), idle(sbatchWait().trial(1, round))},
		targets: []target{atMost(kaldiq, elapsed, 2)},
	}
}

// sleeper is a task that says which job it is in, and then waits to be killed.
const sleeper = "#!/bin/bash\necho $SLURM_JOB_ID >$1\nsleep 600\n"

// sleepingCall is a call whose one task is a sleeper.
type sleepingCall struct {
	*process
	idFile string
}

func startSleeper(l *lab, c launcher) (sleepingCall, error) {
	name := l.newName()
	p, err := l.start(c.argv(1, logOf(name), "./sleeper "+name+".id")...)
	return sleepingCall{p, name + ".id"}, err
}

// kill lets the task run for a time, and records how long the call takes to notice its death.
func (c sleepingCall) kill(l *lab, after time.Duration) error {
	job, err := l.await(c.alive, c.idFile)
	if err != nil {
		return err
	}
	if err := pause(c.alive, after); err != nil {
		return fmt.Errorf("it returned while its task ran: %w", err)
	}
	return l.timed(func() error {
		// Signal 9 for the batch step alone: a plain scancel would let the script write a result.
		if err := l.run("scancel", "--batch", "--signal=KILL", job); err != nil {
			return err
		}
		if c.outcome() == nil {
			return errors.New("it reported success for a killed task")
		}
		return l.ctx.Err()
	})
}
