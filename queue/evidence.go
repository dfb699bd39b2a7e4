package queue

import (
	"cmp"
	"time"
)

// RunID names one run of one task, and with it the files that the run writes.
type RunID struct {
	Task Task
	// Launch numbers the call's hand-overs to a backend, so that no two runs share a file.
	Launch int
	// Restart counts how often Slurm has requeued the job.
	Restart int
}

// Compare orders runs by task, and a task's as they happen.
func (id RunID) Compare(other RunID) int {
	return cmp.Or(cmp.Compare(id.Task, other.Task), cmp.Compare(id.Launch, other.Launch), cmp.Compare(id.Restart, other.Restart))
}

// Fault is what kept a runner from running a command, or from logging it. Result files store these words.
type Fault string

// The last three are never in a result: the runner did not get that far.
const (
	NoFolder     Fault = "folder"
	NoLog        Fault = "log"
	NoCommand    Fault = "command"
	PathShExited Fault = "path.sh"
	NotWrapped   Fault = "wrapper"
	NoProcess    Fault = "process"
	NoBash       Fault = "bash"
	NoRunner     Fault = "runner"
	NoWorkFolder Fault = "work"
)

// Result is what a run wrote about itself.
type Result struct {
	// Began says that it claimed its task; Ended that it wrote its end marker.
	Began, Ended bool
	Code         int
	// Stage is the stage of a pipeline that Code is from, if that is not just its last.
	Stage string
	// Terminated says that the runner was told to stop, whatever the command made of that.
	Terminated bool
	// Warned says that the command got the signal that comes before a time limit.
	Warned bool
	// Unheard names that signal, if it has come and no process handles it.
	Unheard string
	// Limit says which of the runner's own limits ended the command: TaskTimeout, Stalled or TimeLimit.
	Limit Cause
	// OutOfMemory says that the kernel killed one of this run's processes, and EarlierKill one of an earlier task's in the same job.
	OutOfMemory, EarlierKill bool
	Fault                    Fault
	// Passed says that a requeue would not run the task again.
	Passed bool
	// Continued is why its job runs again on the account of --continue, if it does.
	Continued Cause
	// Spent says that its job was requeued when --continue allowed no more, and will not run the task again.
	Spent bool
	// Steps says that the command ran srun, and so processes that the runner can neither see nor measure.
	Steps bool
	// Unconfirmed says that nothing yet shows that its step outlived it. A step is killed one process at a time.
	Unconfirmed bool

	Job, Node string
	// Element is which of a pool's jobs ran it, from 1.
	Element int
	// PID is that of a local task's runner.
	PID int
	// Alive is when it was last known to be running.
	Started, Alive, Finished time.Time
	CPU                      *time.Duration
	Peak                     Size
	GPU                      GPUUse
}

// GPUUse is what samples of a task's own devices have shown. With no Memory, it is unknown.
type GPUUse struct {
	// Busy is their mean utilisation, from 0 to 1.
	Busy float64
	// Memory is the most that one of them had in use.
	Memory Size
}

// Clean reports whether the run, by its own account, succeeded.
func (r Result) Clean() bool {
	return r.Ended && r.Code == 0 && !r.Terminated && !r.Warned && !r.Spent && r.Limit == NoCause && !r.OutOfMemory && r.Fault == ""
}

// Final reports whether it can be judged without knowing what became of its slot.
func (r Result) Final() bool { return r.Ended && (!r.Unconfirmed || r.Terminated) }

// Phase is how far the job, step or process that runs some tasks has come.
type Phase int

// A backend that could not ask reports nothing: that is never Gone.
const (
	Waiting Phase = iota
	Active        // also any state that we do not know
	Ending        // being killed or cleaned up; how it ended may still be hidden
	Over
	Gone // Slurm answered, and has no record of it
)

// JobStatus is what a backend knows of the job, step or process that runs some tasks.
type JobStatus struct {
	Phase Phase
	// Cause is what Slurm blames, if anything.
	Cause Cause
	Fault Fault
	// Code and Signal say how the runner ended.
	Code, Signal int
	Restarts     int
	// Detail is Slurm's own words: why it waits, or what went wrong.
	Detail string
	// LacksRoom says that it waits for resources, or for a quota, that other jobs are using.
	LacksRoom bool
	// NodeLost says that its node is out of reach, so that it may be running on.
	NodeLost bool

	Job, Node string
	Granted   Grant
	Peak      Size
	// RunTime is how long it has run, and Start when Slurm expects it to, if it waits.
	RunTime time.Duration
	Start   time.Time
}

// Blames reports whether Slurm says that something went wrong.
func (s JobStatus) Blames() bool {
	return s.Phase >= Ending && (s.Cause != NoCause || s.Code != 0 || s.Signal != 0)
}
