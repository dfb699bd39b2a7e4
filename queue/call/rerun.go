package call

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/ui"
)

// Rerun is some tasks of an earlier call, to be run again.
type Rerun struct {
	Setup
	Job   *queue.Job
	Began time.Time
}

// PlanReruns prepares those of a journal's tasks, with these options in place of the call's: one Rerun
// for each kind of request among them.
func PlanReruns(path string, tasks queue.TaskSet, changes kaldi.Options) (reruns []Rerun, err error) {
	s, err := openStored(path)
	if err == nil {
		err = s.whyNotRun()
	}
	switch {
	case err != nil:
		return nil, err
	case !s.ended && ClientLives(context.Background(), path):
		return nil, errors.New("its call is still running")
	}
	earlier := s.job()
	here, err := os.Getwd()
	if err = errors.Join(err, os.Chdir(earlier.Dir)); err != nil { // for its rules
		return nil, err
	}
	defer func() { err = errors.Join(err, os.Chdir(here)) }()
	groups, options, err := s.variantsOf(tasks)
	for _, variant := range slices.Sorted(maps.Keys(groups)) {
		setup, err := s.configureAgain(options[variant], changes)
		if err != nil {
			return nil, err
		}
		job := *earlier
		job.Tasks, job.Growing = groups[variant], false
		setup.complete(&job)
		reruns = append(reruns, Rerun{setup, &job, s.call.Began.Time()})
	}
	return reruns, err
}

// variantsOf groups tasks by the options that their columns gave.
func (s *stored) variantsOf(tasks queue.TaskSet) (groups map[int]queue.TaskSet, options map[int][]conf.Value, err error) {
	reader, err := journal.Open(s.work.Journal())
	if err != nil {
		return nil, nil, err
	}
	defer reader.Close()
	groups, options = map[int]queue.TaskSet{}, map[int][]conf.Value{}
	add := func(variant int, some queue.TaskSet) {
		for task := range some.Shared(tasks).All() {
			group := groups[variant]
			group.Add(task)
			groups[variant] = group
		}
	}
	add(0, s.call.Tasks)
	return groups, options, reader.Scan(func(record journal.Record) {
		if added := record.Added; added != nil {
			add(added.Request.Variant, added.Tasks)
			options[added.Request.Variant] = append(options[added.Request.Variant], added.Options...)
		}
	})
}

// configureAgain starts from the settings that the call had, wherever they came from.
func (s *stored) configureAgain(own []conf.Value, changes kaldi.Options) (Setup, error) {
	options := kaldi.Options{Short: slices.Concat(s.setup.Short, changes.Short), Resources: changes.Resources}
	for _, value := range slices.Concat(s.setup.Options, own) {
		if _, changed := changes.Last(value.Name); !changed || value.Name == "sbatch" {
			options.Values = append(options.Values, value)
		}
	}
	options.Values = append(options.Values, changes.Values...)
	alias := NoAlias
	if _, elsewhere := changes.Last("backend"); s.setup.NoRules && !elsewhere {
		alias = RunPl
	}
	setup, err := configure(s.settings(), options, alias)
	setup.Pick = queue.PickAll
	return setup, err
}

// Run runs the tasks.
func (r *Rerun) Run(ctx context.Context, listener Listener) (ui.Summary, error) {
	return r.Setup.Run(ctx, r.Job, listener)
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
	commandOf := r.Job.Commands()
	for task := range r.Job.Tasks.All() {
		if len(shown) == most {
			return append(shown, fmt.Sprintf("and %d more", r.Job.Tasks.Len()-most))
		}
		shown = append(shown, commandOf(task))
	}
	return shown
}
