package step

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// HoldPolicy is --hold, --hold-cpus and --hold-time.
type HoldPolicy struct {
	Idle time.Duration
	CPUs int
	Open time.Duration
}

// Unholdable says why a job must go to sbatch, or returns "" if a holder may serve it.
func Unholdable(job *queue.Job, plan slurm.Plan, policy HoldPolicy) string {
	width := job.Units(job.Tasks.Len())
	if job.MaxRunning > 0 {
		width = min(width, job.MaxRunning)
	}
	cpus := cpusPerTask(plan.Flags)
	flag, special := plan.JobOnly()
	switch {
	case job.Request.GPUs > 0:
		return "it asks for GPUs"
	case special:
		return flag + " needs a job of its own"
	case cpus > policy.CPUs || width*cpus > 2*policy.CPUs:
		return "it is much wider than --hold-cpus"
	case strings.Contains(job.Command, "run") && regexp.MustCompile(`\b(srun|mpirun)\b`).MatchString(job.Command):
		return "its command starts steps of its own"
	}
	return ""
}

// holdKey is the same for calls that may share a holder.
func holdKey(plan slurm.Plan) string {
	words := plan.Shared()
	for _, pair := range slices.Sorted(slices.Values(slurm.SubmitEnv())) {
		if strings.HasPrefix(pair, "SBATCH_") || strings.HasPrefix(pair, "SLURM_CONF") || strings.HasPrefix(pair, "SLURM_ACCOUNT=") {
			words = append(words, pair)
		}
	}
	sum := sha256.Sum256([]byte(strings.Join(words, "\x00")))
	return hex.EncodeToString(sum[:8])
}

// site is what sizing a holder takes. It is kept with each holder, so that a call which finds one asks Slurm nothing.
type site struct {
	Release              slurm.Release
	MaxSteps             int
	Node                 slurm.Amount
	DefaultTime, MaxTime time.Duration
	Memory               slurm.DefaultMemory
	Requeue              slurm.RequeuePolicy
	StrictOrder          bool
	// Grain is the fewest CPUs that a job can get: 2 where it gets both threads of a core.
	Grain int
}

func askSite(ctx context.Context, plan slurm.Plan) (site, error) {
	config, err := slurm.Client{}.Config(ctx, "")
	if err != nil {
		return site{}, err
	}
	partitions, err := slurm.Client{}.Partitions(ctx)
	if err != nil {
		return site{}, err
	}
	release, err := slurm.Client{}.SrunRelease(ctx)
	if err != nil {
		return site{}, err
	}
	s, err := newSite(config, partitions, plan.Flags.Value("partition"))
	s.Release = release
	return s, err
}

// newSite takes, of several partitions, what holds in all of them.
func newSite(config slurm.Config, partitions []slurm.Partition, named string) (site, error) {
	s := site{MaxSteps: config.MaxSteps, Memory: config.Memory, Requeue: config.Requeue, StrictOrder: config.StrictOrder, Grain: 1}
	for _, p := range partitions {
		if !slices.Contains(strings.Split(named, ","), p.Name) && (named != "" || !p.Default) {
			continue
		}
		s.Node.CPUs, s.Node.Memory = least(s.Node.CPUs, p.NodeCPUs), least(s.Node.Memory, p.NodeMemory)
		s.MaxTime, s.DefaultTime = least(s.MaxTime, p.MaxTime), least(s.DefaultTime, cmp.Or(p.DefaultTime, p.MaxTime))
		s.Memory = cmp.Or(p.Memory, s.Memory)
		if config.WholeCores {
			s.Grain = max(s.Grain, p.ThreadsPerCore)
		}
	}
	if s.Node.CPUs == 0 {
		return s, fmt.Errorf("no such partition: %q", named)
	}
	return s, nil
}

// least returns the smaller of two limits, of which 0 means none.
func least[T ~int | ~int64](a, b T) T {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// demand is what one unit would get under sbatch. No time means no limit.
type demand struct {
	slurm.Amount
	time time.Duration
}

func (s site) demand(job *queue.Job, flags slurm.Flags, request queue.Resources) demand {
	cpus := (cpusPerTask(flags) + s.Grain - 1) / s.Grain * s.Grain
	memory := cmp.Or(memoryOf(request, cpus), s.Memory.PerCPU*queue.Size(cpus), s.Memory.PerNode)
	pack := min(job.PackSize(), job.Tasks.Len())
	return demand{slurm.Amount{CPUs: cpus, Memory: memory}, cmp.Or(request.Time*time.Duration(pack), s.DefaultTime)}
}

// allows reports whether any holder could serve a demand.
func (s site) allows(d demand) bool {
	return slots(s.Node, d.Amount) > 0 && (s.MaxTime == 0 || d.time <= s.MaxTime)
}

// newHolder sizes a holder for up to n of a demand.
func (s site) newHolder(key string, d demand, n int, policy HoldPolicy) *holder {
	n = min(n, slots(s.Node, d.Amount))
	h := &holder{
		Name: newHolderName(), Key: key, Site: s, Open: policy.Open, Submitter: os.Getpid(), Submitted: time.Now(),
		Size: slurm.Amount{CPUs: n * d.CPUs, Memory: queue.Size(n) * d.Memory},
	}
	if d.time > 0 {
		h.Limit = slurm.RoundUp(policy.Open + d.time)
	}
	if s.MaxTime > 0 && h.Limit > s.MaxTime {
		h.Limit, h.Capped = s.MaxTime, true
	}
	return h
}
