package call

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/hold"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/tasklog"
)

// Status is where a call that has not ended stands.
type Status struct {
	// Journal is its place in the list that was given.
	Journal int
	// Log is the pattern of its logs, with Var for the task.
	Log, Var string
	Backend  journal.Backend
	Began    time.Time

	Client folder.Presence
	Host   string
	PID    int
	// Attach is what takes it over, if the user may.
	Attach string

	Counts      map[queue.State]int
	Jobs, Nodes []string
	// Reason and Start are Slurm's, for a task that waits.
	Reason string
	Start  time.Time
	// Used and Left are of the running job that has least time left. Left is nil with no limit.
	Used time.Duration
	Left *time.Duration
	// LastLine is that of the first task that runs.
	LastLine string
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
func StatusOf(ctx context.Context, cluster *slurm.Client, paths []string, dir string) (calls []Status, holders []Held, err error) {
	controller, recipes := &asOf{Client: cluster}, []string{dir}
	var views []*restored
	for i, path := range paths {
		s, _ := openUnended(path) // list warns of a journal that cannot be read
		if s == nil {
			continue
		}
		view, err := s.view(cluster, controller)
		if err != nil || view.Done() && !exists(s.work.Dir) {
			continue // it has just ended
		}
		status := Status{Journal: i}
		if s.ours {
			status.Attach = AttachCommand(s.queueDir())
		}
		views, calls, recipes = append(views, view), append(calls, status), append(recipes, s.call.Dir)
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
	var first sync.Once
	_ = eachAtOnce(len(views), func(i int) error {
		client, presence := views[i].from.client(ctx, folder.UntilItBeats)
		calls[i].Client, calls[i].Host, calls[i].PID = presence, client.Host, client.PID
		if failed := views[i].look(ctx, presence == folder.Present); failed != nil {
			first.Do(func() { err = failed })
		}
		views[i].describe(&calls[i])
		return nil
	})
	holders, failed := describeHolders(ctx, controller, held)
	return calls, holders, cmp.Or(err, failed)
}

func (r *restored) describe(s *Status) {
	s.Log, s.Var, s.Backend, s.Began = nearPath(r.Job.Path(r.Job.Log)), r.Job.Var, r.call.Backend, r.call.Began.Time()
	s.Counts = map[queue.State]int{}
	states := r.journal.States()
	for state, tasks := range states {
		s.Counts[state] = tasks.Len()
	}
	add := func(list *[]string, name string) {
		if name != "" && !slices.Contains(*list, name) {
			*list = append(*list, name)
		}
	}
	for _, u := range r.live() {
		status := u.Status()
		id, result := u.Run()
		holder, _, _ := strings.Cut(result.Job, ".")
		add(&s.Jobs, cmp.Or(r.jobs[u.Launch.Number].ID, holder))
		running, runs := u.Running()
		if !runs && status.Phase == queue.Waiting {
			if u.Requeued() && states[queue.Running].Has(id.Task) { // between two runs: the journal hears of a requeue only with the next
				s.Counts[queue.Running]--
				s.Counts[queue.Pending]++
			}
			s.Reason, s.Start = cmp.Or(s.Reason, status.Detail), queue.Earliest(s.Start, status.Start)
			continue
		}
		add(&s.Nodes, cmp.Or(status.Node, result.Node))
		used, limit := status.RunTime, status.Granted.Time
		if status.Phase == queue.Waiting && !result.Started.IsZero() { // it is in a slot, or Slurm could not be asked
			used, limit = time.Since(result.Started), queue.WholeMinutes(u.Launch.Request.Time)
		}
		if left := max(limit-used, 0); limit > 0 && (s.Left == nil || left < *s.Left) {
			s.Used, s.Left = used, &left
		} else if s.Left == nil {
			s.Used = max(s.Used, used)
		}
		if runs && s.LastLine == "" && (r.from.ours || tasklog.IsLog(r.Job.LogFile(id.Task))) {
			s.LastLine = tasklog.LastLine(r.Job.LogFile(running.Task), queue.FileOf(r.Job.Stdout, running.Task), r.recorder.commands(running.Task), queue.Running)
		}
	}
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
