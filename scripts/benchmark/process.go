package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// process is a command in a lab.
type process struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
	// alive ends when a process in the background does, with its error as the cause.
	alive context.Context
}

func (l *lab) command(argv ...string) *process {
	p := &process{Cmd: exec.CommandContext(l.ctx, argv[0], argv[1:]...)}
	p.Dir, p.Env, p.Stdout, p.Stderr = l.dir, l.env, &p.stdout, &p.stderr
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: l.user}
	p.Cancel = func() error { return syscall.Kill(-p.Process.Pid, syscall.SIGTERM) }
	p.WaitDelay = 10 * time.Second
	return p
}

// explain adds the command and its last words to an error of its Run or Wait.
func (p *process) explain(err error) error {
	if err == nil {
		return nil
	}
	said := strings.TrimSpace(p.stderr.String())
	return fmt.Errorf("%.100s: %w: %s", strings.Join(strings.Fields(p.String()), " "), err, said[max(len(said)-600, 0):])
}

func (l *lab) output(argv ...string) (string, error) {
	p := l.command(argv...)
	err := p.explain(p.Run())
	return strings.TrimSpace(p.stdout.String()), err
}

func (l *lab) run(argv ...string) error {
	_, err := l.output(argv...)
	return err
}

// start runs a command in the background, at most until the lab closes.
func (l *lab) start(argv ...string) (*process, error) {
	p := l.command(argv...)
	if err := p.Start(); err != nil {
		return nil, err
	}
	alive, end := context.WithCancelCause(context.Background())
	p.alive = alive
	l.background.Go(func() { end(cmp.Or(p.explain(p.Wait()), errSucceeded)) })
	return p, nil
}

var errSucceeded = errors.New("the call has succeeded")

// outcome waits for a process in the background.
func (p *process) outcome() error {
	<-p.alive.Done()
	if err := context.Cause(p.alive); !errors.Is(err, errSucceeded) {
		return err
	}
	return nil
}
