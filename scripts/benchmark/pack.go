package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

func (b bench) pack() *measure {
	tasks, rounds := b.size(1000, 100), b.size(3, 1)
	auto, fixed := b.onSlurm("--pack", "auto").trial(rounds, trivialArray(tasks)), b.onSlurm("--pack", "50").trial(rounds, trivialArray(tasks))
	// Not idle: a job for each task keeps the daemons busy.
	slurmPl := b.lengthy(kaldiLauncher("slurm.pl").trial(1, trivialArray(tasks)))
	return &measure{
		name: "pack", title: fmt.Sprintf("%d trivial tasks on Slurm", tasks),
		method:  "One call; each task is `true`.",
		trials:  []*trial{fixed, auto, slurmPl},
		targets: []target{within(auto, fixed, elapsed, 1.5), faster(fixed, slurmPl, 10)},
	}
}

func (b bench) uneven() *measure {
	const width, slowSeconds, fastSeconds = 10, 4, 0.1
	slow := b.size(20, 2)
	tasks := 10 * slow
	ideal := (float64(slow)*slowSeconds + float64(tasks-slow)*fastSeconds) / width
	round := func(l *lab, c launcher) error {
		task := fmt.Sprintf("#!/bin/bash\necho $EPOCHREALTIME >>times\nif (($1 <= %d)); then sleep %v; else sleep %v; fi\necho $EPOCHREALTIME >>times\n", slow, slowSeconds, fastSeconds)
		if err := l.write("task", task); err != nil {
			return err
		}
		if _, err := c.array(l, tasks, "./task JOB"); err != nil {
			return err
		}
		return recordSpan(l, tasks)
	}
	limit := strconv.Itoa(width)
	auto := b.onSlurm("--pack", "auto", "--max-jobs-run", limit).trial(1, round)
	return &measure{
		name: "uneven", title: fmt.Sprintf("%d tasks of %v s and then %d of %v s, %d at once", slow, slowSeconds, tasks-slow, fastSeconds, width),
		method: fmt.Sprintf("From the first task's start to the last one's end. The ideal is %.1f s, and the target 1.3 times that.", ideal),
		trials: []*trial{
			auto, idle(b.onSlurm("--pack", "20", "--max-jobs-run", limit).trial(1, round)),
			fromSeq("xargs, with no Slurm", "xargs -P "+limit+" -I JOB bash -c").trial(1, round),
		},
		targets: []target{atMost(auto, elapsed, 1.3*ideal)},
	}
}

// recordSpan reads the times at which each task began and ended.
func recordSpan(l *lab, tasks int) error {
	lines, err := l.await(l.ctx, "times")
	times := strings.Fields(lines)
	if err != nil || len(times) != 2*tasks {
		return fmt.Errorf("%d tasks noted %d times: %w", tasks, len(times), err)
	}
	first, last := math.Inf(1), 0.0
	for _, text := range times {
		seconds, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return err
		}
		first, last = min(first, seconds), max(last, seconds)
	}
	l.trial.record(elapsed, last-first)
	return nil
}
