package mapping

import (
	"context"
	"errors"
	"slices"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/pick"
)

// standing is how a task ended in an earlier run, if that is not to run again.
func (f *workFolder) standing(past *pick.Past, which queue.Pick, task queue.Task) (o queue.Outcome, stands bool) {
	o, complete := past.Last(task)
	if !complete || which.Reruns(o.Status()) {
		return o, false
	}
	return o, !o.OK || queue.Exists(f.output(task))
}

// detachedCalls lists the journals of the folder's calls that have neither ended nor a client.
func detachedCalls(ctx context.Context, job *queue.Job) []string {
	return slices.DeleteFunc(pick.Journals(job), func(path string) bool {
		s, _ := call.OpenUnended(path)
		return s == nil || s.MayLive(ctx)
	})
}

// takeOver waits for detached calls, whose results then stand like any earlier run's.
func (r *run) takeOver(ctx context.Context, journals []string) (err error) {
	for _, attached := range call.AttachAll(ctx, r.Tasks.Slurm, journals, r.Display) {
		err = errors.Join(err, attached.Err)
	}
	return err
}
