package runner

import (
	"context"
	"fmt"
	"strings"
	"time"

	"kaldiq/queue"
)

// The first sample leaves a program time to load.
const firstGPUSample, gpuSampleEvery = 2 * time.Second, 15 * time.Second

// sampleGPUs keeps gpuUse up to date for a task's own devices, until ctx ends.
// nvidia-smi hangs on a broken driver, so nothing waits for it, and one that has hung is not asked again.
func (t *task) sampleGPUs(ctx context.Context, env environment) {
	devices := env.get("CUDA_VISIBLE_DEVICES")
	var use queue.GPUUse
	for samples, pause := 0, firstGPUSample; devices != "" && queue.Sleep(ctx, pause); pause = gpuSampleEvery {
		said, answered := t.ask(env, "nvidia-smi", "--id="+devices, "--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits")
		if !answered {
			return
		}
		if sample, ok := parseGPUs(said); ok {
			samples++
			use.Memory = max(use.Memory, sample.Memory)
			use.Busy += (sample.Busy - use.Busy) / float64(samples)
			t.gpuUse.Store(new(use))
		}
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
