package slurmtest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestSettingsKeepTheFastDefaultsThatTheyDoNotName(t *testing.T) {
	got := withFastScheduling([]string{"SchedulerParameters=max_array_tasks=5,batch_sched_delay=3", "MinJobAge=2"})
	want := []string{
		"MinJobAge=2",
		"SchedulerParameters=max_array_tasks=5,batch_sched_delay=3,sched_min_interval=0,sched_interval=1",
		"AuthInfo=cred_expire=10",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAMissingProgramIsNamedWithItsPackage(t *testing.T) {
	err := Installed("sh", "no-such-program")
	if err == nil || !strings.HasSuffix(err.Error(), "apt-get install no-such-program") {
		t.Errorf("got %v", err)
	}
}

func TestABadSettingIsNamed(t *testing.T) {
	t.Parallel()
	Need(t, Programs...)
	if _, err := Open("NoSuchKey=1"); err == nil || !strings.Contains(err.Error(), "unrecognized key: NoSuchKey") {
		t.Errorf("got %v", err)
	}
}

func TestDaemonsStopAndResume(t *testing.T) {
	t.Parallel()
	c := Start(t, "MessageTimeout=2", "PartitionName=tiny Nodes=n1")
	c.Stop(t, "slurmctld")
	if out, err := c.Output("squeue"); err == nil {
		t.Errorf("a stopped controller answered: %s", out)
	}
	c.Resume(t, "slurmctld")
	for partition, node := range map[string]string{"tiny": "n1\n", "gpu": "n2\n"} {
		if got := c.Run(t, "srun", "-p", partition, "printenv", "SLURMD_NODENAME"); got != node {
			t.Errorf("partition %s ran on %q, want %q", partition, got, node)
		}
	}
}

// The test runs itself as the owner of a cluster with a stubborn job, and kills that owner.
func TestAClusterEndsWithItsKilledOwner(t *testing.T) {
	t.Parallel()
	if os.Getenv("SLURMTEST_OWNER") != "" {
		ownACluster(t)
		return
	}
	Need(t, Programs...)
	owner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), "SLURMTEST_OWNER=1")
	_, errIn := owner.StdinPipe()
	out, errOut := owner.StdoutPipe()
	if err := owner.Start(); errIn != nil || errOut != nil || err != nil {
		t.Fatal(errIn, errOut, err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	fields := strings.Fields(line)
	if len(fields) != 6 || slices.ContainsFunc(fields[1:], ended) {
		t.Fatalf("want a folder and five live processes, got %q", line)
	}
	_ = owner.Process.Kill()
	_ = owner.Wait()

	eventually(t, "the folder is removed", func() bool {
		_, err := os.Stat(fields[0])
		return os.IsNotExist(err)
	})
	for _, pid := range fields[1:] {
		eventually(t, "process "+pid+" has ended", func() bool { return ended(pid) })
	}
}

// ownACluster prints its cluster's folder and processes, and waits to be killed.
func ownACluster(t *testing.T) {
	t.Helper()
	c := Start(t)
	c.Run(t, "sbatch", "--wrap", `trap "" TERM; echo $$ >job.pid; exec sleep 600`)
	dir := filepath.Dir(c.Conf)
	words := []string{dir}
	for _, name := range []string{"job", "munged", "slurmctld", "n1", "n2"} {
		eventually(t, name+" has started", func() bool {
			pid, _ := os.ReadFile(filepath.Join(dir, name+".pid"))
			words = append(words, strings.Fields(string(pid))...)
			return len(pid) > 0
		})
	}
	fmt.Println(strings.Join(words, " "))
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func ended(pid string) bool {
	status, err := os.ReadFile("/proc/" + pid + "/status")
	return err != nil || strings.Contains(string(status), "State:\tZ")
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
