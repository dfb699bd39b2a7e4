package hold

import (
	"context"
	"fmt"
	"os"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/slurm"
)

// This file is what a keeper does about holders.

// job is what it takes to do that for one.
type job struct {
	slurm    *slurm.Client
	queueDir string
	stop     context.CancelFunc
	// warned says that a call has been told that tasks share its id.
	warned bool
}

func (k *keeper) place(h *Holder) place { return placeOf(k.recipeDir, h.Name) }

// Submit implements Effects.
func (k *keeper) Submit(h *Holder, caller int) {
	p := k.peers[caller]
	j, where := &job{slurm: p.slurm, queueDir: p.QueueDir}, k.place(h)
	k.jobs[h] = j
	plan, script := p.plan.ForHolder(), where.script(h.Policy.Idle, !p.plan.ExportsAll())
	order := slurm.Order{Name: JobName, Token: slurm.NewToken(h.Name), Request: h.request()}
	if plan.Flags.Value("comment") != "" { // the token then has no other place
		order.Output = string(where) + "/holder"
	}
	k.do(func(ctx context.Context) func() {
		id, err := slurm.JobID{}, where.create()
		if err == nil {
			id, err = j.slurm.Submit(ctx, plan, order, script)
		}
		if err == nil {
			where.noteJob(Job{id.ID, order.Request.GPUs})
		} else if slurm.AsError(err).MayBeQueued() {
			where.remove()
			j.cancelByToken(ctx, order.Token)
		}
		return func() {
			if err != nil {
				k.Refused(h, slurm.AsError(err))
				return
			}
			k.jobs[h] = j
			k.Submitted(h, id.ID)
			if h.State != Ended {
				k.announce(k.peers[caller], h)
				k.watch(h, j)
			}
		}
	})
}

// watch waits for a holder to start. Its file says so at once, and only Slurm knows why it does not.
func (k *keeper) watch(h *Holder, j *job) {
	var ctx context.Context
	ctx, j.stop = context.WithCancel(context.Background())
	where, began, id := k.place(h), time.Now(), slurm.JobID{ID: h.Job}
	poll := slurm.Poll{Jobs: []slurm.Watched{{JobID: id, Indices: []int{slurm.NoIndex}}}, Who: slurm.Identity{Token: slurm.NewToken(h.Name), Name: JobName}}
	go func() {
		for due := began.Add(time.Second); queue.Sleep(ctx, min(10*time.Millisecond+time.Since(began)/200, 500*time.Millisecond)); {
			switch runs, _, err := where.ready(); {
			case err != nil:
				k.posted <- func() { k.Lost(h) }
				return
			case runs:
				k.posted <- func() { k.survey(h) }
				return
			case time.Now().Before(due):
				continue
			}
			poll.After, poll.Urgent = queue.Latest(began, time.Now().Add(-time.Second)), time.Since(began) < startPatience
			answer := j.slurm.Poll(ctx, poll)
			due = answer.RetryAt
			if !due.IsZero() {
				continue
			}
			due = time.Now().Add(min(max(time.Since(began)/10, time.Second), 10*time.Second))
			if elements := answer.Jobs[0]; ctx.Err() == nil && (elements.Complete || elements.ByIndex[slurm.NoIndex] != nil) {
				k.posted <- func() { k.Observed(h, elements.ByIndex[slurm.NoIndex]) }
			}
		}
	}()
}

// Survey implements Effects.
func (k *keeper) Survey(h *Holder, caller int) {
	k.jobs[h] = &job{slurm: k.peers[caller].slurm}
	k.survey(h)
}

// survey asks what a holder that runs has been given.
func (k *keeper) survey(h *Holder) {
	j, id := k.jobs[h], h.Job
	if j == nil {
		return
	}
	k.do(func(ctx context.Context) func() {
		allocation, err := j.slurm.Allocation(ctx, id)
		if err == nil && (len(allocation.Shares) == 0 || allocation.Status().Phase != queue.Active) {
			err = fmt.Errorf("job %s has no nodes; has it ended?", id)
		}
		return func() {
			if err != nil {
				k.Refused(h, slurm.AsError(err))
			} else {
				k.Started(h, allocation)
			}
		}
	})
}

// checkHolders notices those that have ended while they had no slot.
func (k *keeper) checkHolders() {
	for _, h := range k.Holders {
		if !h.Foreign && h.State == Running && !queue.Exists(string(k.place(h))+"/ready") {
			k.Lost(h)
		}
	}
}

// dismissPatience is how long a holder has to end by itself, once its tasks have had their grace.
const dismissPatience = 5 * time.Second

// requeued reports whether a holder that has gone is back in the queue. One that a requeue kills tidies up like any other.
func (j *job) requeued(ctx context.Context, id string) bool {
	allocation, _ := j.slurm.Allocation(ctx, id) // without its folder, it would end as soon as it started
	return allocation.Restarts > 0
}

// cancelByToken is for a holder whose id we lack, or cannot trust. One that it misses has no folder, and so ends by itself.
func (j *job) cancelByToken(ctx context.Context, token slurm.Token) {
	found, _ := j.slurm.Find(ctx, nil, token)
	for _, job := range found {
		_ = j.slurm.Cancel(ctx, "", job.ID)
	}
}

// End implements Effects.
func (k *keeper) End(h *Holder, cancel bool) {
	j := k.jobs[h]
	delete(k.jobs, h)
	if j == nil || h.Foreign {
		return
	}
	if j.stop != nil {
		j.stop()
	}
	where, name, id, ran := k.place(h), h.Name, h.Job, !h.Started.IsZero()
	// After a long time, its id may have gone to another job.
	recent := time.Since(queue.Latest(h.LastUsed, h.Submitted)) < time.Minute
	var grace time.Duration
	for s, st := range k.steps {
		if s.Holder == h {
			grace = max(grace, st.grace)
		}
	}
	k.do(func(ctx context.Context) func() {
		if ran {
			_ = os.WriteFile(EndFile(j.queueDir, name), fmt.Appendln(nil, time.Now().Unix()), 0o666) // or else its end is estimated
		}
		switch {
		case id == "", !cancel && where.dismiss(grace+dismissPatience) && !j.requeued(ctx, id):
		case recent:
			_ = j.slurm.Cancel(ctx, "", id) // without its folder, it ends by itself
		default:
			j.cancelByToken(ctx, slurm.NewToken(name))
		}
		where.remove()
		return func() {}
	})
}
