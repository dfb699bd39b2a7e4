package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/process"
)

// This file is a batch job: it finds its tasks, runs them in turn, and goes on after a requeue.

// Permit is what one submission's jobs are to run.
type Permit struct {
	Launch int
	Tasks  queue.TaskSet
	// Pack is 0 for a pool.
	Jobs, Pack int
	// FirstIndex is the array index of the first job, or negative if it is no array.
	FirstIndex    int
	Threads, GPUs int
	Continuations int
	// A pool's time limits, if it has any.
	TaskTime, JobTime time.Duration
}

type permitFile struct {
	Spec
	Permit
}

// Batch returns a submission's permit as it is to be stored, and the script for sbatch. That is short, because sites limit its size.
func (s Spec) Batch(permit Permit) (stored []byte, script string) {
	work := folder.Work{Dir: s.Work}
	return encode(permitFile{s, permit}), "#!" + Bash + " -p\n" + s.Programs.script(inJob, work.Stem(permit.Launch))
}

// NoPermit is the exit status of a job that found no permit: its call is over, or the node does not have its folder.
const NoPermit = 97

// job is one element of a submission.
type job struct {
	*runner
	Permit
	files folder.Element
	// array is the id that sbatch gave, and number which of its jobs this is, from 0.
	array           string
	number, restart int
	// Its tasks are those from the place's position to before end, or in a pool those that it takes.
	place folder.Place
	end   int
	// requeued says that Slurm is to run it again, and --continue has had its say in that.
	requeued bool
}

func (r *runner) runJob(stem string) (status int, err error) {
	content, err := folder.ReadPermit(stem)
	if errors.Is(err, fs.ErrNotExist) {
		return NoPermit, nil
	} else if err != nil {
		return 0, err
	}
	permit, err := decode[permitFile](content)
	if err != nil {
		return 0, fmt.Errorf("cannot read the job's permit: %w; is this node's kaldiq of another release?", err)
	}
	env := environment(os.Environ())
	if cpus := env.get("SLURM_CPUS_PER_TASK"); cpus != "" && env.get("SLURM_TRES_PER_TASK") == "" {
		env = env.withDefault("SRUN_CPUS_PER_TASK", cpus) // from 22.05 to 23.02, an srun would not otherwise know
	}
	r.take(permit.Spec, env)
	j := r.newJob(permit.Permit)
	switch ours, err := j.files.Claim(j.array, env.get("SLURM_CLUSTER_NAME")); {
	case errors.Is(err, folder.ErrRevoked):
		return 0, nil
	case !ours:
		return 1, err
	case j.restart > 0 && j.files.Retired(): // requeueing an array also runs its finished elements again, whose verdicts stand
		return 0, nil
	case j.restart > 0:
		j.place = j.files.Place(j.place)
	}
	return j.runTasks(), nil
}

func (r *runner) newJob(permit Permit) *job {
	j := &job{runner: r, Permit: permit, array: r.env.get("SLURM_JOB_ID"), end: permit.Tasks.Len()}
	j.restart, _ = strconv.Atoi(r.env.get("SLURM_RESTART_COUNT"))
	r.slurmJob = j.array
	index := -1
	if permit.FirstIndex >= 0 {
		index, _ = strconv.Atoi(r.env.get("SLURM_ARRAY_TASK_ID"))
		j.array, j.number = r.env.get("SLURM_ARRAY_JOB_ID"), index-permit.FirstIndex
		r.slurmJob = j.array + "_" + strconv.Itoa(index)
	}
	j.files = r.work.Element(permit.Launch, index)
	if !j.isPool() {
		j.place.Position, j.end = j.number*permit.Pack, min((j.number+1)*permit.Pack, j.end)
	}
	return j
}

func (j *job) isPool() bool { return j.Pack == 0 }

// runTasks returns the job's exit status, which is its last task's.
func (j *job) runTasks() (status int) {
	for lastStart := j.lastStart(); j.hasNext(); {
		order := Order{RunID: queue.RunID{Task: j.Tasks.At(j.place.Position), Launch: j.Launch, Restart: j.restart}, Threads: j.Threads, GPUs: j.GPUs, Limit: j.TaskTime}
		t, err := j.beginUnlessStopped(order)
		if t == nil && err == nil {
			j.pass()
			continue
		} else if err == nil {
			err = j.runTask(t)
		}
		if err != nil {
			j.complain(err)
			return 1
		}
		j.hearBetweenTasks()
		if status = t.result.Code; t.result.Terminated && !j.terminated { // it alone was asked to stop
			status = 0
		}
		switch {
		case j.terminated && status == 0:
			return queue.StatusSignalBase + int(syscall.SIGTERM)
		case j.terminated || !t.result.Passed:
			return status
		case j.warned && j.warning() != 0 && j.place.Position < j.end:
			return 1 // time is short; the client submits the rest again, and sooner if we fail
		case j.isPool() && !lastStart.IsZero() && time.Now().After(lastStart):
			return status
		}
	}
	return status
}

