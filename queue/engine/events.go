package engine

import "kaldiq/queue"

// Event is one of the calls that the slot backend makes through Tell.
type Event interface{ apply(*Engine) }

// Tell applies one.
func (e *Engine) Tell(event Event) { event.apply(e) }

// Recalled stands for Recall.
type Recalled struct{ Tasks queue.TaskSet }

// Seen stands for See.
type Seen struct {
	Run    queue.RunID
	Result queue.Result
}

// Refused stands for Refuse.
type Refused struct {
	Launch *Launch
	Reason string
}

func (l Launched) apply(e *Engine) { e.HandOver(l) }
func (r Recalled) apply(e *Engine) { e.Recall(r.Tasks) }
func (s Seen) apply(e *Engine)     { e.See(s.Run, s.Result) }
func (r Refused) apply(e *Engine)  { e.Refuse(r.Launch, r.Reason) }
