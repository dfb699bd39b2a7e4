package call

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
	"kaldiq/queue/slurm"
)

// TargetKind is what sort of thing was cancelled.
type TargetKind string

// A Call is a client that was still waiting; its id is its process's.
const (
	JobTarget     TargetKind = "job"
	HolderTarget  TargetKind = "holder"
	StepTarget    TargetKind = "step"
	ProcessTarget TargetKind = "process"
	CallTarget    TargetKind = "call"
	TaskTarget    TargetKind = "task" // its id is a set of them
)

// Target is something that can be cancelled.
type Target struct {
	Kind TargetKind `json:"kind"`
	ID   string     `json:"id"`

	cluster string
}

func (t Target) String() string {
	switch t.Kind {
	case HolderTarget:
		return "held allocation " + t.ID
	case CallTarget:
		return "the call of process " + t.ID
	default:
		return string(t.Kind) + " " + t.ID
	}
}

// Cancel asks a live client to stop, and cancels its jobs in case it is
// suspended. Of a dead client, it also finishes the logs and the journal.
func (s *Stored) Cancel(ctx context.Context, cluster *slurm.Client) ([]Target, error) {
	r, err := s.borrow(ctx, cluster)
	switch client, driven := errors.AsType[drivenBy](err); {
	case driven:
		return s.stop(ctx, cluster, Target{Kind: CallTarget, ID: strconv.Itoa(client.PID)})
	case r == nil:
		return nil, err
	case r.outlivesClient(): // for which having none is no mishap
		return r.reap(ctx, folder.ErrCancelled.Error())
	}
	return r.reap(ctx, engine.ClientDied)
}

func (s *Stored) stop(ctx context.Context, cluster *slurm.Client, call Target) ([]Target, error) {
	view, err := s.view(cluster, newWary(cluster))
	if err == nil {
		err = view.look(ctx, true)
	}
	if failed := s.work.Stop(); failed != nil {
		return nil, failed
	} else if err != nil {
		return []Target{call}, err
	}
	// Steps and processes are the client's, and it ends them more gently than we could. So do jobs with --grace.
	jobs := slices.DeleteFunc(view.targets(), func(t Target) bool { return t.Kind != JobTarget })
	if view.Job.Grace == 0 {
		for _, job := range jobs {
			err = errors.Join(err, cluster.Cancel(ctx, job.cluster, job.ID))
		}
	}
	if err != nil {
		return []Target{call}, err
	}
	return append(jobs, call), nil
}

// targets names what is live.
func (r *restored) targets() (targets []Target) {
	for _, u := range r.live() {
		_, result := u.Run()
		job := r.jobOf(u.Launch)
		target := Target{JobTarget, job.ID, job.Cluster}
		switch {
		case !u.Launch.InSlot() && job.ID == "":
			target.ID, _, _ = strings.Cut(u.Status().Job, "_")
		case !u.Launch.InSlot():
		case result.Job != "":
			target = Target{Kind: StepTarget, ID: result.Job}
		default:
			target = Target{Kind: ProcessTarget, ID: strconv.Itoa(result.PID)}
		}
		if target.ID != "" && (len(targets) == 0 || targets[len(targets)-1] != target) {
			targets = append(targets, target)
		}
	}
	return targets
}
