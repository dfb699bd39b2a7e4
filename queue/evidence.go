package queue

import "time"

// RunID names one run of one task, and with it the files that the run writes.
type RunID struct {
	Task Task
	// Launch numbers the call's hand-overs to a backend, so that no two runs share a file.
	Launch int
	// Restart counts how often the scheduler has requeued the job.
	Restart int
}

// Mark says that a run has begun, and perhaps ended.
type Mark struct {
	RunID
	Ended bool
}

// Result is what a run wrote about itself.
type Result struct {
	// Began says that it wrote anything; Ended that it wrote its end marker.
	Began, Ended bool
	Code         int
	// Terminated says that the script was told to stop, whatever the command made of that.
	Terminated  bool
	TimedOut    bool
	OutOfMemory bool
	// Fault says what kept the script from running the command, or from logging it.
	Fault string

	Job, Node         string
	PID               int
	Started, Finished time.Time
	CPU               *time.Duration
	Peak              Size
}

// Clean reports whether the run, by its own account, succeeded.
func (r Result) Clean() bool {
	return r.Ended && r.Code == 0 && !r.Terminated && !r.TimedOut && !r.OutOfMemory && r.Fault == ""
}

// Store is where runs leave their results. It may lag behind the nodes, as NFS does.
type Store interface {
	// Scan lists the runs that have files.
	Scan() ([]Mark, error)
	// Read returns what a run has written; a torn result has not Ended.
	Read(RunID) Result
	// Refresh tries to get the next Scan past any cache.
	Refresh()
	// Bar makes sure that a run never begins, and reports false if it already
	// has. Unlike Scan it is atomic and never lags.
	Bar(RunID) bool
	// Remove deletes the files of a run that has been judged.
	Remove(RunID)
}

// Phase is how far the process that runs a Unit has come.
type Phase int

// A backend that could not ask reports nothing: that is never Gone.
const (
	Waiting Phase = iota
	Active        // also any state that we do not know
	Ending        // being killed or cleaned up; how it ended may still be hidden
	Over
	Gone // the scheduler answered, and has no record of it
)

// Sighting is what a backend knows of the process that runs a Unit.
type Sighting struct {
	Phase Phase
	// Cause is what the scheduler blames, if anything.
	Cause Cause
	// Code and Signal say how the script ended.
	Code, Signal int
	Restarts     int
	// Detail is the scheduler's own words: why it waits, or what went wrong.
	Detail string

	Job, Node string
	Granted   Grant
	Peak      Size
}

// contradicts reports whether the scheduler says that something went wrong.
func (s Sighting) contradicts() bool {
	return s.Phase >= Ending && (s.Cause != NoCause || s.Code != 0 || s.Signal != 0)
}
