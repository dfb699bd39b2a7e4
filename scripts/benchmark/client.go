package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// gate is a task that says it has started, and then waits until the lab lets it end.
const gate = "#!/bin/bash\necho >waiting\nuntil [[ -e go ]]; do sleep 0.5; done\n"

// gated starts a call of which some task runs ./gate, and calls meanwhile once that waits.
func gated(l *lab, argv []string, meanwhile func(*process) error) (*process, error) {
	if err := l.write("gate", gate); err != nil {
		return nil, err
	}
	p, err := l.start(argv...)
	if err != nil {
		return nil, err
	}
	if _, err := l.await(p.alive, "waiting"); err != nil {
		return nil, err
	}
	err = meanwhile(p)
	return p, errors.Join(err, l.write("go", ""), p.outcome())
}

func (b bench) client() *measure {
	window := time.Duration(b.size(40, 4)) * time.Second
	wait := func(l *lab, c launcher) error {
		_, err := gated(l, c.argv(4, logOf("wait"), "./gate"), func(call *process) error {
			peak, err := l.watch(call, window)
			l.trial.record(peakMemory, peak)
			return err
		})
		return err
	}
	start := func(name string, argv ...string) *trial {
		return &trial{name: name, rounds: b.size(101, 11), run: func(l *lab) error {
			return l.timed(func() error { return l.run(argv...) })
		}}
	}
	explain := start("kaldiq explain", b.kaldiq, "explain", "--backend", "slurm", "--mem", "2G", "JOB=1:4", logOf("x"), "true")
	batch, held := idle(b.onSlurm().trial(1, wait)), idle(b.held().trial(1, wait))
	return &measure{
		name: "client", title: "the client's start-up, and its cost while it waits",
		method: fmt.Sprintf("Start-up is a whole `kaldiq explain`, which reads the settings and rules and builds the script. "+
			"Waiting is the first %v of 4 running tasks, when polls are most frequent; sruns are not counted.", window),
		trials: []*trial{explain, start("kaldiq version", b.kaldiq, "version"), start("/bin/true", "/bin/true"), batch, held},
		targets: []target{
			atMost(batch, peakMemory, 20), atMost(batch, totalCPU, 1),
			atMost(held, peakMemory, 20), atMost(held, totalCPU, 1),
		},
	}
}

func (b bench) scale() *measure {
	most, window := b.size(100_000, 2000), time.Duration(b.size(8, 2))*time.Second
	pack := most / 200
	enter := func(tasks int) *trial {
		c := b.onSlurm("--pack", strconv.Itoa(pack))
		c.name = fmt.Sprintf("%d tasks", tasks)
		return b.lengthy(c.trial(1, func(l *lab, c launcher) error { return runAtScale(l, c, tasks, window) }))
	}
	small, large := enter(most/10), enter(most)
	return &measure{
		name: "scale", title: fmt.Sprintf("the client at %d tasks", most),
		method: fmt.Sprintf("One call of trivial tasks on Slurm, with --pack %d. The last task waits until the others have their verdicts, "+
			"and for %v more, in which the client's CPU is measured; that wait is not counted in the time. "+
			"A call that has run for over a minute also asks scontrol less often.", pack, window),
		trials: []*trial{small, large},
		targets: []target{
			atMost(large, peakMemory, 64), within(large, small, elapsed, linear), within(large, small, peakMemory, 10),
			within(large, small, ownCPU, 2),
		},
	}
}

func runAtScale(l *lab, c launcher, tasks int, window time.Duration) error {
	began, waited := time.Now(), time.Duration(0)
	argv := c.argv(tasks, logOf("many"), fmt.Sprintf("[ JOB != %d ] || ./gate", tasks))
	p, err := gated(l, argv, func(call *process) error {
		for jobs := ""; len(strings.Fields(jobs)) != 1; {
			errPause := pause(call.alive, 500*time.Millisecond)
			var errQuery error
			jobs, errQuery = l.output("squeue", "--noheader", "--array", "--format=%i")
			if err := errors.Join(errPause, errQuery); err != nil {
				return err
			}
		}
		// Tasks that share the client's CPUs can get ahead of it. Catching up counts as time, and is no poll.
		for results := 3; results > 2; {
			if err := pause(call.alive, 200*time.Millisecond); err != nil {
				return err
			}
			ended, _ := filepath.Glob(l.dir + "/*/q/*.work/*.end")
			results = len(ended)
		}
		defer func(from time.Time) { waited = time.Since(from) }(time.Now())
		if err := pause(call.alive, 2*time.Second); err != nil {
			return err
		}
		_, err := l.watch(call, window)
		return err
	})
	if err != nil {
		return err
	}
	l.trial.record(elapsed, (time.Since(began) - waited).Seconds())
	l.recordPeak(p)
	return l.expectLogs("many", tasks)
}
