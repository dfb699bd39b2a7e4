package folder

import (
	"errors"
	"slices"

	"kaldiq/queue"
)

// An order to cancel some tasks is a file that a Scan comes across, so that it costs the owner nothing to look for one.
const cancelPrefix = "cancel."

// CancelTasks orders the call's owner, now or later, to end these tasks for good.
func (w *Work) CancelTasks(tasks queue.TaskSet) error {
	if queue.Exists(w.Dir + "/runner.sh") { // those jobs would ignore the order
		return errors.New("an older kaldiq submitted it, and its jobs cannot end one task; scancel the job that kaldiq tasks shows")
	}
	return queue.Publish(w.Dir+"/"+cancelPrefix+queue.RandomID(8), OwnersAlone, tasks.String())
}

// NewCancels returns the tasks of each order that a Scan has found, once.
func (w *Work) NewCancels() []queue.TaskSet {
	orders := w.cancels
	w.cancels = nil
	return orders
}

func (w *Work) readCancel(name string) {
	if slices.Contains(w.cancelsRead, name) {
		return
	}
	var tasks queue.TaskSet
	if content, err := ReadSmall(w.Dir + "/" + name); err == nil && tasks.UnmarshalText(content) == nil {
		w.cancels, w.cancelsRead = append(w.cancels, tasks), append(w.cancelsRead, name)
	}
}
