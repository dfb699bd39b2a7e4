package checkup

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/configure"
	"kaldiq/queue/folder"
	"kaldiq/queue/hold"
	"kaldiq/queue/runner"
	"kaldiq/queue/tasklog"
	"kaldiq/queue/ui"
)

// This file runs a task that does nothing, as a job and then in a holder.

// jobPatience is how long the check waits for a job on a busy cluster.
const jobPatience = 3 * time.Minute

var errNotInTime = errors.New("a tiny job did not run within " + queue.Clock(jobPatience))

// trial is how such a task went.
type trial struct {
	queue.Outcome
	job     *queue.Job
	notices []string
}

// run starts the task in the folder from.
func run(ctx context.Context, setup configure.Setup, from, log string) (t trial, err error) {
	ctx, cancel := context.WithTimeout(ctx, jobPatience)
	defer cancel()
	setup.Retries, setup.Pick, setup.SubmitPatience, setup.StuckAfter = 0, queue.PickAll, 0, 10*time.Second
	setup.Follow, setup.Detach = false, queue.Off
	if t.job, err = setup.NewJob(queue.Job{Tasks: queue.Range(1, 1), Log: log, Command: "true"}); err != nil {
		return t, err
	}
	t.job.Dir = folder.Real(t.job.Path(from))
	err = errNotInTime
	_, failure := call.Run(ctx, &setup, t.job, call.Listener{
		Display:  &ui.Display{Print: func(message string) { t.notices = append(t.notices, message) }},
		Finished: func(o queue.Outcome) { t.Outcome, err = o, nil },
	})
	return t, cmp.Or(failure, err)
}

func (c *checker) tryJob(ctx context.Context, dir string) bool {
	setup, began := c.setup, time.Now()
	setup.Hold = 0
	t, err := run(ctx, setup, ".", dir+"/job.log")
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, errNotInTime):
		c.problem(err.Error(), "try when the queue is shorter, or elsewhere: kaldiq check -p PARTITION")
	case err != nil:
		c.problem("cannot run a job: "+err.Error(), "mend that, and run kaldiq check again")
	case t.OK:
		c.say(OK, "a tiny job ran on %s in %.0f s: that node can start kaldiq, and write in this folder", t.Node, time.Since(began).Seconds())
		return true
	default:
		c.explain(t)
	}
	return false
}

func (c *checker) explain(t trial) {
	failed := "a tiny job failed: " + t.Message()
	if said := tasklog.LastLine(t.job.LogFile(1), "", t.job.Command, queue.Failed); said != "" {
		failed += "; its log ends: " + said
	}
	switch {
	case t.Fault == queue.NoBash:
		c.problem("a node has no "+runner.Bash+": "+t.Message(), "ask the cluster's staff to install bash, which is all that kaldiq needs there")
	case t.Fault == queue.NoRunner:
		c.problem("a node cannot start kaldiq: "+t.Message(), "do as that says; docs/administrators.md has what runs on a node")
	case t.Fault == queue.PathShExited:
		c.problem(failed, "every task sources ./path.sh; mend it, and try: bash -c '. ./path.sh; echo fine'")
	case t.Cause == queue.Stuck:
		c.problem("a tiny job was "+t.Message(), "it asks for more than its partition or QOS allows: "+strings.Join(c.setup.Plan.Flags.Words(), " ")+
			"; kaldiq init --print lists the limits, and kaldiq explain the rule behind each flag")
	case t.Cause == queue.Setup && (!t.Began || t.Fault == queue.NoFolder || t.Fault == queue.NoLog):
		c.problem("the nodes cannot see this folder, or cannot write in it: "+t.Message(), "work on storage that the nodes share, such as your home or scratch folder, and not in /tmp")
	case t.Cause == queue.Exited && len(c.setup.Wrapper) > 0:
		c.problem(failed, "every task runs inside --wrapper; mend it, and try on a node: "+c.setup.Wrapper.Line()+" bash -c 'echo fine'")
	default:
		c.problem(failed, "look up the message in docs/messages.md")
	}
}

// tryHold works in a folder of its own, so that it neither uses nor ends a recipe's holders.
func (c *checker) tryHold(ctx context.Context, dir string) {
	setup := c.setup
	setup.Hold, setup.HoldTime = time.Second, time.Minute
	why := hold.Unholdable(&queue.Job{Policy: setup.Policy}, setup.Plan, setup.Request, hold.Policy{CPUs: setup.HoldCPUs, GPUs: setup.HoldGPUs}, setup.Slurm.Env)
	if why != "" {
		c.say(Note, "--hold leaves a call with these options to sbatch: %s", why)
		return
	}
	t, err := run(ctx, setup, dir, "hold.log")
	for _, keeper := range hold.Keepers() {
		if t.job != nil && keeper.Dir == t.job.Dir {
			keeper.Release() // if this fails, the holder ends by itself within seconds
		}
	}
	switch {
	case ctx.Err() != nil:
		return
	case err != nil:
		why = err.Error()
	case !t.OK:
		why = t.Message()
	case strings.Contains(t.Job, "."): // as only a step's id has
		c.say(OK, "--hold works: a task ran as a step of a held allocation")
		return
	default:
		why = cmp.Or(strings.Join(t.notices, "; "), "no allocation could be held just now")
	}
	if c.setup.Hold > 0 {
		c.problem("--hold does not work here: "+why, "drop --hold, or run the recipe inside salloc with --backend step")
	} else {
		c.say(Note, "--hold would not work here: %s", why)
	}
}
