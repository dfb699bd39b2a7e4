package call

import (
	"cmp"
	"context"
	"errors"
	"os"

	"kaldiq/queue/backend/array"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/tasklog"
)

// restored is a client whose call comes from a journal.
type restored struct {
	*client
	from *Stored
	// dead is the client that we took it from.
	dead folder.Client
}

// errEnded says that a call had ended by the time that we owned it.
var errEnded = errors.New("the call has ended")

// drivenBy is the error for a call whose client may live.
type drivenBy folder.Client

func (drivenBy) Error() string { return "the call has a client" }

// takeOver makes us the owner of a call whose client has gone. earlier, if set, is told of the verdicts that it has.
func (s *Stored) takeOver(ctx context.Context, passing bool, cluster *slurm.Client, earlier func(*journal.Attempt)) (*restored, error) {
	dead, lives := s.driver(ctx)
	if lives {
		return nil, drivenBy(dead)
	}
	owner, err := s.work.TakeOver(dead, passing)
	if errors.Is(err, folder.ErrOwned) { // another was quicker
		return s.takeOver(ctx, passing, cluster, earlier)
	} else if err != nil {
		return nil, err
	}
	folder.Freshen(s.work.Journal())
	reader, err := journal.Open(s.work.Journal())
	if errors.Is(err, os.ErrNotExist) {
		return nil, errors.Join(errEnded, owner.Release(), s.work.Delete())
	} else if err != nil {
		return nil, errors.Join(err, owner.Release())
	}
	defer reader.Close()
	if end, _ := reader.End(); end != nil {
		return nil, errors.Join(errEnded, owner.Release(), s.work.Delete())
	}
	r := s.newRestored(cluster, newWary(cluster), s.work)
	if err := r.journal.Resume(reader); err != nil {
		return nil, errors.Join(err, owner.Release())
	}
	r.dead = dead
	r.own(owner)
	if err := cmp.Or(r.restore(reader, journal.Verdicts(earlier)), r.noteReplaced(reader)); err != nil {
		return nil, errors.Join(err, r.leave())
	}
	r.refresh()
	for u := range r.Units() {
		if id, result := u.Run(); s.isWhole() && !r.Job.LogIsDevice() {
			tasklog.Restore(r.Job.LogFile(id.Task), result.Job)
		}
	}
	r.paused = s.WhyNotRun()
	if r.paused != nil {
		r.Pause()
		if !s.isWhole() { // and so no chmod will mend it
			r.Orphan()
		}
	}
	return r, nil
}

// workFiles is the work folder, for the loop and its backends.
type workFiles interface {
	resultFiles
	array.Files
}

// newRestored returns a client that has no slots, and has yet to replay the journal.
func (s *Stored) newRestored(cluster *slurm.Client, controller array.Controller, files workFiles) *restored {
	r := &restored{client: newClient(s.Call, s.Job(), s.Setup.Settings.Load(), s.work, cluster), from: s}
	r.files, r.recorder.restored = files, true
	r.allocation = cmp.Or(os.Getenv("SLURM_JOB_ID"), s.Setup.Allocation)
	r.useArrays(controller, files)
	r.backend = r.slots(noSlots{})
	return r
}

// restore replays the journal.
func (r *restored) restore(reader *journal.Reader, visit func(journal.Record)) error {
	_, _ = r.files.Scan() // for its orders: a task that was cancelled by itself does not set off --fail-fast
	r.noteCancels()
	err := r.journal.Replay(reader, func(record journal.Record) {
		visit(record)
		if r.arrays != nil {
			r.arrays.Restore(r.Engine, record)
		}
	})
	for number, variant := range r.journal.Variants {
		r.plans[number] = variant.Plan.Load()
	}
	r.plans[0] = r.from.Setup.Plan.Load()
	r.EndInput() // its input went with its client
	return err
}

// jobOf returns the one that Slurm made of a launch, if that is known.
func (r *restored) jobOf(l *engine.Launch) slurm.JobID {
	if queued := r.journal.Queued[l.Number]; queued != nil {
		return slurm.JobID{ID: queued.Job, Cluster: queued.Cluster}
	}
	return slurm.JobID{}
}

// noSlots is the pool of a call that starts nothing more.
type noSlots struct{}

func (noSlots) Supply(slot.Need) slot.Supply { return slot.Supply{} }
func (noSlots) Close()                       {}

// waryController makes sure, once, that each live job of a restored call is that call's.
// Its journal may be months old, and Slurm's ids wrap.
type waryController struct {
	*slurm.Client
	ours map[slurm.JobID]bool
}

func newWary(cluster *slurm.Client) array.Controller {
	return waryController{cluster, map[slurm.JobID]bool{}}
}

// Poll implements array.Controller, whose user asks one question at a time.
func (w waryController) Poll(ctx context.Context, poll slurm.Poll) slurm.Answer {
	answer := w.Client.Poll(ctx, poll)
	for i, elements := range answer.Jobs {
		id := poll.Jobs[i].JobID
		if _, checked := w.ours[id]; !checked && len(elements.ByIndex) > 0 {
			records, err := w.Show(ctx, id, poll.Who)
			if err != nil {
				answer.Jobs[i] = slurm.Elements{Err: err}
				continue
			}
			w.ours[id] = len(records) > 0
		}
		if ours, checked := w.ours[id]; checked && !ours {
			answer.Jobs[i] = slurm.Elements{Complete: true}
		}
	}
	return answer
}
