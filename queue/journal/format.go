// Package journal is the record of a call: one JSON Lines file in q/, which
// only the call's owner writes. docs/formats.md describes it. Every release
// must read what an earlier one wrote, so add keys and never change them.
package journal

import (
	"math"
	"time"

	"kaldiq/queue"
)

// Version is the format that this release writes, and the newest that it reads.
const Version = 1

// Time is seconds since 1970. Zero means unknown, and is left out.
type Time float64

// At converts t, to the microsecond.
func At(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	return Time(float64(t.UnixMicro()) / 1e6)
}

// Time converts back.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(math.Round(float64(t) * 1e6)))
}

// header is a journal's first line.
type header struct {
	Version int   `json:"version"`
	Call    *Call `json:"call"`
}

// Backend is where a call runs its tasks.
type Backend string

// A call OnHold may also submit arrays.
const (
	OnSlurm Backend = "slurm"
	OnStep  Backend = "step"
	OnHold  Backend = "hold"
	OnLocal Backend = "local"
)

// Call says what was asked for, and by whom.
type Call struct {
	ID    string `json:"id"`
	Began Time   `json:"began"`
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	Dir   string `json:"dir"`
	// Home is where the journal was written, which tells it from a copy.
	Home    string  `json:"home"`
	Backend Backend `json:"backend"`

	Tasks queue.TaskSet `json:"tasks"`
	Var   string        `json:"var,omitempty"`
	// Log is relative to the journal's folder, so that an experiment can be
	// moved. Only a device, such as /dev/null, is absolute.
	Log string `json:"log"`
	// Command has Var in it. Where tasks have commands of their own, it is
	// only a description, and each failed Attempt has the real one.
	Command string `json:"command"`

	Threads int `json:"threads"`
	GPUs    int `json:"gpus,omitempty"`
	// MemoryPerCPU says that this site's --mem is for each thread.
	MemoryPerCPU bool `json:"memory_per_cpu,omitempty"`
	Pack         int  `json:"pack,omitempty"`
}

// Record is any later line. Exactly one field is set; a line of a kind that
// this release does not know has none.
type Record struct {
	Setup       *Setup    `json:"setup,omitempty"`
	Added       *Added    `json:"added,omitempty"`
	Launch      *Launch   `json:"launch,omitempty"`
	Throttle    *Throttle `json:"throttle,omitempty"`
	Withdrawing *About    `json:"withdrawing,omitempty"`
	Queued      *Queued   `json:"queued,omitempty"`
	Running     *About    `json:"running,omitempty"`
	Staged      *About    `json:"staged,omitempty"`
	Holder      *Holder   `json:"holder,omitempty"`
	Attempt     *Attempt  `json:"attempt,omitempty"`
	Detached    *Detached `json:"detached,omitempty"`
	Replaced    *About    `json:"replaced,omitempty"`
	End         *End      `json:"end,omitempty"`
}

// Launch says that tasks are about to be handed to sbatch, or to a slot.
type Launch struct {
	Launch int           `json:"launch"`
	Tasks  queue.TaskSet `json:"tasks"`
	// Jobs is absent for a slot, and Pack for a pool.
	Jobs       int  `json:"jobs,omitempty"`
	Pack       int  `json:"pack,omitempty"`
	FirstIndex *int `json:"first_index,omitempty"`
	Throttle   int  `json:"throttle,omitempty"`
}

// Throttle says that more of a launch's jobs are about to be let run at once.
type Throttle struct {
	Launch   int `json:"launch"`
	Throttle int `json:"throttle"`
}

// Queued says that Slurm accepted a job for these tasks.
type Queued struct {
	Time  Time          `json:"time"`
	Tasks queue.TaskSet `json:"tasks"`
	// Launch is the number in the names of these tasks' result files.
	Launch  int    `json:"launch"`
	Job     string `json:"job"`
	Cluster string `json:"cluster,omitempty"`
	// FirstIndex is the array index that runs the first tasks. It is absent if the job is no array.
	FirstIndex *int `json:"first_index,omitempty"`
}

