// Package slurm is the only code that runs Slurm's commands and reads their
// output. It is written for Slurm 19.05 to 26.05.
package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

const queryTimeout = time.Minute

// Options is what a Client is made from.
type Options struct {
	// Env is the user's environment.
	Env []string
	// QueriesPerMinute is for all of the user's clients on this host together.
	QueriesPerMinute int
	// Trace, if set, is a file to which each command and its reply are appended.
	Trace string
}

// Client runs Slurm's commands.
type Client struct {
	Options
	budget func() *budget
	// Release asks squeue for its version, once. That does not reach the controller.
	Release func() Release

	mu    sync.Mutex
	sites map[string]Site // by cluster
}

// New returns a client. It does nothing until it is used.
func New(options Options) *Client {
	c := &Client{Options: options, sites: map[string]Site{}}
	c.budget = sync.OnceValue(func() *budget { return newBudget(c.Identity(), c.QueriesPerMinute) })
	c.Release = sync.OnceValue(func() Release {
		output, _ := c.ask(context.Background(), "", "squeue", "--version") // one that cannot be read is taken as new
		return parseRelease(output)
	})
	return c
}

// Identity is the same for clients that reach the same controller.
func (c *Client) Identity() []string {
	identity := []string{c.program("scontrol"), c.program("squeue")}
	for _, name := range []string{"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"} {
		identity = append(identity, Getenv(c.Env, name))
	}
	return identity
}

// program finds a command on the user's PATH, which need not be this process's.
func (c *Client) program(name string) string {
	for dir := range strings.SplitSeq(Getenv(c.Env, "PATH"), ":") {
		if path, err := exec.LookPath(cmp.Or(dir, ".") + "/" + name); err == nil && !strings.Contains(name, "/") {
			return path
		}
	}
	return name
}

// command prepares a command in a session of its own. In ours, Ctrl-C would
// kill an sbatch whose job id we still need, and a wrapper could read the terminal.
func (c *Client) command(ctx context.Context, argv, env []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.program(argv[0]), argv[1:]...)
	cmd.Args[0], cmd.Env, cmd.SysProcAttr, cmd.WaitDelay = argv[0], env, &syscall.SysProcAttr{Setsid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// tracedReply is how much of a reply goes in the trace.
const tracedReply = 16 << 10

func (c *Client) trace(argv []string, began time.Time, reply string, err error) {
	if c.Trace == "" {
		return
	}
	ending := "ok"
	if err != nil {
		ending = err.Error()
	}
	entry := fmt.Sprintf("%s [%d] %.3fs %s: %s\n", began.Format("2006-01-02T15:04:05.000"), os.Getpid(), time.Since(began).Seconds(), text.QuoteAll(argv), ending)
	for line := range strings.Lines(text.Shorten(reply, tracedReply)) {
		entry += "    " + strings.TrimRight(line, " \n") + "\n" //nolint:modernize // a few lines
	}
	_ = AddToTrace(c.Trace, text.Printable(entry)) // the call has checked that it can
}

// AddToTrace appends to a trace. It is private, because flags may hold secrets.
func AddToTrace(path, entry string) error {
	return queue.WriteFile(path, os.O_CREATE|os.O_APPEND, 0o600, entry)
}

// ask runs a command that only reads, or that is safe to repeat. A failure is an *Error.
func (c *Client) ask(ctx context.Context, cluster, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	env := QueryEnv(c.Env)
	if cluster != "" {
		args = append([]string{"-M", cluster}, args...)
		env = Unset(env, func(name string) bool { return name == "SLURM_CLUSTERS" })
	}
	var stdout, stderr bytes.Buffer
	cmd, began := c.command(ctx, append([]string{program}, args...), env), time.Now()
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	c.trace(cmd.Args, began, stdout.String()+stderr.String(), err)
	if err == nil {
		return stdout.String(), nil
	}
	said := Tidy(stderr.String())
	failure := &Error{Kind: classifyQuery(stdout.String() + stderr.String()), Text: program + ": " + cmp.Or(said, err.Error())}
	switch {
	case ctx.Err() != nil:
		failure.Kind, failure.Text = Unanswered, program+" did not answer in time"
	case errors.Is(err, exec.ErrNotFound):
		failure.Kind = NotInstalled
	case failure.Kind == NoCluster:
		failure.Text = fmt.Sprintf("%s finds no cluster here (%s)", program, noConfiguration)
	}
	return stdout.String(), failure
}

// query is ask for a question that cannot wait for the budget, but counts against it.
func (c *Client) query(ctx context.Context, cluster, program string, args ...string) (string, error) {
	c.budget().charge()
	return c.ask(ctx, cluster, program, args...)
}
