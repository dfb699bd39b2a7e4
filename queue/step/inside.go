package step

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/process"
	"kaldiq/queue/slurm"
)

// Inside is the queue.Backend that runs steps in the allocation that we were started in.
type Inside struct {
	*runner
	job   string
	nodes []slurm.Node
	venue venue

	asked   bool
	failure error
	// notBefore and awaySince are for a controller that cannot be reached.
	notBefore, awaySince time.Time
	patience             time.Duration
}

// NewInside returns a backend. patience is --submit-patience.
func NewInside(options Options, patience time.Duration) *Inside {
	// The ids of the batch script and of salloc's shell are at the top of the range.
	step, notStep := strconv.ParseUint(os.Getenv("SLURM_STEP_ID"), 10, 32)
	b := &Inside{
		runner: newRunner(options), job: os.Getenv("SLURM_JOB_ID"), patience: patience,
		venue: venue{env: options.Plan.StepEnv(os.Environ()), overlap: notStep == nil && step < 0xfffffff0},
	}
	if b.venue.overlap { // the book may have leased every CPU to the step that is waiting for us
		b.ledger.err = errors.New("inside a step")
	}
	return b
}

// slowStart is how long a step may take to start before the user is told.
const slowStart = 20 * time.Second

// Advance implements queue.Backend.
func (b *Inside) Advance(c *queue.Call) (time.Time, error) {
	switch {
	case c.Stopping():
		return time.Time{}, nil
	case b.failure != nil:
		return time.Time{}, b.failure
	case time.Now().Before(b.notBefore):
		return b.notBefore, nil
	case b.nodes == nil:
		b.survey(c)
		return time.Time{}, nil
	}
	if slices.ContainsFunc(b.live, func(l *launch) bool { return !l.unit.Began() && time.Since(l.started) > slowStart }) {
		c.Notice("steps", fmt.Sprintf("a step is slow to start; still waiting (squeue -s -j %s shows what else is using the allocation)", b.job))
	}
	for wanted := b.wanted(c, 0); wanted > 0 || b.freed; wanted = b.wanted(c, 0) {
		started, err := b.fill(c, wanted)
		if err != nil || started < wanted {
			return b.lookAgain(), err
		}
	}
	return time.Time{}, nil
}

func (b *Inside) survey(c *queue.Call) {
	if b.asked {
		return
	}
	b.asked = true
	c.GoIn(&b.children, func() func() {
		release, err := slurm.Client{}.SrunRelease(b.ctx)
		var nodes []slurm.Node
		if err == nil {
			nodes, err = slurm.Client{}.Allocation(b.ctx, b.job)
		}
		return func() {
			b.asked, b.nodes, b.venue.release = false, nodes, release
			if err != nil {
				b.setback(c, err.Error())
			}
		}
	})
}

// setback ends the call, unless the controller is away and may come back.
func (b *Inside) setback(c *queue.Call, said string) {
	if b.awaySince.IsZero() {
		b.awaySince = time.Now()
	}
	if slurm.ClassifyStep(said) != slurm.ControllerAway || time.Since(b.awaySince) >= b.patience {
		b.failure = fmt.Errorf("cannot run steps in job %s: %s; --backend slurm submits jobs of their own", b.job, slurm.Tidy(said))
		return
	}
	c.Notice("controller", fmt.Sprintf("cannot reach Slurm's controller (%s); trying again for up to %s", slurm.Tidy(said), queue.Clock(b.patience)))
	b.notBefore = time.Now().Add(min(max(time.Since(b.awaySince), time.Second), 30*time.Second))
}

// fill starts up to wanted units, and returns how many no longer wait.
func (b *Inside) fill(c *queue.Call, wanted int) (int, error) {
	var rooms []room
	if wanted > 0 {
		_, request := c.Staged()
		var err error
		if rooms, err = b.rooms(request); err != nil && request == c.Job.Request {
			return 0, err
		} else if err != nil {
			c.Refuse(c.Take(wanted), err)
			return wanted, nil
		}
	}
	var leases []lease
	b.ledger.update(func(book *book) { leases = b.reserve(book, b.enter(book), rooms, wanted, true) })
	for _, at := range leases {
		err := b.start(c, at, b.venue, func(l *launch, exit process.Exit) {
			if c.Stopping() || !c.Bar(l.unit) {
				b.awaySince = time.Time{}
				l.unit.See(l.sighting(exit))
				return
			}
			c.Recall(l.unit)
			b.setback(c, exit.Stderr)
		})
		if err != nil {
			return 0, err
		}
	}
	return len(leases), nil
}

// rooms lists the nodes that are large enough. Each step names its node,
// because Slurm oversubscribes the first node of an uneven allocation.
func (b *Inside) rooms(request queue.Resources) (rooms []room, err error) {
	if b.Plan.Flags.Count("nodes") > 1 {
		return nil, errors.New("a task with several nodes cannot run as a step; use --backend slurm for it")
	}
	if b.venue.overlap && request.GPUs > 0 {
		return nil, errors.New("from inside a step, such as srun --pty's, Slurm would give every task the same GPU; call kaldiq from salloc or sbatch")
	}
	asked := slurm.Amount{CPUs: max(cpusPerTask(b.Plan.Flags), request.Threads), GPUs: request.GPUs}
	asked.Memory = memoryOf(request, asked.CPUs)
	var shares []string
	for _, node := range b.nodes {
		need := asked
		if node.Memory == 0 || need.Memory == 0 { // its CPUs' share, which is none where memory is not rationed
			need.Memory = node.Memory / queue.MiB * queue.Size(need.CPUs) / queue.Size(max(node.CPUs, 1)) * queue.MiB
		}
		if slots(node.Amount, need) > 0 && !slices.Contains(strings.Split(request.Avoid, ","), node.Name) {
			rooms = append(rooms, room{spot{b.job, node.Name}, node.Amount, need})
		}
		if share := describe(node.Amount); !slices.Contains(shares, share) {
			shares = append(shares, share)
		}
	}
	if rooms == nil {
		return nil, fmt.Errorf("a task asks for %s, which can never fit: the nodes of job %s have %s; ask for less, or use --backend slurm",
			describe(asked), b.job, strings.Join(shares, ", or "))
	}
	return rooms, nil
}

func describe(amount slurm.Amount) string {
	text := fmt.Sprintf("%d CPUs", amount.CPUs)
	if amount.Memory > 0 {
		text += ", " + amount.Memory.String()
	}
	return strings.NewReplacer(" 1 CPUs", " 1 CPU", " 1 GPUs", " 1 GPU").Replace(fmt.Sprintf(" %s and %d GPUs", text, amount.GPUs))[1:]
}

// Stop implements queue.Backend.
func (b *Inside) Stop(c *queue.Call) { b.terminate(c) }

// Close implements queue.Backend.
func (b *Inside) Close() error {
	b.close(func(*book) {})
	return nil
}
