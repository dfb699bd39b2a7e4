package hold

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

// borrowed is a step that a keeper has lent us. It implements slot.Slot.
type borrowed struct {
	offer
	pool *Pool
	line *wire
	plan slurm.Plan

	orders, replies *os.File
	runner          *runner.Line
	spent           bool
}

func (b *borrowed) Request() queue.Resources { return b.offer.Request }

// begin gives the slot our environment, the first time.
func (b *borrowed) begin() error {
	if b.orders != nil {
		return nil
	}
	var err error
	ours := b.pool.Slurm.Env
	login := ours
	if b.Holder != "" && !b.plan.ExportsAll() {
		_, login, err = placeOf(b.pool.recipeDir, b.Holder).ready()
		login = b.plan.LoginEnv(login)
	}
	caller := runner.Caller{Env: b.plan.StepEnv(ours, login), Umask: umask, Limits: limits(b.Limits)}
	orders, errOrders := os.OpenFile(b.Pipes+".in", os.O_WRONLY|syscall.O_NONBLOCK, 0)
	replies, errReplies := os.OpenFile(b.Pipes+".out", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	b.orders, b.replies, b.runner = orders, replies, b.pool.Runner.Call(caller, orders, replies)
	return errors.Join(err, errOrders, errReplies)
}

// Run implements slot.Slot.
func (b *borrowed) Run(ctx context.Context, id queue.RunID) (report slot.Report) {
	err := b.begin()
	if b.spent = err != nil || ctx.Err() != nil; b.spent {
		return slot.Report{Spent: true, Status: queue.JobStatus{Phase: queue.Over}}
	}
	heard, notes, err := b.runner.Run(ctx, runner.Order{RunID: id, Threads: b.offer.Request.Threads, GPUs: b.offer.Request.GPUs, Limit: b.Limit})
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
	if b.plan.MayRequeue() && site.Requeues {
		why[queue.NodeFailure] = "its node failed"
	}
	if b.plan.MayRequeue() && site.RequeuesPreempted(allocation.Record) {
		why[queue.Preempted] = "its held allocation was preempted"
	}
	if why[status.Cause] != "" {
		status.Cause, status.Detail = queue.Requeued, why[status.Cause]
	}
}

// Release implements slot.Slot.
func (b *borrowed) Release(broken bool) {
	if b.orders != nil && !b.spent {
		b.spent = b.runner.End() != nil
	}
	_, _ = b.orders.Close(), b.replies.Close()
	send(b.line, request{Return: &giveBack{b.Slot, b.spent, broken}})
}
