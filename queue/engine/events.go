package engine

import (
	"time"

	"kaldiq/queue"
)

// Event is something that has happened to a call.
type Event interface{ isEvent() }

// Fact is an event that must survive the client. The engine hands each one
// back in its Output, for the journal; applying them again restores the call.
type Fact interface {
	Event
	isFact()
}

type event struct{}

func (event) isEvent() {}

type fact struct{ event }

func (fact) isFact() {}

// Added gives a growing call more tasks.
type Added struct {
	fact
	Tasks   queue.TaskSet
	Request queue.Resources
}

// Launched hands staged tasks, which all ask for the same, to a backend.
type Launched struct {
	fact
	Number int
	Tasks  queue.TaskSet
	Layout
}

// Layout is how a launch's tasks are shared out.
type Layout struct {
	// Jobs is how many batch jobs run them, or 0 if a slot runs the one task.
	Jobs int
	// Pack is how many each job is given, or 0 if they are a pool from which jobs take the next.
	Pack int
}

// InSlot reports whether a slot runs the one task.
func (l Layout) InSlot() bool { return l.Jobs == 0 }

// IsPool reports whether jobs take the tasks as they become free.
func (l Layout) IsPool() bool { return l.Jobs > 0 && l.Pack == 0 }

// Recalled stages tasks of a launch again. Whoever applies it has made sure that they cannot start there.
type Recalled struct {
	fact
	Tasks queue.TaskSet
}

// Judged ends an attempt. Only the engine makes one, and a journal repeats it.
type Judged struct {
	fact
	queue.Outcome
}

// Seen is what a run's files say. They may be seen late, and more than once.
type Seen struct {
	event
	Run    queue.RunID
	Result queue.Result
}

// Reported is a backend's word on a unit. Status is nil if it asked, and got no answer.
type Reported struct {
	event
	Unit   *Unit
	Status *queue.JobStatus
	Asked  time.Time
}

// Sealed answers a Seal, once every run that it found to have begun has been Seen.
type Sealed struct {
	event
	Unit *Unit
}

// PoolCut answers a CutPool: no job will take the task at this position, or any after it.
type PoolCut struct {
	event
	Launch   *Launch
	Position int
}

// Measured answers one of Measures. What accounting does not know is zero.
type Measured struct {
	event
	Unit *Unit
	Peak queue.Size
	CPU  time.Duration
}

// Refused ends a launch of retries that cannot be run. Each keeps the cause of its last attempt.
type Refused struct {
	event
	Launch *Launch
	Reason string
}

// Shrunk stages a launch of retries again, with the time limit that they had before: the site allows no more.
type Shrunk struct {
	event
	Launch *Launch
}

// Hopeless ends the staged tasks that go first, which ask for what Slurm says that it can never start.
type Hopeless struct {
	event
	Reason string
}

// Stopped ends the call early. Tasks that are running still get their verdicts.
type Stopped struct {
	event
	Why string
}

// Dropped says that these tasks are not to run again. Those that have not run get the verdict.
type Dropped struct {
	event
	Tasks   queue.TaskSet
	Verdict queue.Verdict
	// Ends says that their runs are being ended too, and so get it if they are cut short.
	Ends bool
}

// Revoked says that a Dropped task's next run can never begin.
type Revoked struct {
	event
	Run queue.RunID
}

// Paused says that this client will start nothing, though a later one may.
type Paused struct{ event }

// Orphaned says that nobody will start anything more for the call.
type Orphaned struct{ event }

// InputEnded says that no more tasks will be Added.
type InputEnded struct{ event }

// CatchUp has the engine judge only the runs that their jobs have left behind, for which it need not have Seen the rest.
type CatchUp struct{ event }

// Tick has the engine judge all that it can.
type Tick struct {
	event
	Patience Patience
}

// Patience is what a verdict waits for.
type Patience int

// In falling order.
const (
	Patient Patience = iota
	Prompt           // only for its job to end, and not for a result that may be late
	Forced           // for nothing
)

// Output is what the engine wants done.
type Output struct {
	// Facts are to be written to the journal before anything that rests on them is done.
	Facts []Fact
	// Began has the runs that were seen for the first time, while they ran.
	Began []queue.RunID
	Seals []Seal
	Cuts  []CutPool
	// Measures has the units whose run started steps, which only Slurm's accounting can weigh.
	Measures []*Unit
}

// Seal asks that each of these runs be revoked or, if it has begun, read. A listing may lag, and that cannot.
type Seal struct {
	Unit *Unit
	Runs []queue.RunID
}

// CutPool asks that a pool be ended at this position or, if a job has taken that, at the first free one after it.
type CutPool struct {
	Launch *Launch
	From   int
}
