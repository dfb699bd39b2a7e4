package call

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"kaldiq/queue"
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
	from *stored
	// jobs has Slurm's job for each launch that it accepted.
	jobs map[int]slurm.JobID
	// detached says that a client has left its jobs running on purpose.
	detached bool
}

// errEnded says that a call had ended by the time that we owned it.
var errEnded = errors.New("the call has ended")

// takeOver makes us the owner after a client that has died. It returns folder.ErrOwned if another was quicker.
func (s *stored) takeOver(dead folder.Client, passing bool, cluster *slurm.Client, earlier func(queue.Outcome)) (*restored, error) {
	owner, err := s.work.TakeOver(dead, passing)
	if err != nil {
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
	writer, err := journal.Resume(reader)
	if err != nil {
		return nil, errors.Join(err, owner.Release())
	}
	r := s.newRestored(cluster)
	r.own(owner, writer)
	r.useArrays(newWary(cluster), s.work)
	if err := cmp.Or(r.restore(reader, func(journal.Record) {}, earlier), r.noteReplaced(reader)); err != nil {
		return nil, errors.Join(err, r.leave())
	}
	r.refresh()
	for u := range r.Units() {
		if id, result := u.Run(); s.isWhole() && !r.Job.LogIsDevice() {
			tasklog.Restore(r.Job.LogFile(id.Task), result.Job)
		}
	}
	if s.whyNotRun() != nil {
		r.Tell(engine.Orphaned{})
		r.backend = r.slots(noSlots{}, s.work)
	}
	return r, nil
}

func (s *stored) newRestored(cluster *slurm.Client) *restored {
	r := &restored{client: newClient(s.call, s.job(), s.settings(), s.work, cluster), from: s, jobs: map[int]slurm.JobID{}}
	r.recorder.restored = true
	if s.setup != nil {
		r.plans[0], r.allocation = s.setup.Plan, cmp.Or(os.Getenv("SLURM_JOB_ID"), s.setup.Allocation)
	}
	return r
}

// restore replays the journal. earlier is told of each task's last attempt.
func (r *restored) restore(reader *journal.Reader, visit func(journal.Record), earlier func(queue.Outcome)) error {
	apply := func(record journal.Record) {
		if o, isAttempt := r.replay(record); isAttempt && o.Final() && earlier != nil {
			earlier(o)
		}
		if r.arrays != nil {
			r.arrays.Restore(r.Engine, record)
		}
		if queued := record.Queued; queued != nil {
			r.jobs[queued.Launch] = slurm.JobID{ID: queued.Job, Cluster: queued.Cluster}
		}
		if record.Replaced != nil {
			r.recorder.replaced = record.Replaced.Tasks
		}
		r.detached = r.detached || record.Detached != nil
	}
	old := firstRelease{pack: max(reader.Call.Pack, 1), runs: map[queue.Task]queue.RunID{}}
	err := reader.Scan(func(record journal.Record) {
		visit(record)
		if r.from.setup == nil {
			old.complete(record, apply)
		}
		apply(record)
	})
	if r.from.setup == nil {
		runs, _ := r.files.Scan() // with no folder, none is running
		old.addSlots(runs, r.jobs, apply)
	}
	r.Tell(engine.InputEnded{}) // its input went with its client
	return err
}

// firstRelease supplies the records that the first release did not write.
type firstRelease struct {
	pack int
	// runs has the next run of each task that is in a batch job.
	runs map[queue.Task]queue.RunID
}

func (f firstRelease) complete(record journal.Record, apply func(journal.Record)) {
	if queued := record.Queued; queued != nil {
		for task := range queued.Tasks.All() {
			f.runs[task] = queue.RunID{Task: task, Launch: queued.Launch}
		}
		apply(journal.Record{Launch: &journal.Launch{
			Launch: queued.Launch, Tasks: queued.Tasks, Jobs: (queued.Tasks.Len() + f.pack - 1) / f.pack, Pack: f.pack, FirstIndex: queued.FirstIndex,
		}})
	}
	if a := record.Attempt; a != nil {
		run, inJob := f.runs[a.Task]
		delete(f.runs, a.Task)
		if a.Launch, a.Restart, a.InPlace = run.Launch, run.Restart, inJob && a.Again && a.Cause == queue.Requeued; a.InPlace {
			run.Restart++
			f.runs[a.Task] = run
		}
	}
}

// addSlots launches the tasks that only their files show to have begun, as processes or steps.
func (firstRelease) addSlots(runs []folder.Begun, jobs map[int]slurm.JobID, apply func(journal.Record)) {
	slices.SortFunc(runs, func(a, b folder.Begun) int { return cmp.Compare(b.Launch, a.Launch) })
	for _, id := range runs {
		if _, inJob := jobs[id.Launch]; !inJob {
			apply(journal.Record{Launch: &journal.Launch{Launch: id.Launch, Tasks: queue.Range(id.Task, id.Task)}})
		}
	}
}

// noSlots is the pool of a call that starts nothing more.
type noSlots struct{}

func (noSlots) Supply(slot.Need) slot.Supply { return slot.Supply{} }
func (noSlots) Close()                       {}

// waryController makes sure, once, that a live job which a journal names is that call's.
// The journal may be months old, and Slurm's ids wrap.
type waryController struct {
	*slurm.Client
	mu   sync.Mutex
	ours map[slurm.JobID]bool
}

func newWary(cluster *slurm.Client) array.Controller {
	return &waryController{Client: cluster, ours: map[slurm.JobID]bool{}}
}

// Submit implements array.Controller.
func (w *waryController) Submit(ctx context.Context, plan slurm.Plan, order slurm.Order, script string) (slurm.JobID, error) {
	id, err := w.Client.Submit(ctx, plan, order, script)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ours[id] = true
	return id, err
}

// Poll implements array.Controller.
func (w *waryController) Poll(ctx context.Context, poll slurm.Poll) slurm.Answer {
	answer := w.Client.Poll(ctx, poll)
	w.mu.Lock()
	defer w.mu.Unlock()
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
