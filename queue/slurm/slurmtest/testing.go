package slurmtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Start gives a test a cluster of its own, which starts jobs at once and
// requeued jobs after some 11 s. Settings are slurm.conf lines. Those for
// SchedulerParameters and AuthInfo replace only the parameters that they name.
func Start(tb testing.TB, settings ...string) *Cluster {
	tb.Helper()
	Need(tb, Programs...)
	c, err := Open(withFastScheduling(settings)...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := c.Close(); err != nil {
			tb.Error(err)
		}
	})
	return c
}

var shared struct {
	once    sync.Once
	cluster *Cluster
	err     error
}

// Shared is one cluster, set up as by Start, for all the tests that neither
// stop its daemons nor touch jobs other than their own.
func Shared(tb testing.TB) *Cluster {
	tb.Helper()
	Need(tb, Programs...)
	// Together the tests want more CPUs than there are, and a holder that finds no room leaves its tasks to sbatch.
	roomy := []string{"PartitionName=shared Nodes=n1,n2 Default=YES OverSubscribe=FORCE:4"}
	shared.once.Do(func() { shared.cluster, shared.err = Open(withFastScheduling(roomy)...) })
	if shared.err != nil {
		tb.Fatal(shared.err)
	}
	return shared.cluster
}

// StopShared ends the shared cluster, if there is one. Call it in TestMain, after the tests.
func StopShared() {
	if shared.cluster == nil {
		return
	}
	if err := shared.cluster.Close(); err != nil {
		fmt.Fprintln(os.Stderr, "stopping the shared cluster:", err)
	}
}

func withFastScheduling(settings []string) []string {
	settings = withDefaults(settings, "SchedulerParameters",
		"batch_sched_delay=0", "sched_min_interval=0", "sched_interval=1")
	// A requeued job waits out cred_expire. With much less, launches would expire on a busy machine.
	return withDefaults(settings, "AuthInfo", "cred_expire=10")
}

// withDefaults adds, to the comma-separated list that settings have for key, the defaults that it lacks.
func withDefaults(settings []string, key string, defaults ...string) []string {
	var others, list []string
	for _, setting := range settings {
		if name, value, _ := strings.Cut(setting, "="); strings.EqualFold(name, key) {
			list = append(list, strings.Split(value, ",")...)
		} else {
			others = append(others, setting)
		}
	}
	for _, parameter := range defaults {
		name, _, _ := strings.Cut(parameter, "=")
		if !slices.ContainsFunc(list, func(given string) bool { return strings.HasPrefix(given, name+"=") }) {
			list = append(list, parameter)
		}
	}
	return append(others, key+"="+strings.Join(list, ","))
}

// Run is Output for a command that must succeed.
func (c *Cluster) Run(tb testing.TB, name string, args ...string) string {
	tb.Helper()
	out, err := c.Output(name, args...)
	if err != nil {
		tb.Fatal(err)
	}
	return out
}

// Stop ends one daemon: slurmctld, n1 or n2. Running jobs go on.
func (c *Cluster) Stop(tb testing.TB, daemon string) {
	tb.Helper()
	c.Run(tb, c.script, "stop", filepath.Dir(c.Conf), daemon)
}

// Resume starts a stopped daemon, and returns once it listens.
func (c *Cluster) Resume(tb testing.TB, daemon string) {
	tb.Helper()
	c.Run(tb, c.script, "start", filepath.Dir(c.Conf), daemon)
}
