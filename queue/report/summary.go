package report

import (
	"cmp"
	"fmt"
	"slices"
)

// Summary says where the time went, and what the sums leave out.
func (u *Usage) Summary() []string {
	summary := []string{fmt.Sprintf("Calls were under way for %v.", u.Elapsed)}
	if u.Queued != nil && u.Elapsed > 0 {
		summary[0] += fmt.Sprintf(" Of that, %v (%v) went to the queue: tasks waited for Slurm and none ran.",
			*u.Queued, Share(*u.Queued/u.Elapsed))
	}
	if idle := u.idleTime(); idle != "" {
		summary = append(summary, idle)
	}
	var attempts, continued, unknown, neverStarted, unfinished int
	for _, step := range u.Steps {
		attempts, continued, unknown = attempts+step.Attempts, continued+step.Continued, unknown+step.UnknownAttempts
		neverStarted, unfinished = neverStarted+step.NeverStarted, unfinished+step.Unfinished
	}
	if continued > 0 {
		summary = append(summary, fmt.Sprintf("--continue carried on after %s; each run counts as an attempt.", Count(continued, "run")))
	}
	if unknown > 0 {
		summary = append(summary, fmt.Sprintf("Wall time is unknown for %d of %s (no start or end time); the sums leave that out.",
			unknown, Count(attempts, "attempt")))
	}
	if neverStarted > 0 {
		summary = append(summary, Count(neverStarted, "attempt")+" never started.")
	}
	if unfinished > 0 {
		summary = append(summary, Count(unfinished, "task")+" had not ended; only attempts that have ended are measured.")
	}
	return summary
}

func (u *Usage) idleTime() string {
	var cpu, gpu Seconds
	for _, step := range u.Steps {
		cpu, gpu = cpu+OrZero(step.IdleCPU), gpu+OrZero(step.IdleGPU)
	}
	amount := cpu.String() + " of CPU time"
	if gpu > 0 {
		amount += " and " + gpu.String() + " of GPU time"
	}
	switch {
	case cpu+gpu == 0:
		return ""
	case u.idleAtMost:
		return "Held allocations stood idle for at most " + amount + ", which is billed too; tasks that are not measured here count as idle."
	}
	return "Held allocations stood idle for " + amount + ", which is billed too."
}

// Advice says what would help, beyond each step's --mem and --num-threads.
func (u *Usage) Advice() []string {
	var advice []string
	if slow := u.slowStarts; slow.matter(u.Elapsed) {
		advice = append(advice, fmt.Sprintf("Try --hold 60s: %d short calls waited %v in all for their first task to start.",
			slow.calls, slow.wait))
	}
	if slow := u.slowGPUStarts; slow.matter(u.Elapsed) {
		advice = append(advice, fmt.Sprintf("Try --hold 60s --hold-gpus %d: %d short GPU calls waited %v in all for their first task to start.",
			slow.gpusAtOnce(), slow.calls, slow.wait))
	}
	costliest := slices.SortedStableFunc(slices.Values(u.Steps), func(a, b *StepUsage) int { return cmp.Compare(OrZero(b.Queue), OrZero(a.Queue)) })
	var packing, times, memory, gpus []string
	for _, step := range costliest {
		switch {
		case step.SuggestedPack != nil:
			packing = append(packing, fmt.Sprintf("Try --pack auto for %s: its tasks are short, and waited longer than they ran.", step.Name()))
		case step.SuggestedPackAuto:
			packing = append(packing, fmt.Sprintf("Try --pack auto for %s: one pack took at least twice as long as an even share.", step.Name()))
		}
		switch {
		case step.SuggestedTime == nil:
		case step.TimeKills > 0:
			times = append(times, fmt.Sprintf("Try --time %s for %s: it lost %s to a time limit.", *step.SuggestedTime, step.Name(), Count(step.TimeKills, "attempt")))
		default:
			times = append(times, fmt.Sprintf("Try --time %s for %s: its longest task took %s, and a lower limit often starts sooner.",
				*step.SuggestedTime, step.Name(), Show(step.LongestWall)))
		}
		if use := step.GPUEfficiency; use != nil && *use < mostlyIdle {
			gpus = append(gpus, fmt.Sprintf("The GPUs of %s mostly stood idle, at %s: feed them faster, as with more --num-threads, or ask for fewer.", step.Name(), Show(use)))
		}
		if step.MemoryKills > 0 {
			memory = append(memory, fmt.Sprintf("%s lost %s to a memory limit or a bare SIGKILL; its true peak may be higher.",
				step.Name(), Count(step.MemoryKills, "attempt")))
		}
	}
	return slices.Concat(advice, firstFew(packing, "suggested_pack_auto"), firstFew(times, "suggested_time"), firstFew(memory, "memory_kills"), firstFew(gpus, "gpu_efficiency"))
}

// mostlyIdle is the utilisation below which a site is likely to complain.
const mostlyIdle = 0.3

// firstFew shortens advice that has a sentence for each step; jsonKey has the rest.
func firstFew(sentences []string, jsonKey string) []string {
	const few = 3
	if len(sentences) <= few+1 {
		return sentences
	}
	return append(sentences[:few], fmt.Sprintf("The same goes for %d more steps: see %s in --json.", len(sentences)-few, jsonKey))
}

// Method says how the figures were measured.
func (u *Usage) Method() string {
	method := "CPU time is that of all of a task's processes; efficiency is that over wall time and threads. " +
		"Peak memory is sampled on the node, for all of a task's processes together, and so are its GPUs. " +
		"Tasks under a second give no suggestion. A task that runs srun has figures only where Slurm or a cgroup keeps them. " +
		Unknown + " is unknown."
	if slices.ContainsFunc(u.Steps, func(step *StepUsage) bool { return step.memoryPerCPU && step.SuggestedMem != nil }) {
		return method + " Here --mem is for each thread; the other sizes are for a whole task."
	}
	return method
}
