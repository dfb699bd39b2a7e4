package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func (b bench) list() *measure {
	h := history{calls: b.size(2000, 200), tasksPerCall: 50, allLogs: true}
	enter := func(name string, right func(out string) bool, argv ...string) *trial {
		return &trial{name: name, rounds: b.size(7, 2), prepare: h.prepare, run: func(l *lab) error {
			p := l.command(argv...)
			p.Dir = h.dir(l)
			if err := l.timed(p.Run); err != nil {
				return p.explain(err)
			}
			if !right(p.stdout.String()) {
				return fmt.Errorf("it did not count all %d tasks: %.1000s", h.tasks(), &p.stdout)
			}
			return nil
		}}
	}
	kaldiq := enter("kaldiq list", func(table string) bool {
		return slices.Contains(strings.Fields(strings.ReplaceAll(table, ",", "")), strconv.Itoa(h.tasks()))
	}, b.kaldiq, "list")
	grep := enter("grep -rl", func(names string) bool { return strings.Count(names, "\n") == h.tasks()/100 },
		"grep", "-rl", "--include=*.log", "with status [1-9]", ".")
	return &measure{
		name: "list", title: fmt.Sprintf("list over %d tasks in %d calls", h.tasks(), h.calls),
		method:  "Made-up journals beside as many logs of 1 kB, in the page cache. grep finds the failed tasks in those logs.",
		trials:  []*trial{kaldiq, grep},
		targets: []target{atMost(kaldiq, elapsed, 0.5)},
	}
}

func (b bench) reports() *measure {
	most := b.size(1_000_000, 20_000)
	m := &measure{
		name: "reports", title: fmt.Sprintf("every report over %d tasks", most),
		method: "Made-up journals, of 50 tasks each or all in one call. One task in 100 has failed, and only those have logs, except in the call of a tenth of the tasks.",
	}
	for _, report := range []string{"list", "failures", "tasks", "usage", "usage --html usage.html"} {
		enter := func(shape string, h history) *trial {
			name := fmt.Sprintf("%s, %d tasks%s", strings.TrimSuffix(report, " usage.html"), h.tasks(), shape)
			return &trial{name: name, prepare: h.prepare, run: func(l *lab) error {
				p := l.command(slices.Concat([]string{b.kaldiq}, strings.Fields(report), []string{"--dir", h.dir(l)})...)
				// Only the start is kept: our own memory is the floor of what we can measure.
				start := &firstBytes{}
				p.Stdout = start
				if err := l.weigh(p); err != nil {
					return err
				}
				if !strings.Contains(string(*start), "exp/tri") {
					return fmt.Errorf("it named no experiment: %s%s", *start, &p.stderr)
				}
				return nil
			}}
		}
		small := enter("", history{calls: most / 500, tasksPerCall: 50})
		large := enter("", history{calls: most / 50, tasksPerCall: 50})
		wide := enter(" in one call", history{calls: 1, tasksPerCall: most})
		if report == "tasks" {
			sweep := enter(" in one call", history{calls: 1, tasksPerCall: most / 10, allLogs: true})
			m.trials, m.targets = append(m.trials, sweep), append(m.targets, atMost(sweep, peakMemory, 64))
		}
		small.rounds = 3
		m.trials = append(m.trials, small, large, wide)
		m.targets = append(m.targets, atMost(large, peakMemory, 100), atMost(wide, peakMemory, 100), within(large, small, elapsed, linear))
	}
	return m
}

// firstBytes keeps the first kilobyte that is written to it.
type firstBytes []byte

func (f *firstBytes) Write(p []byte) (int, error) {
	*f = append(*f, p[:min(len(p), 1000-len(*f))]...)
	return len(p), nil
}
