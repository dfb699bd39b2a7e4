package main

import (
	"fmt"
	"runtime"
)

func (b bench) chain() *measure {
	calls := b.size(30, 6)
	widths := []int{4, 4, 1} // align, accumulate, update
	round := func(l *lab, c launcher) error {
		return l.timed(func() error {
			for i := range calls {
				tasks := widths[i%len(widths)]
				name, err := c.array(l, tasks, "sleep 0.1")
				if err != nil {
					return err
				}
				if err := l.expectLogs(name, tasks); err != nil {
					return err
				}
			}
			return nil
		})
	}
	kaldiq, slurmPl := b.held().trial(1, round), idle(kaldiLauncher("slurm.pl").trial(1, round))
	return &measure{
		name: "chain", title: fmt.Sprintf("a recipe-shaped chain of %d short calls", calls),
		method:  "Calls of 4, 4 and 1 tasks in turn; each task sleeps for 0.1 s. The wait for the held allocation is counted.",
		trials:  []*trial{kaldiq, slurmPl},
		targets: []target{faster(kaldiq, slurmPl, 10)},
	}
}

func (b bench) local() *measure {
	tasks, rounds := b.size(1000, 100), b.size(3, 2)
	enter := func(c launcher) *trial { return c.trial(rounds, trivialArray(tasks)) }
	kaldiq := enter(b.locally())
	runPl, parallel := enter(kaldiLauncher("run.pl")), enter(fromSeq("GNU parallel", "parallel -I JOB"))
	xargs := enter(fromSeq("xargs", fmt.Sprintf("xargs -P %d -I JOB bash -c", runtime.NumCPU())))
	return &measure{
		name: "local", title: fmt.Sprintf("%d trivial local tasks", tasks),
		method:  "Each task is `true` with a log of its own. As many run at once as there are CPUs.",
		trials:  []*trial{kaldiq, runPl, parallel, xargs},
		targets: []target{faster(kaldiq, runPl, 3), faster(kaldiq, parallel, 1)},
	}
}