// About is a record that only names some tasks: they have started, are about to be or have been
// taken back before that, or have had their logs replaced by later runs.
type About struct {
	Tasks queue.TaskSet `json:"tasks"`
}

// Detached says that a client has left the call's jobs running on purpose.
type Detached struct {
	Time Time `json:"time"`
}

// Holder says that the call runs steps in this held allocation.
type Holder struct {
	Job     string `json:"job"`
	Cluster string `json:"cluster,omitempty"`
	// Token is in the holder's comment, and tells it from a later job with its id.
	Token string `json:"token"`
	// These are known once it runs. It ends when it has been idle for IdleSeconds.
	Started     Time    `json:"started,omitempty"`
	CPUs        int     `json:"cpus,omitempty"`
	GPUs        int     `json:"gpus,omitempty"`
	IdleSeconds float64 `json:"idle_seconds,omitempty"`
}

// Attempt is one finished attempt at a task. What is unknown is left out.
type Attempt struct {
	Task    queue.Task  `json:"task"`
	Attempt int         `json:"attempt"`
	State   queue.State `json:"state"`
	// Again says that the task was staged for another attempt.
	Again bool `json:"again,omitempty"`
	// Continued says that this counts against --continue, and InPlace that Slurm makes it in the same job.
	Continued bool `json:"continued,omitempty"`
	InPlace   bool `json:"in_place,omitempty"`
	// Next is what it asks for, and Request what this one did if that was not the call's.
	Next    *queue.Resources `json:"next,omitempty"`
	Request *queue.Resources `json:"request,omitempty"`
	// Launch and Restart name the attempt's result files.
	Launch  int `json:"launch,omitempty"`
	Restart int `json:"restart,omitempty"`

	Cause    queue.Cause `json:"cause,omitempty"`
	Message  string      `json:"message,omitempty"`
	ExitCode *int        `json:"exit_code,omitempty"`
	Command  string      `json:"command,omitempty"`
	// Item is what a failed task of a map was given.
	Item string `json:"item,omitempty"`
	// NeverStarted says that the attempt is known not to have run.
	NeverStarted bool `json:"never_started,omitempty"`

	Job  string `json:"job,omitempty"`
	Node string `json:"node,omitempty"`
	// Queued is by the client's clock; Started and Ended are by the node's.
	Queued  Time `json:"queued,omitempty"`
	Started Time `json:"started,omitempty"`
	Ended   Time `json:"ended,omitempty"`
	// Judged stands in for Ended, by the client's clock, where the attempt left no result.
	Judged Time `json:"judged,omitempty"`

	CPUSeconds *float64 `json:"cpu_seconds,omitempty"`
	// The three sizes are in bytes, for the whole task.
	PeakMemory      queue.Size `json:"peak_memory,omitempty"`
	RequestedMemory queue.Size `json:"requested_memory,omitempty"`
	GrantedMemory   queue.Size `json:"granted_memory,omitempty"`
	GrantedSeconds  float64    `json:"granted_seconds,omitempty"`
	GrantedCPUs     int        `json:"granted_cpus,omitempty"`
	// GPUEfficiency is the mean utilisation of its GPUs, from 0 to 1. It is known if PeakGPUMemory, that of the fullest, is.
	GPUEfficiency float64    `json:"gpu_efficiency,omitempty"`
	PeakGPUMemory queue.Size `json:"peak_gpu_memory,omitempty"`
	// MostSeconds is the longest time limit that the site would have allowed.
	MostSeconds float64 `json:"most_seconds,omitempty"`
}

// End is the last line of a call that has ended. It repeats each task's last
// state, so that counting needs only a journal's first and last lines.
type End struct {
	Time   Time                          `json:"time"`
	States map[queue.State]queue.TaskSet `json:"states"`
}
