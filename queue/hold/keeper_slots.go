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

// openPipe makes a named pipe, and opens both of its ends. Only ours does not block.
func openPipe(path string, ours int) (theirs, our *os.File, err error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, nil, err
	}
	both, err := os.OpenFile(path, os.O_RDWR, 0) // so that neither end waits for the other
	if err != nil {
		return nil, nil, err
	}
	defer both.Close()
	fd, errTheirs := syscall.Open(path, os.O_WRONLY^ours|syscall.O_CLOEXEC, 0)
	our, errOurs := os.OpenFile(path, ours|syscall.O_NONBLOCK, 0)
	return os.NewFile(uintptr(fd), path), our, cmp.Or(errTheirs, errOurs)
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
	stdin, orders, errIn := openPipe(st.pipes+".in", os.O_WRONLY)
	stderr, replies, errOut := openPipe(st.pipes+".out", os.O_RDONLY)
	err := cmp.Or(errIn, errOut)
	if st.orders = orders; err == nil {
		st.srun, err = p.slurm.Srun(order, p.Programs.SlotCommand(holderDir, p.wish.Policy.Idle), stdin, stderr)
	}
	_ = stdin.Close()
	client := p.slurm
	k.do(func(ctx context.Context) func() {
		failure, said := slurm.Shortage, fmt.Sprint(err)
		if err == nil {
			failure, said = k.follow(ctx, s, st, client, stderr, replies)
		} else if errors.Is(err, exec.ErrNotFound) { // the site keeps srun from this host
			failure = slurm.StepsForbidden
		}
		_, _, _ = orders.Close(), stderr.Close(), replies.Close()
		_, _ = os.Remove(st.pipes+".in"), os.Remove(st.pipes+".out")
		return func() {
			delete(k.steps, s)
			k.Exited(s, failure, said)
		}
	})
}

// follow waits for a slot to be ready, and then for its srun to end.
func (k *keeper) follow(ctx context.Context, s *Slot, st *step, client *slurm.Client, stderr, replies *os.File) (slurm.StepFailure, string) {
	killed := make(chan bool, 1)
	go func() {
		_ = st.srun.Wait() // ProcessState has all that we need
		status, _ := st.srun.ProcessState.Sys().(syscall.WaitStatus)
		signal := 0
		if status.Signaled() {
			signal = int(status.Signal())
		}
		killed <- signal != 0
		// For whoever reads the pipe, which is the borrower once the slot is ready.
		_, _ = stderr.WriteString(runner.ExitLine(max(status.ExitStatus(), 0), signal))
		close(killed)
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
	<-killed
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
