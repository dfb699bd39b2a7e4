package hold

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/private"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

// Options is what a Pool is made from.
type Options struct {
	Call   *backend.Call
	Work   *folder.Work
	Runner runner.Spec
	Slurm  *slurm.Client
	Policy Policy
	// Allocation is the user's own job, if that is where all the slots are to be.
	Allocation string
}

// Pool implements slot.Pool, by way of a keeper.
type Pool struct {
	Options
	recipeDir string
	overlap   bool
	// inside is the job that the call was made in, if slots may be there.
	inside string
	// sharedJobID is a warning for the first call that uses a holder.
	sharedJobID string
	line        *wire
	hungUp      chan struct{}
	// connections counts those that we have made. A keeper may be killed, or be exiting as we call.
	connections int
	// broken is why there will be no slots at all.
	broken string

	// These are about the request that was last asked for.
	wish       Wish
	asked      time.Time
	unholdable string
	outlook    *Outlook
	offers     []slot.Slot
}

// New returns the pool of one call. It does nothing until slots are wanted.
func New(options Options) *Pool {
	// The ids of the batch script and of salloc's shell are at the top of the range.
	step, notStep := strconv.ParseUint(slurm.Getenv(options.Slurm.Env, "SLURM_STEP_ID"), 10, 32)
	inStep := notStep == nil && step < 0xfffffff0
	p := &Pool{Options: options, recipeDir: folder.Real(options.Call.Job.Dir)}
	if options.Allocation != "" {
		p.inside, p.overlap = options.Allocation, inStep
		return p
	}
	if !inStep { // a step has the CPUs already, and may be one of many in its job
		p.inside = slurm.Getenv(options.Slurm.Env, "SLURM_JOB_ID")
	}
	p.sharedJobID = backend.SharedJobID(options.Call.Job)
	return p
}

// Unholdable says why tasks must go to sbatch, or returns "" if a holder may serve them.
func Unholdable(job *queue.Job, plan slurm.Plan, request queue.Resources, policy Policy, env []string) string {
	flag, ask := plan.BeyondAHolder(env), plan.Ask(request, env)
	switch {
	case ask.GPUs > 0 && policy.GPUs == 0:
		return "it asks for GPUs"
	case ask.GPUs > policy.GPUs:
		return "it asks for more GPUs than --hold-gpus"
	case job.Continue > 0 || job.Warn.Signal != "":
		return "--continue and --warn need a job of their own"
	case flag != "":
		return flag + " needs a job of its own"
	case ask.CPUs > policy.CPUs && slurm.Getenv(env, "SLURM_JOB_ID") == "":
		return "it asks for more CPUs than --hold-cpus"
	case request.Avoid != "":
		return "it must avoid a node"
	case strings.Contains(job.Command, "run") && regexp.MustCompile(`\b(srun|mpirun)\b`).MatchString(job.Command):
		return "its command starts steps of its own"
	}
	return ""
}

// cannotStep says why tasks cannot run in the user's own allocation, or returns "".
func (p *Pool) cannotStep(plan slurm.Plan, request queue.Resources) string {
	flag, ask := plan.BeyondAStep(p.Slurm.Env), plan.Ask(request, p.Slurm.Env)
	switch {
	case plan.Flags.Count("nodes") > 1:
		return "a task with several nodes cannot run as a step; use --backend slurm for it"
	case flag != "":
		return "a step cannot honour " + flag + "; leave that out, or use --backend slurm"
	case p.overlap && ask.Gres != "":
		return "from inside a step, such as srun --pty's, Slurm would give every task the same GPU; call kaldiq from salloc or sbatch"
	}
	return ""
}

// key is the same for calls that may share a holder.
func (p *Pool) key(plan slurm.Plan) string {
	if p.Allocation != "" {
		return p.Allocation
	}
	return private.Key(plan.Shared(p.Slurm.Env)...)
}

const (
	mostConnections = 5
	// answerPatience is for a keeper that has been suspended, or whose controller is away.
	answerPatience = 8 * time.Second
	// mostSlots keeps a long call from telling the keeper of each task that it finishes.
	mostSlots = 4096
)

