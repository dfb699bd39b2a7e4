package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/configure"
	"kaldiq/queue/journal"
	"kaldiq/queue/kaldi"
)

// Rerun is some tasks of an earlier call, to be run again.
type Rerun struct {
	Setup configure.Setup
	Job   *queue.Job
}

// PlanReruns prepares those of a journal's tasks, with these options in place of the call's: one Rerun
// for each kind of request among them. With beside, the call may still be waiting for its other tasks.
func PlanReruns(path string, tasks queue.TaskSet, changes kaldi.Options, beside bool) (reruns []Rerun, err error) {
	s, err := call.Open(path)
	if err == nil {
		err = s.WhyNotRun()
	}
	if err != nil {
		return nil, err
	}
	mayLive := !s.Ended && s.MayLive(context.Background())
	if mayLive && !beside {
		return nil, errors.New("its call is still running; --task runs some of its tasks again beside it")
	}
	earlier := s.Job()
	here, err := os.Getwd()
	if err = errors.Join(err, os.Chdir(earlier.Dir)); err != nil { // for its rules
		return nil, err
	}
	defer func() { err = errors.Join(err, os.Chdir(here)) }()
	history, err := journal.Replay(path, nil)
	for _, number := range slices.Sorted(maps.Keys(history.Variants)) {
		job, variant := *earlier, history.Variants[number]
		job.Tasks, job.Growing = variant.Tasks.Shared(tasks), false
		if len(job.Tasks) == 0 {
			continue
		}
		setup, err := configure.Again(s.Setup, variant.Options, changes)
		if err != nil {
			return nil, err
		}
		setup.Complete(&job)
		if mayLive {
			setup.Beside = []string{s.Call.ID}
		}
		reruns = append(reruns, Rerun{setup, &job})
	}
	return reruns, err
}

func (r *Rerun) String() string {
	which := "tasks " + r.Job.Tasks.String() + " of "
	switch {
	case r.Job.Var == "":
		which = ""
	case r.Job.Tasks.Len() == 1:
		which = "task " + r.Job.Tasks.String() + " of "
	}
	return fmt.Sprintf("%s%s, in %s:\n    %s", which, r.Job.Log, r.Job.Dir, strings.Join(r.commands(), "\n    "))
}

// commands has the first few of a map's, since its template does not say what they are given.
func (r *Rerun) commands() (shown []string) {
	const most = 10
	if r.Job.CommandTable == "" {
		return []string{r.Job.Command}
	}
	for task := range r.Job.Tasks.All() {
		if len(shown) == most {
			return append(shown, fmt.Sprintf("and %d more", r.Job.Tasks.Len()-most))
		}
		shown = append(shown, r.Job.CommandOf(task))
	}
	return shown
}
