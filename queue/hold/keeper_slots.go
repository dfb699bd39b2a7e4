package hold

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

// This file is what a keeper does about slots.

// step is a slot's srun. We keep both of its pipes open, so that it stays when a call closes them.
type step struct {
	id, pipes string
	srun      *exec.Cmd
	orders    *os.File
	// grace is how long its borrower's task has to save.
	grace time.Duration
}

// openPipe makes a named pipe, and opens it for us and for an srun. Ours goes both ways, so that no end waits for another.
func openPipe(path string, mode int) (ours, theirs *os.File, err error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, nil, err
	}
	if ours, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
		return nil, nil, err
	}
	theirs, err = os.OpenFile(path, mode, 0)
	return ours, theirs, err
}

// Open implements Effects.
func (k *keeper) Open(s *Slot, caller int) {
	h, p := s.Holder, k.peers[caller]
	st := &step{pipes: fmt.Sprintf("%s.slot.%d.%d", k.stem, os.Getpid(), s.ID)}
	k.steps[s] = st
	order := slurm.StepOrder{Job: h.Job, Name: stepName, Amount: s.Size, Gres: s.Gres, OneThread: h.oneThread, Overlap: p.Overlap}
	holderDir := string(k.place(h))
	if h.Foreign { // Slurm would oversubscribe the first node of an uneven allocation
		order.Node, holderDir = s.Node, ""
	}
	orders, stdin, errIn := openPipe(st.pipes+".in", os.O_RDONLY)
	replies, stderr, errOut := openPipe(st.pipes+".out", os.O_WRONLY)
	err := cmp.Or(errIn, errOut)
	if st.orders = orders; err == nil {
		st.srun, err = p.slurm.Srun(order, p.Programs.SlotCommand(holderDir, p.wish.Policy.Idle), stdin, stderr)
	}
	_, _ = stdin.Close(), stderr.Close()
	client := p.slurm
	k.do(func(ctx context.Context) func() {
		failure, said := slurm.Shortage, fmt.Sprint(err)
		if err == nil {
			failure, said = k.follow(ctx, s, st, client, replies)
		} else if errors.Is(err, exec.ErrNotFound) { // the site keeps srun from this host
			failure = slurm.StepsForbidden
		}
		_, _ = orders.Close(), replies.Close()
		_, _ = os.Remove(st.pipes+".in"), os.Remove(st.pipes+".out")
		return func() {
			delete(k.steps, s)
			k.Exited(s, failure, said)
		}
	})
}

// follow waits for a slot to be ready, and then for its srun to end.
func (k *keeper) follow(ctx context.Context, s *Slot, st *step, client *slurm.Client, replies *os.File) (slurm.StepFailure, string) {
	killed := make(chan bool, 1)
	go func() {
		_ = st.srun.Wait() // ProcessState has all that we need
		status, _ := st.srun.ProcessState.Sys().(syscall.WaitStatus)
		signal := 0
		if status.Signaled() {
			signal = int(status.Signal())
		}
		// For whoever reads the pipe, which is the borrower once the slot is ready.
		_ = replies.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = replies.WriteString(runner.ExitLine(max(status.ExitStatus(), 0), signal))
		killed <- signal != 0
	}()
	var said strings.Builder
	var heard runner.Reply
	for lines := bufio.NewScanner(replies); heard.Kind == "" && lines.Scan(); {
		if heard = runner.ParseReply(lines.Text()); heard.Kind == "" {
			said.WriteString(lines.Text() + "\n")
		}
	}
	if heard.Kind == runner.Ready {
		k.posted <- func() {
			st.id = heard.Step
			k.Opened(s)
		}
	}
	if <-killed && heard.Kind == runner.Ready {
		_ = client.KillStep(ctx, heard.Step) // the step never hears that its srun has gone; its borrower checks
	}
	if heard.Kind == runner.Closed || heard.Signal != 0 {
		return slurm.AllocationOver, "its srun has ended"
	}
	return slurm.ClassifyStep(said.String()), slurm.Tidy(said.String())
}

// Close ends a slot's stdin. That ends its task gently, and then the slot.
func (k *keeper) Close(s *Slot) {
	st := k.steps[s]
	if st == nil || st.srun == nil || st.srun.Process == nil {
		return
	}
	_ = st.orders.Close()
	patience := st.grace + 10*time.Second
	if st.id == "" {
		patience = 0
	}
	// srun answers a SIGTERM by killing its step outright.
	time.AfterFunc(patience, func() { _ = st.srun.Process.Signal(syscall.SIGTERM) })
	time.AfterFunc(patience+queue.Least(patience, 5*time.Second)+time.Second, func() { _ = st.srun.Process.Kill() })
}
