package call

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/array"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
	"kaldiq/queue/tasklog"
	"kaldiq/queue/text"
)

// Status is where a call that has not ended stands.
type Status struct {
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

// Look reads a call as it stands. It returns how to ask about that, so that many calls can share one answer, or nil if the call has just ended.
func (s *Stored) Look(cluster *slurm.Client, controller array.Controller) func(context.Context) (Status, error) {
	view, err := s.view(cluster, controller)
	if err != nil || view.Done() && !queue.Exists(s.work.Dir) {
		return nil
	}
	return func(ctx context.Context) (Status, error) {
		client, presence := s.client(ctx, folder.UntilItBeats)
		status := Status{Client: presence, Host: client.Host, PID: client.PID}
		if s.Ours {
			status.Attach = AttachCommand(s.queueDir())
		}
		err := view.look(ctx, presence == folder.Present)
		view.describe(&status)
		return status, err
	}
}

func (r *restored) describe(s *Status) {
	s.Log, s.Var, s.Backend, s.Began = text.NearPath(r.Job.Path(r.Job.Log)), r.Job.Var, r.call.Backend, r.call.Began.Time()
	s.Counts = map[queue.State]int{}
	states := r.States()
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
		add(&s.Jobs, cmp.Or(r.jobOf(u.Launch).ID, holder))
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
		if runs && s.LastLine == "" && (r.from.Ours || tasklog.IsLog(r.Job.LogFile(id.Task))) {
			s.LastLine = tasklog.LastLine(r.Job.LogFile(running.Task), queue.FileOf(r.Job.Stdout, running.Task), r.Job.CommandOf(running.Task), queue.Running)
		}
	}
}
