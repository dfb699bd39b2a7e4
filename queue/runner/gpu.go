package runner

import (
	"fmt"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/process"
)

// The first sample leaves a program time to load.
const firstGPUSample, gpuSampleEvery = 2 * time.Second, 15 * time.Second

// gpuMeter samples a task's own devices. nvidia-smi hangs on a broken driver, so nothing waits for it.
type gpuMeter struct {
	askAt time.Duration
	// answer is set while a sample is under way.
	answer  chan string
	samples int
}

func (t *task) measureGPUs() {
	g, devices := &t.gpus, t.env.get("CUDA_VISIBLE_DEVICES")
	select {
	case said := <-g.answer:
		g.answer = nil
		if sample, ok := parseGPUs(said); ok {
			g.samples++
			use := &t.result.GPU
			use.Memory = max(use.Memory, sample.Memory)
			use.Busy += (sample.Busy - use.Busy) / float64(g.samples)
		}
	default:
	}
	if t.GPUs == 0 || devices == "" || g.answer != nil || t.ran < max(g.askAt, firstGPUSample) {
		return
	}
	answer := make(chan string, 1)
	g.answer, g.askAt = answer, t.ran+gpuSampleEvery
	smi := process.Command{
		Path: t.env.find("nvidia-smi", t.Job.Dir), Env: t.env, Dir: "/",
		Argv: []string{"nvidia-smi", "--id=" + devices, "--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits"},
	}
	if smi.Path != "" {
		go func() {
			if said, answered := t.tree.Ask(smi, time.Minute); answered { // one that hangs is not asked again
				answer <- said
			}
		}()
	}
}

// parseGPUs reads a line of percent and MiB for each device. A part of a GPU has "[N/A]" for them.
func parseGPUs(said string) (use queue.GPUUse, ok bool) {
	lines := strings.Split(strings.TrimSpace(said), "\n")
	for _, line := range lines {
		var percent, megabytes uint32
		if _, err := fmt.Sscanf(line, "%d, %d", &percent, &megabytes); err != nil {
			return use, false
		}
		use.Busy += float64(min(percent, 100)) / 100 / float64(len(lines))
		use.Memory = max(use.Memory, queue.Size(max(megabytes, 1))*queue.MiB)
	}
	return use, true
}
