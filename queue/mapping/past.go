package mapping

import (
	"context"
	"errors"
	"os"
	"slices"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/pick"
)

// past says which results of earlier runs stand.
type past struct {
	folder  *workFolder
	history *pick.Past
	pick    queue.Pick
}

func (r *run) readPast(job *queue.Job, which queue.Pick) past {
	history := pick.Of(job)
	history.WithTimes = r.JSON
	return past{r.folder, history, which}
}

// endingOf is how a task ended that is not to run again.
func (p past) endingOf(task queue.Task) (e ending, stands bool) {
	o, complete := p.history.Last(task)
	if !complete || p.pick.Reruns(o.Status()) {
		return e, false
	}
	if _, err := os.Stat(p.folder.output(task)); o.OK && err != nil {
		return e, false
	}
	return endingOf(o), true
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