// beginUnlessStopped returns no task for one that has been cancelled by itself.
func (j *job) beginUnlessStopped(order Order) (*task, error) {
	if j.restart > 0 && j.work.AskedToStop(order.RunID) {
		return nil, nil
	}
	t, err := j.begin(order, j.number+1)
	if errors.Is(err, folder.ErrRevoked) && j.work.AskedToStop(order.RunID) {
		return nil, nil
	}
	return t, err
}

// pass has the job go on with its next task, also after a requeue.
func (j *job) pass() {
	j.place.Position, j.place.Taken = j.place.Position+1, false
	j.files.Mark(j.place)
}

func (j *job) hearBetweenTasks() {
	for len(j.signals) > 0 {
		signal := <-j.signals
		_, toGuard := signal.(process.ToGuard)
		j.warned = j.warned || toGuard
		j.terminated = j.terminated || signal == syscall.SIGTERM || signal == termToGuard && j.warning() != syscall.SIGTERM
	}
}

func (j *job) runTask(t *task) error {
	t.onKill = func() { j.continueAfterKill(t) }
	t.run()
	t.inferWarning()
	interruption := j.interruption(t)
	t.hearLastSignals()                        // a kill may have begun meanwhile, and ended our query
	if !j.terminated && j.killNotice() != "" { // our own SIGTERM may come after the command has caught its one and exited 0
		j.terminated, t.result.Terminated = true, true
		j.continueAfterKill(t)
	}
	toRequeue := !j.terminated && j.noteInterruption(t, interruption)
	if !j.requeued && !j.terminated && (t.result.Terminated || !t.result.Warned && j.resultStands(t)) {
		t.result.Passed = true
		j.pass()
	}
	err := t.finish()
	if err == nil && toRequeue {
		j.askSlurm("scontrol", "requeue", j.slurmJob)
	}
	return err
}

// resultStands reports whether a requeue is to pass over a task. A job's last task may have failed, or its steps ended,
// because of what requeues it. But 24.11 requeues a job for no cause at its end, if it had requeued itself in its GraceTime.
func (j *job) resultStands(t *task) bool {
	if j.place.Position+1 < j.end || t.result.Code == 0 && t.result.Fault == "" && !t.result.Steps {
		return true
	}
	if j.place.Continued == 0 {
		return false
	}
	cause, known := j.threat()
	return known && cause == queue.NoCause
}

func (j *job) hasNext() bool {
	if !j.isPool() || j.place.Taken {
		return j.place.Position < j.end
	}
	j.place.Position, j.place.Taken = j.files.TakeFromPool(j.place.Position, j.end)
	if j.place.Taken {
		j.files.Mark(j.place)
	} else if j.place.Position >= j.end {
		j.cancelUnneeded()
	}
	return j.place.Taken
}

// cancelUnneeded cancels the jobs of a pool that have yet to start, in case there is no client to.
func (j *job) cancelUnneeded() {
	// One that was requeued has a task to go on with.
	if highest, first := j.files.Drained(); first && highest < j.FirstIndex+j.Jobs-1 {
		j.askSlurm("scancel", "--state=PENDING", "--user="+strconv.Itoa(os.Getuid()), fmt.Sprintf("%s_[%d-%d]", j.array, highest+1, j.FirstIndex+j.Jobs-1))
	}
}

// lastStart is when a pool's job stops taking tasks, if it has an end. Each must have all of its --time, or without one three quarters of the job's.
func (j *job) lastStart() time.Time {
	now := time.Now()
	end := now.Add(j.JobTime - 5*time.Second)
	if seconds, _ := strconv.ParseInt(j.env.get("SLURM_JOB_END_TIME"), 10, 64); seconds > 0 {
		end = time.Unix(seconds, 0)
	} else if j.JobTime == 0 {
		return time.Time{}
	}
	if j.TaskTime > 0 {
		return end.Add(-j.TaskTime - 2*time.Second)
	}
	return now.Add(end.Sub(now) / 4)
}

// killNotice returns what Slurm writes to a job's own output before it signals anything, if it has.
// It writes the same for a SIGTERM that is only a warning.
func (j *job) killNotice() string {
	if info, err := os.Stderr.Stat(); err != nil || info.Size() == 0 || j.warning() == syscall.SIGTERM {
		return ""
	}
	_, notice, _ := strings.Cut(j.files.Notes(), "*** JOB ")
	return notice
}
