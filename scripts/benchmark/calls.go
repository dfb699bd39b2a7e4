package main

import (
	"fmt"
	"runtime"
)

func (b bench) heldCall() *measure {
	const tasks = 4
	warmed := func(c launcher, rounds int) *trial {
		t := c.trial(rounds, trivialArray(tasks))
		t.prepare = func(l *lab) error {
			_, err := c.array(l, tasks, "true")
			return err
		}
		return t
	}
	rounds := b.size(31, 5)
	kaldiq, slurmPl := warmed(b.held(), rounds), idle(warmed(kaldiLauncher("slurm.pl"), b.size(11, 2)))
	srun := bareSruns(tasks, rounds)
	return &measure{
		name: "held", title: "a warm held call of 4 trivial tasks",
		method:  "Calls back to back, after one that is not counted. The bare sruns start together, in an allocation that exists.",
		trials:  []*trial{kaldiq, srun, slurmPl, idle(warmed(b.onSlurm(), b.size(11, 2)))},
		targets: []target{faster(kaldiq, slurmPl, 15), within(kaldiq, srun, elapsed, 1.5)},
	}
}

func bareSruns(tasks, rounds int) *trial {
	var job string
	return &trial{
		name: "bare srun", slurm: true, rounds: rounds,
		prepare: func(l *lab) (err error) {
			if err := l.run("sbatch", "-N1", fmt.Sprint("-n", tasks), fmt.Sprint("--mem=", 500*tasks),
				"--wrap", "echo $SLURM_JOB_ID >holder; sleep 1000"); err != nil {
				return err
			}
			job, err = l.await(l.ctx, "holder")
			return err
		},
		run: func(l *lab) error {
			return l.timed(func() error {
				return together(tasks, func(int) error {
					return l.run("srun", "--jobid="+job, "-N1", "-n1", "-c1", "--exact", "--mem=500", "--gres=none", "true")
				})
			})
		},
	}
}

func (b bench) chain() *measure {
	calls := b.size(100, 6)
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
	kaldiq := enter(launcher{name: "kaldiq --backend local", argv: kaldiForm(b.kaldiq, "--backend", "local")})
	runPl, parallel := enter(kaldiLauncher("run.pl")), enter(fromSeq("GNU parallel", "parallel -I JOB"))
	xargs := enter(fromSeq("xargs", fmt.Sprintf("xargs -P %d -I JOB bash -c", runtime.NumCPU())))
	return &measure{
		name: "local", title: fmt.Sprintf("%d trivial local tasks", tasks),
		method:  "Each task is `true` with a log of its own. As many run at once as there are CPUs.",
		trials:  []*trial{kaldiq, runPl, parallel, xargs},
		targets: []target{faster(kaldiq, runPl, 3), faster(kaldiq, parallel, 1)},
	}
}

func (b bench) pack() *measure {
	tasks := b.size(1000, 100)
	kaldiq := b.onSlurm("--pack", "50").trial(b.size(3, 1), trivialArray(tasks))
	// Not idle: a job for each task keeps the daemons busy.
	slurmPl := kaldiLauncher("slurm.pl").trial(1, trivialArray(tasks))
	return &measure{
		name: "pack", title: fmt.Sprintf("%d trivial tasks on Slurm", tasks),
		method:  "One call; each task is `true`.",
		trials:  []*trial{kaldiq, slurmPl},
		targets: []target{faster(kaldiq, slurmPl, 10)},
	}
}
