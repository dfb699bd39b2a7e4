package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"kaldiq/queue"
)

// mapOutput is a map's stdout. A hang-up ends that too, and must not pass for a closed pipe, which cancels the tasks.
type mapOutput struct {
	io.Writer
	// heedHangUp ends the map's context if that is why the output has failed.
	heedHangUp func()
}

// signalLag is how long after its death we may hear of the signal that killed our reader.
const signalLag = 100 * time.Millisecond

func watchOutput(ctx context.Context, to io.Writer) (context.Context, mapOutput) {
	ctx, cancel := context.WithCancelCause(ctx)
	closed := func(fd int) bool { return !term.IsTerminal(fd) }
	terminals := slices.DeleteFunc([]int{syscall.Stdout, syscall.Stderr}, closed)
	return ctx, mapOutput{to, func() {
		if slices.ContainsFunc(terminals, closed) {
			cancel(interruption(syscall.SIGHUP))
		}
		queue.Sleep(ctx, signalLag)
	}}
}

func (o mapOutput) Write(p []byte) (int, error) {
	n, err := o.Writer.Write(p)
	if err != nil {
		o.heedHangUp()
	}
	return n, err
}

// watchReader's context ends when stdout is a pipe whose reader has gone. Waiting
// for our next write to fail could leave tasks running for hours.
func (o mapOutput) watchReader() context.Context {
	reader, gone := context.WithCancel(context.Background())
	go func() {
		stdout := []unix.PollFd{{Fd: int32(syscall.Stdout)}}
		for {
			if _, err := unix.Poll(stdout, -1); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		if stdout[0].Revents&unix.POLLERR != 0 {
			o.heedHangUp()
			gone()
		}
	}()
	return reader
}
