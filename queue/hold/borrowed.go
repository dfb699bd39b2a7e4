package hold

import (
	"bufio"
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

// borrowed is a step that a keeper has lent us. It implements slot.Slot.
type borrowed struct {
	offer
	pool   *Pool
	line   *line
	caller *callerOnce

	orders, replies *os.File
	lines           *bufio.Reader
	spent           bool
}

type callerKey struct {
	holder  string
	variant int
}

// callerOnce is what the tasks of a call inherit in one holder.
type callerOnce struct {
	plan    slurm.Plan
	session func() (string, error)
}

func (p *Pool) callerFor(o *offer) *callerOnce {
	key := callerKey{o.Holder, o.Request.Variant}
	if known := p.callers[key]; known != nil {
		return known
	}
	plan, holder := p.Call.Plan(o.Request), o.Holder
	p.callers[key] = &callerOnce{plan, sync.OnceValues(func() (session string, err error) {
		login := p.Slurm.Env
		if holder != "" && !plan.ExportsAll() {
			_, login, err = placeOf(p.recipeDir, holder).ready()
			login = plan.LoginEnv(login)
		}
		return runner.Session(p.Call.Job, p.Work, runner.Caller{Env: plan.StepEnv(p.Slurm.Env, login), Umask: umask(), Limits: limits(o.Limits)}), err
	})}
	return p.callers[key]
}

func (b *borrowed) Request() queue.Resources { return b.offer.Request }

// begin gives the slot our environment, the first time.
func (b *borrowed) begin() (order string, err error) {
	if b.orders != nil {
		return "", nil
	}
	order, err = b.caller.session()
	orders, errOrders := os.OpenFile(b.Pipes+".in", os.O_WRONLY|syscall.O_NONBLOCK, 0)
	replies, errReplies := os.OpenFile(b.Pipes+".out", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	b.orders, b.replies, b.lines = orders, replies, bufio.NewReader(replies)
	return order, errors.Join(err, errOrders, errReplies)
}

// Run implements slot.Slot.
func (b *borrowed) Run(ctx context.Context, id queue.RunID) (report slot.Report) {
	order, err := b.begin()
	if b.spent = err != nil || ctx.Err() != nil; b.spent {
		return slot.Report{Spent: true, Status: queue.JobStatus{Phase: queue.Over}}
	}
	defer context.AfterFunc(ctx, func() {
		// One that has not begun may be suspended, and would never answer.
		patience := b.pool.Call.Job.OwnGrace() + 4*time.Second
		if b.pool.Work.Revoke(id) {
			patience = 0
		}
		_, _ = b.orders.SetWriteDeadline(time.Now().Add(time.Second)), b.replies.SetReadDeadline(time.Now().Add(patience))
		_, _ = b.orders.WriteString(runner.Stop)
	})()
	_, _ = b.orders.WriteString(order + runner.Run(id, b.offer.Request.Threads, b.Limit)) // if this fails, no answer comes
	heard, notes, err := b.listen()
	if ctx.Err() != nil { // our "stop" may be on its way
		b.spent = true
	}
	granted := queue.Grant{CPUs: b.Size.CPUs, Memory: b.Size.Memory, Time: b.Limit}
	report.Status = slurm.Annotate(queue.JobStatus{Phase: queue.Over, Code: heard.Code, Job: b.Step, Node: b.Node, Granted: granted}, notes)
	report.Result = b.pool.Work.Read(id, true)
	if report.Result.Began && errors.Is(err, os.ErrDeadlineExceeded) { // it has had its grace, and may be suspended
		_ = b.pool.Slurm.KillStep(b.pool.Call.Life, b.Step) // the backend sees to it that it has ended
	}
	killed := report.Status.Cause != queue.NoCause
	if heard.Kind == runner.Done {
		report.Result.Unconfirmed, report.Result.Terminated = false, report.Result.Terminated || killed
	}
	if heard.Kind != runner.Done || report.Result.Terminated {
		b.spent = true
		b.inquire(ctx, heard, notes, &report)
	}
	report.Spent = b.spent
	return report
}

// listen returns the next reply, or why there is none, and what else was said before it.
func (b *borrowed) listen() (heard runner.Reply, notes string, _ error) {
	for {
		line, err := b.lines.ReadString('\n')
		if heard = runner.ParseReply(line); heard.Kind != "" {
			return heard, notes, nil
		}
		if len(notes) < 16<<10 && line != "\n" {
			notes += line
		}
		if err != nil {
			return heard, notes, err
		}
	}
}

// inquire finds why a slot has ended, and treats its task as a batch job would be.
func (b *borrowed) inquire(ctx context.Context, heard runner.Reply, notes string, report *slot.Report) {
	status, client := &report.Status, b.pool.Slurm
	switch {
	case ctx.Err() != nil:
		return
	case !report.Result.Began && strings.Contains(notes, b.pool.Work.Dir):
		status.Fault = queue.NoWorkFolder
		return
	case !report.Result.Began:
		return
	case status.Cause == queue.NoCause && (heard.Signal != 0 || heard.Kind == ""):
		status.Cause, status.Detail = queue.Lost, "its srun was killed on this host"
		return
	case heard.Kind == runner.Exited && heard.Code > queue.StatusSignalBase && heard.Code <= queue.StatusSignalBase+64:
		status.Code, status.Signal = 0, heard.Code-queue.StatusSignalBase
	}
	// A step is told only that it is cancelled when its job is picked for preemption, and at times when its node fails.
	allocation, _ := client.Allocation(ctx, b.Job)
	if cause := allocation.Status().Cause; allocation.Preempted && status.Cause != queue.OutOfMemory {
		status.Cause = queue.Preempted
	} else if cause == queue.NodeFailure || cause == queue.TimeLimit {
		status.Cause = cause
	}
	status.NodeLost = status.Cause == queue.NodeFailure
	if b.Holder != "" && allocation.Restarts > 0 && (status.Cause == queue.Cancelled || status.Cause == queue.NoCause) { // scontrol requeue
		status.Cause, status.Detail = queue.Requeued, "its held allocation was requeued"
	}
	if b.Holder == "" || status.Cause != queue.TimeLimit && status.Cause != queue.NodeFailure && status.Cause != queue.Preempted {
		return
	}
	site, _ := client.Site(ctx, "") // without it, the task is not run again
	why := map[queue.Cause]string{queue.TimeLimit: "its held allocation ran out of time"}
	if b.caller.plan.MayRequeue() && site.Requeues {
		why[queue.NodeFailure] = "its node failed"
	}
	if b.caller.plan.MayRequeue() && site.RequeuesPreempted(allocation.Record) {
		why[queue.Preempted] = "its held allocation was preempted"
	}
	if why[status.Cause] != "" {
		status.Cause, status.Detail = queue.Requeued, why[status.Cause]
	}
}

// Release implements slot.Slot.
func (b *borrowed) Release(broken bool) {
	if b.orders != nil && !b.spent {
		_, err := b.orders.WriteString(runner.End)
		b.spent = err != nil
	}
	_, _ = b.orders.Close(), b.replies.Close()
	send(b.line.wire, request{Return: &giveBack{b.Slot, b.spent, broken}})
}
