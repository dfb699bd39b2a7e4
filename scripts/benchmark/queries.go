package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

func (b bench) queries() *measure {
	clients, minute := b.size(40, 4), time.Duration(b.size(60, 8))*time.Second
	enter := func(c launcher, kills int) *trial {
		t := c.trial(1, func(l *lab, c launcher) error { return waitTogether(l, c, clients, kills, minute) })
		t.settings = []string{"PartitionName=shared Nodes=n1,n2 Default=YES OverSubscribe=FORCE:2"}
		return t
	}
	// Alone, because on a loaded machine the last clients start so late that their first minute fills much of the second.
	kaldiq := enter(b.onSlurm(), 3)
	return &measure{
		name: "queries", title: fmt.Sprintf("%d clients that wait", clients),
		method: "Each has one running task. The controller counts the requests about jobs, steps and its configuration. " +
			"In kaldiq's first minute, three of the jobs get SIGKILL; the time is until their callers are told.",
		trials:  []*trial{kaldiq, idle(enter(kaldiLauncher("slurm.pl"), 0)), idle(enter(sbatchWait(), 0))},
		targets: []target{atMost(kaldiq, firstQueries, 60), atMost(kaldiq, laterQueries, 12), atMost(kaldiq, elapsed, 2)},
	}
}

func waitTogether(l *lab, c launcher, clients, kills int, minute time.Duration) error {
	before, err := countQueries(l)
	if err := errors.Join(err, l.write("sleeper", sleeper)); err != nil {
		return err
	}
	began, calls := time.Now(), make([]sleepingCall, clients)
	for i := range calls {
		if calls[i], err = startSleeper(l, c); err != nil {
			return err
		}
	}
	if err := together(kills, func(i int) error { return calls[i].kill(l, minute*time.Duration(2*i+1)/9) }); err != nil {
		return err
	}
	for i, q := range []quantity{firstQueries, laterQueries} {
		errPause := pause(l.ctx, time.Until(began.Add(time.Duration(i+1)*minute)))
		after, err := countQueries(l)
		if err := errors.Join(errPause, err); err != nil {
			return err
		}
		l.trial.record(q, float64(after-before))
		before = after
	}
	for _, call := range calls[kills:] {
		if call.alive.Err() != nil {
			return errors.Join(errors.New("a call returned while its task ran"), call.outcome())
		}
	}
	return nil
}

var queryCounts = regexp.MustCompile(`REQUEST_(?:JOB_INFO|JOB_INFO_SINGLE|JOB_USER_INFO|JOB_STATE|JOB_STEP_INFO|BUILD_INFO) +\( *\d+\) count:(\d+)`)

func countQueries(l *lab) (total int, err error) {
	statistics, err := l.output("sdiag")
	for _, found := range queryCounts.FindAllStringSubmatch(statistics, -1) {
		count, _ := strconv.Atoi(found[1])
		total += count
	}
	return total, err
}
