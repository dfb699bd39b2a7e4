package configure

import (
	"cmp"
	"os"
	"slices"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/backend/array"
	"kaldiq/queue/folder"
	"kaldiq/queue/hold"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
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

// Explain asks Slurm nothing, and writes no file.
func (s *Setup) Explain(job *queue.Job) (Explanation, error) {
	id := folder.NewID(job, time.Now())
	work := folder.Of(job.QueueDir, id)
	spec := runner.NewSpec(job, work, runner.Locate(job, work))
	e := Explanation{Backend: s.Backend, Tasks: job.Tasks, Log: job.Log, Command: job.Command, Flags: slurm.Flags{}}
	switch s.Backend {
	case conf.Local:
		e.Script = job.CommandOf(job.Tasks[0].First)
		e.Argv = slices.Concat(job.Wrapper.Shown(), []string{runner.Bash, "-c", e.Script})
	case conf.Step:
		command := spec.Programs.SlotCommand("", 0)
		e.Script = command[len(command)-1]
		e.Argv = slurm.StepOrder{
			Job: os.Getenv("SLURM_JOB_ID"), Name: "kaldiq-slot", Gres: s.Plan.Flags.Gres(),
			Amount: slurm.Amount{CPUs: job.Request.Threads, Memory: job.Request.TotalMemory()},
		}.Argv(s.Slurm.Release(), []string{runner.Bash, "-c", "SCRIPT"})
	default:
		flags, err := s.Plan.Submit(array.FirstOrder(job, s.Plan, slurm.NewToken(id), work.Stem(1)))
		if err != nil {
			return e, err
		}
		_, e.Script = spec.Batch(runner.Permit{Launch: 1})
		e.Backend, e.Argv, e.Program, e.Flags = conf.Slurm, slices.Concat(s.Plan.Program, flags.Words()), s.Plan.Program, flags
		if s.Hold > 0 {
			why := hold.Unholdable(job, s.Plan, job.Request, HoldPolicy(s.Settings), s.Slurm.Env)
			if why != "" {
				why = "not used, because " + why
			}
			e.Hold = new(cmp.Or(why, "tasks run as steps of a held allocation; this sbatch is for those that it cannot serve"))
		}
	}
	return e, nil
}
