package journal

import "kaldiq/queue"

// States lists the seven task states in the order that reports show them.
var States = queue.States

// Create starts the journal of a call that has no client.
func Create(path string, call Call, first ...Record) (*Writer, error) {
	w := NewWriter(call.Job(""), call.Began.Time())
	return w, w.Create(path, call, first...)
}
