package client

import (
	"cmp"
	"os"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/batch"
	"kaldiq/queue/script"
	"kaldiq/queue/slurm"
	"kaldiq/queue/step"
)

// Explanation is what a call would start with.
type Explanation struct {
	Backend conf.Backend `json:"backend"`
	// Hold says what --hold would do, and is nil without it.
	Hold    *string       `json:"hold"`
	Tasks   queue.TaskSet `json:"tasks"`
	Log     string        `json:"log"`
	Command string        `json:"command"`
	Argv    []string      `json:"argv"`
	// Program and Flags are the two parts of an sbatch's Argv.
	Program []string    `json:"-"`
	Flags   slurm.Flags `json:"flags"`
	Script  string      `json:"script"`
}

// Explain touches neither Slurm nor the disk.
func (s *Setup) Explain(job *queue.Job) Explanation {
	id := newCallID(job, time.Now())
	work, token := &script.Work{Dir: workDir(job.QueueDir(), id), Job: job}, slurm.NewToken(id)
	e := Explanation{Backend: s.Backend, Tasks: job.Tasks, Log: job.Log, Command: job.Command, Flags: slurm.Flags{}}
	spec := script.Spec{Job: job, Work: work.Dir, Hold: s.Hold}
	switch s.Backend {
	case conf.Local:
		spec.Mode = script.Local
		e.Argv = work.Command()
	case conf.Step:
		spec.Mode = script.Step
		e.Argv = slurm.StepOrder{
			Job: os.Getenv("SLURM_JOB_ID"), Name: job.Name(), Token: token, Gres: s.Plan.Flags.Gres(), Time: job.Request.Time, Dir: job.Dir,
			Amount: slurm.Amount{CPUs: job.Request.Threads, Memory: job.Request.TotalMemory()},
		}.Argv(append(work.Command(), script.StepArguments(1, "", job.Tasks[0].First)...))
	default:
		spec.Mode, spec.Array = script.Batch, batch.FirstSubmission(job)
		order := batch.NewOrder(job, spec.Array, job.Request, job.MaxRunning, token, work)
		e.Backend, e.Argv, e.Program, e.Flags = conf.Slurm, s.Plan.Argv(order), s.Plan.Program, s.Plan.Submit(order)
		if s.Hold > 0 {
			why := step.Unholdable(job, s.Plan, s.holdPolicy())
			if why != "" {
				why = "not used, because " + why
			}
			e.Hold = new(cmp.Or(why, "tasks run as steps of a held allocation; this sbatch is for those that it cannot serve"))
		}
	}
	e.Script = spec.Text()
	return e
}
