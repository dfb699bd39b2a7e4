package client

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/process"
	"kaldiq/queue/slurm"
)

// survey is the state of a call's unfinished tasks.
type survey struct {
	tasks map[queue.Task]*unfinished
	live  []Target
	// unrecorded says that a live job is missing from the journal, so any task may be in it.
	unrecorded bool
}

func (s *survey) addJob(id slurm.JobID) {
	if target := (Target{JobTarget, id.ID, id.Cluster}); !slices.Contains(s.live, target) {
		s.live = append(s.live, target)
	}
}

type unfinished struct {
	attempts int
	running  bool
	queued   *journal.Queued
	unit     int // its place in that submission

	run    queue.RunID
	result queue.Result
	seen   queue.Sighting
}

// survey asks first and reads the results afterwards, so that a task which Slurm calls finished has written its own.
func (u *unended) survey(ctx context.Context) (survey, error) {
	view := survey{tasks: map[queue.Task]*unfinished{}}
	submissions, err := u.readJournal(view.tasks)
	if err != nil {
		return survey{}, err
	}
	if u.call.Backend == journal.OnSlurm || u.call.Backend == journal.OnHold {
		if err := u.askAboutJobs(ctx, &view, submissions); err != nil {
			return survey{}, err
		}
	}
	u.work.Refresh()
	marks, _ := u.work.Scan() // with no folder, there are no results
	for _, mark := range marks {
		task := view.tasks[mark.Task]
		if task == nil || task.queued != nil && mark.Launch < task.queued.Launch {
			continue
		}
		if cmp.Or(cmp.Compare(mark.Launch, task.run.Launch), cmp.Compare(mark.Restart, task.run.Restart)) > 0 {
			task.run, task.result = mark.RunID, u.work.Read(mark.RunID)
		}
	}
	return view, u.askAboutChildren(ctx, &view)
}

func (u *unended) readJournal(tasks map[queue.Task]*unfinished) (submissions []*journal.Queued, err error) {
	reader, err := journal.Open(u.path)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for task := range u.call.Tasks.All() {
		tasks[task] = &unfinished{seen: queue.Sighting{Phase: queue.Gone}}
	}
	each := func(set queue.TaskSet, visit func(place int, task *unfinished)) {
		for place, number := range slices.Collect(set.All()) {
			if task := tasks[number]; task != nil {
				visit(place, task)
			}
		}
	}
	err = reader.Scan(func(record journal.Record) {
		switch attempt := record.Attempt; {
		case record.Queued != nil:
			submissions = append(submissions, record.Queued)
			each(record.Queued.Tasks, func(place int, task *unfinished) {
				task.queued, task.unit = record.Queued, place/max(u.call.Pack, 1)
			})
		case record.Running != nil:
			each(record.Running.Tasks, func(_ int, task *unfinished) { task.running = true })
		case record.Staged != nil:
			each(record.Staged.Tasks, func(_ int, task *unfinished) { task.queued, task.running = nil, false })
		case attempt != nil && !attempt.Again:
			delete(tasks, attempt.Task)
		case attempt != nil && tasks[attempt.Task] != nil:
			task := tasks[attempt.Task]
			if task.attempts, task.running = attempt.Attempt, false; attempt.Cause != queue.Requeued {
				task.queued = nil
			}
		}
	})
	return submissions, err
}

func (u *unended) askAboutJobs(ctx context.Context, view *survey, submissions []*journal.Queued) error {
	// The client may have died between sbatch and the journal, so look for its token too.
	clusters := map[string]bool{}
	waitedFor := map[*journal.Queued]map[int]*slurm.Record{}
	for _, submission := range submissions {
		clusters[submission.Cluster] = true
	}
	found, err := slurm.Client{}.Find(ctx, slices.Sorted(maps.Keys(clusters)), u.token)
	if err != nil {
		return err
	}
	for _, job := range found {
		if job.Live {
			view.addJob(job.JobID)
			view.unrecorded = view.unrecorded || !slices.ContainsFunc(submissions, func(s *journal.Queued) bool { return s.Job == job.ID })
		}
	}
	for _, task := range view.tasks {
		if task.queued == nil {
			continue
		}
		id := slurm.JobID{ID: task.queued.Job, Cluster: task.queued.Cluster}
		if waitedFor[task.queued] == nil {
			records, err := slurm.Client{}.Show(ctx, id, slurm.Identity{Token: u.token})
			if err != nil {
				return err
			}
			waitedFor[task.queued], _ = slurm.ByIndex(records)
		}
		key, name, index := -1, id.ID, (*int)(nil)
		if first := task.queued.FirstIndex; first != nil {
			key = *first + task.unit
			name, index = id.Element(key), &key
		}
		if record := waitedFor[task.queued][key]; record != nil {
			task.seen = record.Sighting()
		}
		if task.seen.Phase >= queue.Over {
			task.seen = slurm.Annotate(task.seen, u.work.Notes(task.queued.Launch, index))
		} else {
			view.addJob(id) // a site may have rewritten the comment
		}
		task.seen.Job = name
	}
	return nil
}

// askAboutChildren finds the steps and processes that have outlived the client.
func (u *unended) askAboutChildren(ctx context.Context, view *survey) error {
	host, _ := os.Hostname()
	liveSteps := map[string][]slurm.Step{}
	for _, task := range view.tasks {
		result := task.result
		job, _, isStep := strings.Cut(result.Job, ".")
		switch {
		case !result.Began || result.Ended:
		case isStep:
			if _, asked := liveSteps[job]; !asked {
				steps, err := slurm.Client{}.Steps(ctx, job)
				if err != nil {
					return err
				}
				liveSteps[job] = steps
			}
			if slices.ContainsFunc(liveSteps[job], func(s slurm.Step) bool { return s.ID == result.Job && s.Of(u.token) }) {
				view.live, task.seen.Phase = append(view.live, Target{Kind: StepTarget, ID: result.Job}), queue.Active
			}
		case result.Job == "" && host == u.call.Host && process.Runs(result.PID, filepath.Base(u.work.Dir)):
			view.live, task.seen.Phase = append(view.live, Target{Kind: ProcessTarget, ID: strconv.Itoa(result.PID)}), queue.Active
		}
	}
	return nil
}
