package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"kaldiq/queue/slurm/slurmtest"
)

// launcher is a contender: some way to run an array of tasks and wait for it.
type launcher struct {
	name    string
	missing error
	slurm   bool
	// argv runs a shell command with JOB replaced by 1 to tasks, there and in the log's name.
	argv func(tasks int, log, command string) []string
}

// trial enters the launcher for a measure.
func (c launcher) trial(rounds int, run func(*lab, launcher) error) *trial {
	return &trial{
		name: c.name, missing: c.missing, slurm: c.slurm, rounds: rounds,
		run: func(l *lab) error { return run(l, c) },
	}
}

func idle(t *trial) *trial {
	t.idle = true
	return t
}

func logOf(name string) string { return "exp/log/" + name + ".JOB.log" }

// array runs one call, and returns its name.
func (c launcher) array(l *lab, tasks int, command string) (string, error) {
	name := l.newName()
	return name, l.run(c.argv(tasks, logOf(name), command)...)
}

// trivialArray is a trial's round: one timed call of tasks that do nothing.
func trivialArray(tasks int) func(*lab, launcher) error {
	return func(l *lab, c launcher) error {
		var name string
		err := l.timed(func() (err error) {
			name, err = c.array(l, tasks, "true")
			return err
		})
		if err != nil {
			return err
		}
		return l.expectLogs(name, tasks)
	}
}

// warmed enters the launcher for trivial arrays, after one that is not counted.
func (c launcher) warmed(tasks, rounds int) *trial {
	t := c.trial(rounds, trivialArray(tasks))
	t.prepare = func(l *lab) error {
		_, err := c.array(l, tasks, "true")
		return err
	}
	return t
}

// expectLogs keeps a launcher from winning by not running its tasks.
func (l *lab) expectLogs(name string, tasks int) error {
	for task := 1; task <= tasks; task++ {
		if _, err := os.Stat(l.path(fmt.Sprintf("exp/log/%s.%d.log", name, task))); err != nil {
			return fmt.Errorf("a task left no log: %w", err)
		}
	}
	return nil
}

func kaldiForm(cmd ...string) func(int, string, string) []string {
	return func(tasks int, log, command string) []string {
		return slices.Concat(cmd, []string{fmt.Sprintf("JOB=1:%d", tasks), log}, strings.Fields(command))
	}
}

// onSlurm is kaldiq with these options.
func (b bench) onSlurm(options ...string) launcher {
	cmd := append([]string{b.kaldiq}, options...)
	return launcher{name: strings.TrimSpace("kaldiq " + strings.Join(options, " ")), slurm: true, argv: kaldiForm(cmd...)}
}

func (b bench) locally() launcher {
	return launcher{name: "kaldiq --backend local", argv: kaldiForm(b.kaldiq, "--backend", "local")}
}

func (b bench) held() launcher { return b.onSlurm("--hold", "60s") }

// kaldiScript finds one of Kaldi's own launchers.
func kaldiScript(name string) (string, error) {
	root := os.Getenv("KALDI_ROOT")
	if root == "" {
		return "", errors.New("set KALDI_ROOT to a checkout of Kaldi")
	}
	return exec.LookPath(filepath.Join(root, "egs/wsj/s5/utils/parallel", name))
}

func kaldiLauncher(name string) launcher {
	path, err := kaldiScript(name)
	return launcher{name: name, missing: err, slurm: name == "slurm.pl", argv: kaldiForm(path)}
}

func sbatchWait() launcher {
	return launcher{name: "sbatch --wait", slurm: true, argv: func(tasks int, log, command string) []string {
		return []string{
			"sbatch", "--wait", fmt.Sprintf("--array=1-%d", tasks), "--output", strings.ReplaceAll(log, "JOB", "%a"),
			"--wrap", strings.ReplaceAll(command, "JOB", "${SLURM_ARRAY_TASK_ID}"),
		}
	}}
}

// fromSeq is a program that reads task numbers, and puts each in the place of JOB in its last argument.
func fromSeq(name, cmd string) launcher {
	return launcher{name: name, missing: slurmtest.Installed(strings.Fields(cmd)[0]), argv: func(tasks int, log, command string) []string {
		return []string{"bash", "-c", fmt.Sprintf(`seq %d | %s "$0"`, tasks, cmd), command + " >" + log + " 2>&1"}
	}}
}

// withoutInotify runs the launcher in a private view of its folder through FUSE.
// As on NFS, it then gets no events for what the nodes write.
func withoutInotify(c launcher) launcher {
	const view = `set -e
		dir=$PWD real=$(mktemp -d "$PWD.XXXXXX")
		mount --bind "$dir" "$real"
		uncached=attr_timeout=0,entry_timeout=0,negative_timeout=0
		bindfs -o $uncached "$real" "$dir" 2>/dev/null || bindfs -o nonempty,$uncached "$real" "$dir" # for libfuse2
		trap 'cd /; umount -l "$dir" "$real"' EXIT
		cd "$dir"
		"$@"`
	plain := c.argv
	c.name += ", no inotify"
	c.missing = slurmtest.Installed("bindfs", "unshare")
	if os.Geteuid() != 0 {
		c.missing = errors.New("needs root, to mount")
	}
	c.argv = func(tasks int, log, command string) []string {
		return append([]string{"unshare", "--mount", "--propagation", "private", "bash", "-c", view, "bash"}, plain(tasks, log, command)...)
	}
	return c
}
