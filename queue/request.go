package queue

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"
)

// Resources is what one attempt asks for. Zero means the site's default.
type Resources struct {
	Threads int `json:"threads,omitempty"`
	GPUs    int `json:"gpus,omitempty"`
	// Memory is what the flags come to: for each thread if MemoryPerCPU is set.
	Memory       Size          `json:"memory,omitempty"`
	MemoryPerCPU bool          `json:"memory_per_cpu,omitempty"`
	MemRule      MemRule       `json:"mem_rule,omitzero"`
	Time         time.Duration `json:"time_ns,omitempty"`
	// Avoid is a comma-separated list of nodes that failed under this task.
	Avoid string `json:"avoid,omitempty"`
	// Alone keeps the task out of any pack, so that it has all of a job's time.
	Alone bool `json:"alone,omitempty"`
	// Variant numbers the options of a map's item, where a column gives some of them.
	Variant int `json:"variant,omitempty"`
}

// TotalMemory is the memory for all of a task's threads.
func (r Resources) TotalMemory() Size {
	if r.MemoryPerCPU {
		return r.Memory * Size(max(r.Threads, 1))
	}
	return r.Memory
}

// MemRule is what the site's rules make of --mem. The zero value passes it on as it is.
type MemRule struct {
	// Typed is one value of --mem, and Gives what the rules' arithmetic makes of it.
	Typed string `json:"typed,omitempty"`
	Gives Size   `json:"gives,omitempty"`
	// Ignored says that the rules send no memory flag.
	Ignored bool `json:"ignored,omitempty"`
}

// Value is the --mem that gives at least this much.
func (m MemRule) Value(memory Size) string {
	digits := strings.TrimRight(m.Typed, "KMGTBkmgtb")
	number, err := strconv.ParseFloat(digits, 64)
	if err != nil || m.Gives <= 0 {
		return memory.Flag()
	}
	return strconv.FormatFloat(math.Ceil(number*float64(memory)/float64(m.Gives)), 'f', 0, 64) + m.Typed[len(digits):]
}

// SuggestMem is the --mem to try, for a task on this many CPUs that was seen to
// use peak, and was killed when it had tooLittle. Either may be 0.
func (r Resources) SuggestMem(cpus int, peak, tooLittle Size) string {
	need := max(1.25*float64(peak), 2*float64(tooLittle))
	if r.MemoryPerCPU {
		need /= float64(max(cpus, 1))
	}
	// A size that a person would write: 300M, 1500M, 6G.
	unit := 100 * MiB
	if need > float64(2000*MiB) || need == float64(GiB) {
		unit = GiB
	}
	return r.MemRule.Value(Size(math.Ceil(min(need, 1<<60)/float64(unit))) * unit)
}

// DoubledTime is twice what an attempt had. Slurm's limits are whole minutes.
func (r Resources) DoubledTime(granted Grant) time.Duration {
	return 2 * max(cmp.Or(r.Time, granted.Time), min(granted.Time, time.Minute))
}

// SuggestTime is the --time to try after an attempt ran out of it, or 0 if the site allows no more.
func (r Resources) SuggestTime(granted Grant) time.Duration {
	if more := Least(r.DoubledTime(granted), granted.MostTime); more > cmp.Or(r.Time, granted.Time) {
		return more
	}
	return 0
}

// Grant is what Slurm gave, which may differ from the request. Zero means unknown.
type Grant struct {
	CPUs   int
	Memory Size
	Time   time.Duration
	// MostTime is the longest limit that the site would have allowed.
	MostTime time.Duration
}