// Supply implements slot.Pool.
func (p *Pool) Supply(need slot.Need) slot.Supply {
	wish, message := p.wish, request{}
	wish.Need, wish.Policy = need, p.Policy
	wish.Allocation, wish.NowhereElse = p.inside, p.Allocation != ""
	if need.Slots == 0 && wish.Turn > 0 {
		wish.Request = p.wish.Request
	} else if need.Request != p.wish.Request || wish.Turn == 0 {
		plan := p.Call.Plan(need.Request)
		wish.Turn++
		wish.Key, wish.Ask, message.Plan = p.key(plan), plan.Ask(need.Request, p.Slurm.Env), new(journal.StorePlan(plan))
		p.unholdable = Unholdable(p.Call.Job, plan, need.Request, p.Policy, p.Slurm.Env)
		if p.Allocation != "" {
			p.unholdable = p.cannotStep(plan, need.Request)
		}
		p.outlook, p.asked = nil, time.Now()
	}
	wish.Slots = min(wish.Slots, mostSlots)
	if p.inside == "" {
		wish.Slots = min(wish.Slots, p.Policy.CPUs+1)
	}
	if p.unholdable != "" || p.broken != "" {
		wish.Slots = 0
	}
	if p.line == nil && (wish.Slots > 0 || wish.Blocked && !p.wish.Blocked) && p.broken == "" {
		message.Hello, message.Plan = p.connect(wish.Slots > 0), new(journal.StorePlan(p.Call.Plan(wish.Request)))
	}
	if p.line != nil && (wish != p.wish || message.Hello != nil) {
		message.Wish = &wish
		send(p.line, message)
	}
	p.wish = wish
	return p.supply()
}

func (p *Pool) supply() (s slot.Supply) {
	switch {
	case p.broken != "":
		s.Prospect, s.Reason = slot.Never, p.broken
	case p.unholdable != "" && p.Allocation != "":
		s.Prospect, s.Reason = slot.Never, p.unholdable
	case p.unholdable != "":
		s.Prospect = slot.Never
	case p.outlook != nil:
		s.Prospect, s.Reason, s.QueueTime = p.outlook.Prospect, p.outlook.Reason, p.outlook.QueueTime
	case p.Allocation == "" && time.Since(p.asked) > answerPatience:
		s.Prospect = slot.Never
	}
	s.Slots, p.offers = p.offers, nil
	return s
}

// connect returns what to say first, if it has reached a keeper.
func (p *Pool) connect(orStart bool) *hello {
	stem, err := stemOf(p.recipeDir, p.Slurm.Env)
	var w *wire
	p.connections++
	switch {
	case err != nil:
	case p.connections > mostConnections:
		err = errors.New("the process that keeps slots open keeps ending")
	case orStart:
		w, err = dialOrStart(stem, p.recipeDir)
	default:
		p.connections--
		w, _ = dial(stem) // with no keeper, nothing is in the way
	}
	if err != nil {
		p.broken = fmt.Sprintf("cannot keep track of slots (%v)", err)
	}
	if w == nil {
		return nil
	}
	p.line, p.hungUp, p.asked = w, make(chan struct{}), time.Now()
	go p.listen(w, p.hungUp)
	options := p.Slurm.Options
	options.Env = unmarked(options.Env)
	return &hello{Programs: p.Runner.Programs, Slurm: options, QueueDir: p.Call.Job.QueueDir, Overlap: p.overlap, Grace: p.Call.Job.OwnGrace(), UsesJobID: p.sharedJobID != ""}
}

func (p *Pool) listen(line *wire, hungUp chan<- struct{}) {
	for {
		var r reply
		if line.decoder.Decode(&r) != nil {
			break
		}
		p.Call.Post(func() { p.hear(line, r) })
	}
	close(hungUp)
	p.Call.Post(func() { p.line, p.outlook = nil, nil })
}

func (p *Pool) hear(line *wire, r reply) {
	switch {
	case r.Uses != nil:
		p.Call.Record(journal.Record{Holder: r.Uses})
	case r.Offer != nil:
		if r.Offer.Warn {
			p.Call.Notice(backend.AboutJobID, p.sharedJobID)
		}
		p.offers = append(p.offers, &borrowed{pool: p, line: line, offer: *r.Offer, plan: p.Call.Plan(r.Offer.Request)})
	case r.Outlook != nil && r.Outlook.Turn == p.wish.Turn:
		p.outlook = r.Outlook
	}
}

// byePatience is for the keeper's last word with Slurm about a holder that we no longer want.
const byePatience = 2 * time.Second

// Close implements slot.Pool.
func (p *Pool) Close() {
	if p.line == nil {
		return
	}
	send(p.line, request{Bye: &farewell{Finished: !p.Call.Stopping()}})
	select {
	case <-p.hungUp:
	case <-time.After(byePatience):
	}
	_ = p.line.Close()
}
