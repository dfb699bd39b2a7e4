package runner

import (
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/process"
)

// meter is the state of measuring a task.
type meter struct {
	// By the task's own clock, these are when it is next to be weighed, and to be noted as alive.
	weighAt, aliveAt time.Duration
	gpuUse           atomic.Pointer[queue.GPUUse]
}

const (
	slowestWeighing = 3 * time.Second
	slowestAlive    = time.Minute
	// restFactor keeps the weighing of a large tree to a small part of a CPU.
	restFactor = 300
)

func (t *task) measure() {
	before := t.result
	if t.ran >= t.weighAt {
		began := time.Now()
		// The kernel's own peak has what one process does between samples, so a long task needs few.
		if peak := t.weigh(); peak > t.result.Peak+t.result.Peak/100 {
			t.result.Peak = peak
		}
		t.weighAt = t.ran + min(t.ran/4, max(slowestWeighing, restFactor*time.Since(began)))
	}
	if use := t.gpuUse.Load(); use != nil {
		t.result.GPU = *use
	}
	// A run that is killed outright has no other sign of how long it took.
	if t.ran >= max(t.aliveAt, slowestLook) || t.isEnded() {
		t.result.Alive, t.aliveAt = time.Now(), t.ran+min(t.ran/2, slowestAlive)
	}
	if t.result != before {
		t.note()
	}
}

// weigh returns the figure that the site would hold against the task's limit.
func (t *task) weigh() queue.Size {
	members := t.tree.Members()
	if !t.result.Steps && t.role != onHost && slices.ContainsFunc(members, func(m process.Member) bool { return m.Name == "srun" }) {
		t.result.Steps, t.result.Peak = true, 0
	}
	switch {
	case t.result.Steps && t.role == inJob:
		return cgroupMemory(t.cgroup.job)
	case t.result.Steps:
		return 0
	}
	if used := cgroupMemory(t.cgroup.dir); used > 0 {
		return used
	}
	var summed, shared queue.Size
	for _, m := range members {
		summed += m.Resident
	}
	if len(members) == 1 || summed <= t.result.Peak || t.sumsMemory != nil && *t.sumsMemory {
		return summed
	}
	for _, m := range members {
		shared += m.Share()
	}
	// Only forked workers make enough of a difference to be worth a query.
	if t.sumsMemory == nil && t.role != onHost && summed > shared+shared/8+64*queue.MiB {
		t.sumsMemory = new(killsBySummedMemory(t.askSlurm("scontrol", "show", "config")))
		return t.weigh()
	}
	return shared
}

// killsBySummedMemory reports whether Slurm polls each process's RSS, in which a shared page counts for each, and kills by the sum.
func killsBySummedMemory(config string) bool {
	config = strings.ToLower(config)
	return strings.Contains(config, "overmemorykill") && !strings.Contains(config, "usepss")
}

// cgroup is where Slurm confines a step's memory. It is empty where Slurm does not.
type cgroup struct {
	dir, job, events string
	// kills is how many processes the kernel had killed in it at the last look.
	kills int64
}

func findCgroup(own, root string) (c cgroup) {
	lines, _ := os.ReadFile(own)
	for line := range strings.Lines(string(lines)) {
		switch parts := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(parts) < 3 || !strings.Contains(parts[2], "/step_"):
		case slices.Contains(strings.Split(parts[1], ","), "memory"):
			c = cgroup{dir: root + "/memory" + parts[2], events: "/memory.oom_control"}
		case parts[1] == "" && c.dir == "":
			c = cgroup{dir: root + parts[2], events: "/memory.events"}
		}
	}
	c.job, _, _ = strings.Cut(c.dir, "/step_")
	c.hasKilled()
	return c
}

// hasKilled reports whether the kernel has killed a process since it was last asked.
func (c *cgroup) hasKilled() bool {
	if c.dir == "" {
		return false
	}
	events, _ := os.ReadFile(c.dir + c.events)
	before := c.kills
	c.kills = max(before, process.Figure(events, "oom_kill"))
	return c.kills > before
}

// cgroupMemory is what a cgroup has that the kernel cannot drop: all but the page cache. It is 0 if that is unknown.
func cgroupMemory(dir string) (used queue.Size) {
	if dir == "" {
		return 0
	}
	stat, _ := os.ReadFile(dir + "/memory.stat")
	if version1 := process.Figure(stat, "total_rss"); version1 > 0 {
		return queue.Size(version1 + process.Figure(stat, "total_shmem"))
	}
	return queue.Size(process.Figure(stat, "anon") + process.Figure(stat, "shmem"))
}
