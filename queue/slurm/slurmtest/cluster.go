// Package slurmtest gives tests and benchmarks a real, private Slurm cluster,
// by way of scripts/cluster.
package slurmtest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Programs are what a cluster and its users need.
var Programs = []string{"slurmctld", "slurmd", "munged", "sbatch", "scontrol", "pgrep"}

// startDir is read before any test can change folder.
var startDir, _ = os.Getwd()

// Cluster has the nodes n1 and n2 and the partitions shared, short and gpu;
// see scripts/cluster --help.
type Cluster struct {
	// Conf is the value for SLURM_CONF. The daemons' logs are beside it.
	Conf string

	script   string
	server   *exec.Cmd
	lifeline io.Closer
	stderr   bytes.Buffer
}

// Open starts a cluster with Slurm's stock scheduling and these slurm.conf
// lines. It lasts until Close, or until this process ends, however it ends.
func Open(settings ...string) (*Cluster, error) {
	script, err := findScript()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "kaldiq-slurm-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Conf: filepath.Join(dir, "slurm.conf"), script: script}
	// The server ends when its stdin does, which the kernel sees to if we are
	// killed. Its own session keeps our ^C from cutting the clean-up short.
	const serve = `"$0" serve "$@"; status=$?; rm -rf "$1"; exit $status`
	c.server = exec.Command("bash", append([]string{"-c", serve, script, dir}, settings...)...)
	c.server.Dir = "/"
	c.server.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	c.server.Stderr = &c.stderr
	if err := c.serve(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start Slurm: %w", err), os.RemoveAll(dir))
	}
	return c, nil
}

func (c *Cluster) serve() error {
	ready, err := c.server.StdoutPipe()
	if err != nil {
		return err
	}
	if c.lifeline, err = c.server.StdinPipe(); err != nil {
		return err
	}
	if err := c.server.Start(); err != nil {
		return err
	}
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		return errors.Join(c.Close(), err)
	}
	return nil
}

// Close ends the cluster's jobs and daemons, and removes its files.
func (c *Cluster) Close() error {
	if err := errors.Join(c.lifeline.Close(), c.server.Wait()); err != nil {
		return fmt.Errorf("%w\n%s", err, &c.stderr)
	}
	return nil
}

// Env is our environment without whatever would steer Slurm or kaldiq, and with SLURM_CONF.
func (c *Cluster) Env() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		prefix, _, _ := strings.Cut(entry, "_")
		return slices.Contains([]string{"SLURM", "SBATCH", "SRUN", "SALLOC", "SQUEUE", "SCANCEL", "KALDIQ"}, prefix)
	})
	return append(env, "SLURM_CONF="+c.Conf)
}

// Output runs a command against the cluster and returns its stdout. It runs in
// the cluster's folder, so that no slurm-N.out lands among the sources.
func (c *Cluster) Output(name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = filepath.Dir(c.Conf), c.Env(), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), nil
}

func findScript() (string, error) {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if script, err := exec.LookPath(filepath.Join(dir, "scripts", "cluster")); err == nil {
			return script, nil
		}
	}
	return "", fmt.Errorf("no scripts/cluster in or above %s; run from inside the checkout", startDir)
}
