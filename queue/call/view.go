package call

import (
	"cmp"
	"context"

	"kaldiq/queue"
	"kaldiq/queue/backend/array"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
)

// This file restores a call only to look at it: nothing is written, and nobody need own it.

func (s *Stored) view(cluster *slurm.Client, controller array.Controller) (*restored, error) {
	reader, err := journal.Open(s.work.Journal())
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return s.viewOf(reader, cluster, controller, func(journal.Record) {})
}

func (s *Stored) viewOf(reader *journal.Reader, cluster *slurm.Client, controller array.Controller, visit func(journal.Record)) (*restored, error) {
	r := s.newRestored(cluster, controller, untouched{s.work})
	r.journal.Visit = visit
	return r, r.restore(reader, visit)
}

// Preview visits a journal's records, and then those that its next client will write of the results that are
// on disk. It returns the history of them all. It writes nothing, and does not ask Slurm.
func Preview(reader *journal.Reader, visit func(journal.Record)) (*journal.History, error) {
	s, _ := OpenUnended(reader.Path())
	if s == nil || s.Presence(context.Background()) == folder.Present { // which may yet hear otherwise from Slurm
		return reader.Replay(visit)
	}
	r, err := s.viewOf(reader, nil, nil, visit)
	defer r.End()
	r.scan()
	r.CatchUp()
	for u := range r.Units() {
		if _, result := u.Run(); u.Launch.InSlot() && result.Final() {
			r.Report(u, queue.JobStatus{Phase: queue.Over, Cause: queue.ClientDied})
		}
	}
	if r.arrays != nil {
		r.arrays.ReportFromFiles(r.Call)
	}
	r.judge(engine.Prompt)
	return r.journal.History, err
}

// look brings a view up to date. A live client removes results as it judges them, so then only it can judge.
func (r *restored) look(ctx context.Context, clientLives bool) (err error) {
	defer r.drain()
	defer r.End()
	switch {
	case !r.from.Ours || clientLives && r.arrays == nil: // Slurm lists only our own jobs
		r.scan()
	case clientLives:
		r.backend = r.arrays
		err = r.inquire(ctx)
	default:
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
func (untouched) Remove(queue.RunID)           {}
func (untouched) AskToStop(queue.RunID)        {}
func (untouched) Refresh()                     {}
func (untouched) Retire(int, int)              {}
func (u untouched) Fence(launch int) bool {
	claimant, _ := u.Work.Claim(launch, "")
	return claimant == ""
}

func (u untouched) Claim(launch int, job string) (claimant, cluster string) {
	claimant, cluster = u.Work.Claim(launch, "")
	return cmp.Or(claimant, job), cluster
}
