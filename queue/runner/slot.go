package runner

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
	"kaldiq/queue/process"
)

// This file is a runner in a slot. It reads orders on stdin. In a step it answers on stderr, where Slurm
// writes too before it kills the step, so an answer that comes first is one that no kill had a part in.

// How long a step waits for an order, beyond its idle time or within a call. If its srun is killed, it never hears of that.
const callPatience, orderPatience = time.Minute, 2 * time.Minute

// serve runs one call's tasks after another, and returns its exit status.
func (r *runner) serve(idleSeconds string) int {
	stdin, orders := process.Pollable(syscall.Stdin), make(chan slotOrder)
	go func() {
		defer close(orders)
		for lines := json.NewDecoder(stdin); ; {
			var order slotOrder
			if lines.Decode(&order) != nil {
				return
			}
			orders <- order
		}
	}()
	if r.orders = orders; r.role == onHost {
		r.complaints = stdin // a socket; stdout and stderr are the client's, for a log that names one
	} else {
		r.slurmJob = os.Getenv("SLURM_JOB_ID") + "." + os.Getenv("SLURM_STEP_ID")
		r.reply(Ready, r.slurmJob)
	}
	idle, _ := strconv.Atoi(idleSeconds)
	var last *task // of the call that has the slot
	for {
		patience := orderPatience
		if last == nil {
			patience = time.Duration(idle)*time.Second + callPatience
		}
		var err error
		switch order, killed := r.nextOrder(patience); {
		case order.End:
			last = nil
			continue
		case order.Run != nil:
			last, err = r.obey(order)
		case last == nil:
			return 0
		case killed: // which may be how the last task came to end
			return 1
		default:
			r.confirm(last)
			return 1
		}
		if err != nil {
			r.complain(err)
			return 1
		}
		if last.leftChildren {
			return 0 // and so the guard spares them
		}
		r.reply(Done, strconv.Itoa(last.result.Code))
	}
}

// obey makes a run, for the call that the order brings or else for the last.
func (r *runner) obey(order slotOrder) (*task, error) {
	if order.Session != nil {
		call, err := decode[session](order.Session)
		if err != nil {
			return nil, err
		}
		r.take(call.Spec, r.inherit(call))
	}
	t, err := r.begin(*order.Run, 0)
	if err != nil {
		return nil, err
	}
	t.run()
	return t, t.finish()
}

func (r *runner) reply(kind ReplyKind, detail string) {
	fmt.Fprintf(r.complaints, "\n%s %s %s\n", replyPrefix, kind, detail)
}

// nextOrder is empty if the slot is to end, and killed says that a SIGTERM is why.
func (r *runner) nextOrder(patience time.Duration) (order slotOrder, killed bool) {
	var late <-chan time.Time
	if r.role == inSlot {
		late = time.After(patience)
	}
	for !r.terminated {
		select {
		case order = <-r.orders:
			return order, false
		case <-late:
			return order, false
		case signal := <-r.signals:
			if signal == syscall.SIGTERM || signal == termToGuard {
				return order, true
			}
		}
	}
	return order, false
}

// confirm is for a client that may have died before it wrote the last verdict down. That we are still here shows that no kill was under way.
func (r *runner) confirm(last *task) {
	if last.result.Unconfirmed && !last.result.Terminated && !r.comes(syscall.SIGTERM) {
		last.file.Confirm()
	}
}

// inherit gives a step what a batch job would have from its call, and returns the environment.
func (r *runner) inherit(call session) environment {
	own := environment(os.Environ())
	if r.role == onHost {
		return own
	}
	syscall.Umask(call.Umask)
	r.addressSpace = os.Args[4]
	for resource, soft := range call.Limits {
		var limit unix.Rlimit
		if resource == unix.RLIMIT_AS { // the runner may need more
			r.addressSpace = strconv.FormatUint(soft/1024, 10)
		} else if unix.Getrlimit(resource, &limit) == nil {
			limit.Cur = min(soft, limit.Max)
			_ = unix.Setrlimit(resource, &limit) // it is within the hard limit
		}
	}
	// What Slurm has set for the step beats the caller's, but for these, which are only its stand-ins or the shell's.
	own = own.without("OLDPWD", "SHLVL", "SLURM_EXPORT_ENV", "SLURM_UMASK")
	// These are from the slot's own srun, and tell a trainer not to start its ranks. SLURM_NPROCS stays, so that a bare srun starts one process.
	own = own.without("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE")
	if own.get("TMPDIR") == "/tmp" {
		own = own.without("TMPDIR")
	}
	env := environment(nil).with(call.Env...).with(own...)
	temporary := cmp.Or(env.get("TMPDIR"), "/tmp")
	if _ = os.Mkdir(temporary, 0o700); !queue.Exists(temporary) {
		temporary = "/tmp"
	}
	// Without SLURM_OVERLAP, an srun in the command would wait for this step's CPUs for ever. Slurm sets the others for a batch job.
	return env.with("SLURM_OVERLAP=1", "SLURM_JOB_NAME="+call.Job.Title(), "SLURM_SUBMIT_DIR="+call.Job.Dir, "HOSTNAME="+r.node, "TMPDIR="+temporary)
}
