package main

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue/slurm/slurmtest"
)

func (b bench) files() *measure {
	further := b.size(20, 2)
	enter := func(c launcher) *trial {
		c.missing = errors.Join(c.missing, slurmtest.Installed("strace"))
		if os.Geteuid() != 0 {
			c.missing = errors.New("needs root, to trace the nodes")
		}
		t := c.warmed(1, b.size(3, 1))
		t.run = func(l *lab) error {
			one, errOne := countFileOperations(l, c, 1)
			many, errMany := countFileOperations(l, c, 1+further)
			l.trial.record(firstFiles, one)
			l.trial.record(furtherFiles, (many-one)/float64(further))
			return errors.Join(errOne, errMany)
		}
		return idle(t)
	}
	kaldiq, peer := enter(b.onSlurm()), enter(kaldiLauncher("slurm.pl"))
	return &measure{
		name: "files", title: "the load on shared storage",
		method:  "The system calls that name a path in the recipe's folder, by the client, the nodes and all that they start; each task is `true`.",
		trials:  []*trial{kaldiq, peer},
		targets: []target{within(kaldiq, peer, firstFiles, 1.5), within(kaldiq, peer, furtherFiles, 1)},
	}
}

func countFileOperations(l *lab, c launcher, tasks int) (float64, error) {
	state := filepath.Dir(l.cluster.Conf)
	strace := func(to string) []string {
		return []string{"strace", "-f", "-qq", "-y", "-e", "trace=%file", "-o", state + to}
	}
	nodes := strace("/nodes.trace")
	for _, node := range []string{"n1", "n2"} {
		pid, err := os.ReadFile(state + "/" + node + ".pid")
		if err != nil {
			return 0, err
		}
		nodes = append(nodes, "-p", strings.TrimSpace(string(pid)))
	}
	tracer, err := l.start(nodes...)
	if err != nil {
		return 0, err
	}
	name := l.newName()
	err = errors.Join(pause(tracer.alive, time.Second), l.run(slices.Concat(strace("/client.trace"), c.argv(tasks, logOf(name), "true"))...),
		pause(tracer.alive, time.Second), tracer.Process.Signal(syscall.SIGTERM), l.expectLogs(name, tasks))
	<-tracer.alive.Done()
	// The first path is in the folder, or is relative to something that is. With an empty one, the call is on an open file.
	dir := regexp.QuoteMeta(l.dir)
	named := regexp.MustCompile(`(?m)^\d+ +\w+\(((\w+<[^>]*>, )?"` + dir + `|\w+<` + dir + `[^>]*>, "[^/"]|"[^/"])`)
	ofClient, errClient := os.ReadFile(state + "/client.trace")
	ofNodes, errNodes := os.ReadFile(state + "/nodes.trace")
	return float64(len(named.FindAll(slices.Concat(ofClient, ofNodes), -1))), errors.Join(err, errClient, errNodes)
}
