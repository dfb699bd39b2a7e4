package call

import (
	"context"
	"io"

	"kaldiq/queue"
	"kaldiq/queue/backend/array"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
)

// This file restores a call only to look at it: nothing is written, and nobody need own it.

func (s *stored) view(cluster *slurm.Client, controller array.Controller) (*restored, error) {
	reader, err := journal.Open(s.work.Journal())
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	r := s.newRestored(cluster)
	r.files, r.audience, r.journal = untouched{s.work}, nobody{}, journal.NewWriter(nobody{}, s.call.Tasks)
	r.useArrays(controller, untouched{s.work})
	return r, r.restore(reader, func(record journal.Record) {
		r.journal.Append(record)
		_ = r.journal.Flush() // to nobody
	}, nil)
}

// look brings a view up to date. A live client removes results as it judges them, so then only it can judge.
func (r *restored) look(ctx context.Context, clientLives bool) (err error) {
	defer r.drain()
	defer r.endLife()
	switch {
	case !r.from.ours || clientLives && r.arrays == nil: // Slurm lists only our own jobs
		r.scan()
	case clientLives:
		r.backend = r.arrays
		err = r.inquire(ctx)
	default:
		r.backend = r.slots(noSlots{}, untouched{r.work})
		if err = r.inquire(ctx); err == nil {
			r.judge(engine.Prompt)
		}
	}
	return err
}

// untouched is a work folder that answers as if it had done what it is asked.
type untouched struct{ *folder.Work }

func (u untouched) Revoke(id queue.RunID) bool { return !u.Read(id, false).Began }
func (untouched) CutPool(_, from int) int      { return from }
func (untouched) Remove(queue.RunID, bool)     {}
func (untouched) Refresh()                     {}
func (untouched) Retire(int, int)              {}
func (u untouched) Fence(launch int) bool {
	claimant, _ := u.Work.Claim(launch, "")
	return claimant == ""
}

func (u untouched) Claim(launch int, job string) (claimant, cluster string) {
	if claimant, cluster = u.Work.Claim(launch, ""); claimant == "" {
		claimant = job
	}
	return claimant, cluster
}

// nobody is the audience and the journal of a view.
type nobody struct{}

var _ io.WriteCloser = nobody{}

func (nobody) Ended(queue.Outcome, *journal.Attempt) {}
func (nobody) Say(string)                            {}
func (nobody) Idle(*engine.Engine)                   {}
func (nobody) Write(p []byte) (int, error)           { return len(p), nil }
func (nobody) Close() error                          { return nil }
