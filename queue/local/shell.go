package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"kaldiq/queue"
	"kaldiq/queue/process"
)

// shell is a task script that runs one task at a time, for as long as it is given more.
type shell struct {
	orders, answers *os.File
	// end is how it ended, and is set once ended is closed.
	end   queue.Sighting
	ended chan struct{}
}

// startShell starts one that lasts until ctx ends. all waits for it.
func startShell(ctx context.Context, spec process.Spec, all *sync.WaitGroup) (*shell, error) {
	stdin, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	answers, third, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, stdin.Close(), orders.Close())
	}
	sh := &shell{orders: orders, answers: answers, ended: make(chan struct{})}
	spec.Stdin, spec.Extra = stdin, []*os.File{third}
	forget := context.AfterFunc(ctx, func() { _ = orders.Close() }) // an idle bash reads on through a signal
	all.Go(func() {
		exit, err := process.Run(ctx, spec)
		said := strings.TrimSpace(exit.Stderr)
		sh.end = queue.Sighting{Phase: queue.Over, Code: exit.Code, Signal: exit.Signal, Detail: said[strings.LastIndexByte(said, '\n')+1:]}
		if err != nil {
			sh.end.Cause, sh.end.Detail = queue.Setup, fmt.Sprintf("cannot start bash: %v; try a lower --max-jobs-run", err)
		}
		close(sh.ended)
		forget()
		_, _, _ = stdin.Close(), orders.Close(), third.Close()
	})
	return sh, nil
}

// dismiss ends an idle shell.
func (sh *shell) dismiss() { _, _ = sh.orders.Close(), sh.answers.Close() }

// run waits for a task, and reports whether the shell can take another.
func (sh *shell) run(launch int, task queue.Task) (seen queue.Sighting, lives bool) {
	fmt.Fprintln(sh.orders, launch, int(task)) // if this fails, no answer comes
	answer := make([]byte, 16)
	// If the script is killed, its watcher keeps the pipe open until the command is dead too.
	n, _ := sh.answers.Read(answer)
	if _, err := fmt.Sscan(string(answer[:n]), &seen.Code); err == nil {
		seen.Phase = queue.Over
		return seen, true
	}
	<-sh.ended
	_ = sh.answers.Close()
	return sh.end, false
}
