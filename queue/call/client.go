package call

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/term"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/backend/array"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/backend/slot/local"
	"kaldiq/queue/configure"
	"kaldiq/queue/folder"
	"kaldiq/queue/hold"
	"kaldiq/queue/journal"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
	"kaldiq/queue/ui"
)

// client is this process as the owner of a call, new or taken over: it wires the loop to the real world.
type client struct {
	*loop
	call     journal.Call
	settings conf.Settings
	// allocation is the job in which --backend step runs.
	allocation string
	work       *folder.Work
	owner      *folder.Owner
	slurm      *slurm.Client
	arrays     *array.Backend
	recorder   *recorder
	// runner is what its runners are told, once it is driven.
	runner runner.Spec
}

func newClient(call journal.Call, job *queue.Job, settings conf.Settings, work *folder.Work, cluster *slurm.Client) *client {
	// A runner has no way to our terminal, unless it is local and has that as its stdout; and nobody can follow /dev/null.
	if job.LogIsDevice() && (settings.Follow || job.Log == "/dev/tty" || call.Backend != journal.OnLocal && job.Log != os.DevNull) {
		job.Spool = work.Dir + "/logs"
	}
	c := &client{loop: newLoop(job, call.Began.Time(), work), call: call, settings: settings, work: work, slurm: cluster}
	c.recorder = &recorder{loop: c.loop, summary: &ui.Summary{Job: job}, logs: folder.Listing{}}
	c.recorder.items.Dir = filepath.Dir(job.CommandTable) + "/items"
	c.audience = c.recorder
	return c
}

func (c *client) own(owner *folder.Owner) {
	c.owner, c.owned = owner, owner.Check
	c.Mode, c.stepUsage = backend.Settling, c.slurm.StepUsage
}

func (c *client) submitsJobs() bool {
	return c.call.Backend == journal.OnSlurm || c.call.Backend == journal.OnHold
}

// useArrays comes before any replay, which has to restore them.
func (c *client) useArrays(controller array.Controller, files array.Files) {
	if c.submitsJobs() {
		c.arrays = array.New(array.Options{
			Slurm: controller, Files: files, Token: slurm.NewToken(c.call.ID), StuckAfter: c.settings.StuckAfter, Patience: c.settings.SubmitPatience,
			Batch: func(p runner.Permit) ([]byte, string) { return c.runner.Batch(p) }, Random: rand.New(rand.NewPCG(rand.Uint64(), 0)),
			Unattended: c.settings.SubmitOnly,
		})
	}
}

// stepIdle keeps the slots of --backend step open from one of a recipe's calls to the next.
const stepIdle = time.Second

func (c *client) newBackend() backend.Backend {
	options := hold.Options{Call: c.Call, Work: c.work, Runner: c.runner, Slurm: c.slurm, Policy: configure.HoldPolicy(c.settings)}
	switch c.call.Backend {
	case journal.OnLocal:
		return c.slots(local.New(c.Job, c.work, func(message string) { c.Notice("local", message) }))
	case journal.OnStep:
		options.Allocation, options.Policy = c.allocation, hold.Policy{Idle: cmp.Or(c.settings.Hold, stepIdle)}
		return c.slots(hold.New(options))
	case journal.OnHold:
		return c.slots(hold.New(options))
	default:
		return c.arrays
	}
}

func (c *client) slots(pool slot.Pool) backend.Backend {
	return slot.New(slot.Options{
		Pool: pool, Files: c.files, Overflow: c.arrays, Patience: c.settings.SubmitPatience,
		Orphans: &slot.Undertaker{Work: c.work, Slurm: c.slurm, Grace: c.Job.OwnGrace()},
	})
}

// drive runs the call to its end, or until we have to leave it.
func (c *client) drive(ctx context.Context) error {
	display := c.recorder.Display
	c.Mode, c.Job.Followed = backend.Driving, c.settings.Follow
	if c.paused == nil {
		var err error
		if c.runner, err = runner.Install(c.Job, c.work, c.call.Backend != journal.OnLocal); err != nil {
			c.fail(err)
		}
		defer c.runner.Release()
		c.backend = c.newBackend()
	}
	if c.settings.Follow || c.Job.Spool != "" {
		c.recorder.follower = ui.Follow(c.Job, c.followTo(display))
	}
	owning, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go c.owner.Beat(owning, stop)
	if c.settings.SubmitOnly && c.arrays != nil {
		c.mayLeave = c.hasSubmittedAll
	}

	display.Begin(c.settings.Progress)
	err := c.finish(ctx, c.run(owning))
	display.End()
	if c.call.Backend != journal.OnLocal {
		folder.Revalidate(c.Job)
	}
	if errors.Is(err, ErrDetached) {
		display.Say(c.howToComeBack())
	}
	return err
}

// hasSubmittedAll reports whether Slurm has every task, which is all that --wait false waits for.
func (c *client) hasSubmittedAll() bool {
	if c.Stopping() || c.Done() || c.Growing() || !c.arrays.AllAccepted() {
		return false
	}
	if c.Staged().All > 0 && c.Job.MaxRunning > 0 && c.arrays.Occupied() >= c.Job.MaxRunning {
		c.Notice("submit-only", "--max-jobs-run leaves no room for the last tasks yet; waiting to submit them")
	}
	return c.Staged().All == 0
}

func (c *client) followTo(display *ui.Display) io.Writer {
	to := os.Stdout
	switch log := c.Job.Log; {
	case c.Job.Stdout != "", log == "/dev/stderr": // a map's stdout is its results'
		to = os.Stderr
	case c.Job.LogIsDevice() && log != os.DevNull && log != "/dev/stdout":
		if device, err := folder.OpenPlain(log, os.O_WRONLY|os.O_APPEND); err == nil {
			to = device
		}
	}
	if term.IsTerminal(int(to.Fd())) {
		return display.Beside(to)
	}
	return to
}

func (c *client) howToComeBack() string {
	what := "its tasks here end with it"
	if c.submitsJobs() {
		what = "its batch jobs go on"
	}
	again := "run the same command again"
	if c.Job.Detach != queue.On {
		again += " with --detach true"
	}
	return fmt.Sprintf("detached from the call for %s, and %s; to come back, %s, or: %s", c.Job.Log, what, again, AttachCommand(c.Job.QueueDir))
}

// AttachCommand is what takes over the calls of a q folder.
func AttachCommand(queueDir string) string {
	return "kaldiq attach --dir " + text.Quote(text.NearPath(queueDir))
}
