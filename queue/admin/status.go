package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/hold"
	"kaldiq/queue/report"
	"kaldiq/queue/slurm"
)

// Status is that of one of an experiment's calls.
type Status struct {
	Experiment string
	call.Status
}

// Held is an allocation that is kept for the user's calls.
type Held struct {
	hold.Job
	State string
	CPUs  int
	Node  string
	Left  *time.Duration
}

// asOf lets any answer serve that Slurm began to give after a time, so that all calls share one.
type asOf struct {
	*slurm.Client
	mu    sync.Mutex
	after time.Time
}

// Poll implements array.Controller.
func (a *asOf) Poll(ctx context.Context, poll slurm.Poll) slurm.Answer {
	a.mu.Lock()
	defer a.mu.Unlock()
	poll.After, poll.Many, poll.Urgent = a.after, true, true
	return a.Client.Poll(ctx, poll)
}

// StatusOf looks at the calls among these journals that have not ended, and at the holders of
// their recipes and of the one in dir. It changes nothing. With an error, some are as their journals say.
func StatusOf(ctx context.Context, cluster *slurm.Client, journals []report.Journal, dir string) (calls []Status, holders []Held, err error) {
	controller, recipes := &asOf{Client: cluster}, []string{dir}
	var asks []func(context.Context) (call.Status, error)
	for _, j := range journals {
		s, _ := call.OpenUnended(j.Path) // list warns of a journal that cannot be read
		if s == nil {
			continue
		}
		if ask := s.Look(cluster, controller); ask != nil {
			asks, calls, recipes = append(asks, ask), append(calls, Status{Experiment: j.Experiment}), append(recipes, s.Call.Dir)
		}
	}
	var held []hold.Job
	for _, recipe := range slices.Compact(slices.Sorted(slices.Values(recipes))) {
		for _, job := range hold.Jobs(recipe) {
			if !slices.Contains(held, job) {
				held = append(held, job)
			}
		}
	}
	controller.after = time.Now()
	failures := eachAtOnce(len(asks), func(i int) (err error) {
		calls[i].Status, err = asks[i](ctx)
		return err
	})
	holders, failed := describeHolders(ctx, controller, held)
	return calls, holders, cmp.Or(cmp.Or(failures...), failed)
}

func describeHolders(ctx context.Context, controller *asOf, jobs []hold.Job) (holders []Held, err error) {
	if len(jobs) == 0 {
		return nil, nil
	}
	poll := slurm.Poll{Who: slurm.Identity{Name: hold.JobName}}
	for _, job := range jobs {
		poll.Jobs = append(poll.Jobs, slurm.Watched{JobID: slurm.JobID{ID: job.ID}, Indices: []int{slurm.NoIndex}})
	}
	answer := controller.Poll(ctx, poll)
	for !answer.RetryAt.IsZero() && queue.Sleep(ctx, time.Until(answer.RetryAt)) {
		answer = controller.Poll(ctx, poll)
	}
	for i, elements := range answer.Jobs {
		record := elements.ByIndex[slurm.NoIndex]
		if err = cmp.Or(err, elements.Err); record == nil || record.Status().Phase >= queue.Ending {
			continue
		}
		held := Held{Job: jobs[i], State: strings.ToLower(record.State), CPUs: record.Granted.CPUs, Node: record.Status().Node}
		if limit := record.Granted.Time; limit > 0 && limit < 365*24*time.Hour { // backfill gives a year to a job with no limit
			held.Left = new(record.Granted.Time - record.RunTime)
		}
		holders = append(holders, held)
	}
	return holders, err
}
