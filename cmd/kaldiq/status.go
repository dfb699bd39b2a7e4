package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"kaldiq/queue"
	"kaldiq/queue/admin"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
)

// watchEvery leaves most of the query budget to the calls.
const watchEvery = 5 * time.Second

// hintAfter is how long a person waits for an answer before we say why.
const hintAfter = 2 * time.Second

func statusCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:        "status",
		Usage:       "show the calls that have not ended, and held allocations",
		Description: "It asks Slurm once, and changes nothing. It works from any login node.",
		Flags:       []cli.Flag{jsonFlag(), &cli.BoolFlag{Name: "watch", Usage: "show it again every 5 s, until Ctrl-C"}},
	}, func(c *cli.Context, tree *report.Tree) error {
		cluster, err := newSlurm()
		for err == nil {
			if err = printStatus(c, cluster, tree); err != nil || !c.Bool("watch") {
				break
			}
			// Searching a large tree must not take up most of our time.
			began := time.Now()
			time.Sleep(watchEvery)
			tree, err = tree.Again()
			time.Sleep(2 * (time.Since(began) - watchEvery))
		}
		return err
	})
}

// statusLine is one call in --json.
type statusLine struct {
	Experiment  string          `json:"experiment"`
	Step        string          `json:"step"`
	Log         string          `json:"log"`
	Backend     journal.Backend `json:"backend"`
	ClientAlive *bool           `json:"client_alive"`
	Host        string          `json:"host"`
	PID         int             `json:"pid"`
	Jobs        []string        `json:"slurm_jobs"`
	Nodes       []string        `json:"nodes"`
	report.Counts
	Reason   *string       `json:"reason"`
	Start    *journal.Time `json:"expected_start"`
	Elapsed  int           `json:"elapsed_seconds"`
	Left     *int          `json:"seconds_left"`
	LastLine *string       `json:"last_line"`
}

func newStatusLine(s admin.Status) statusLine {
	line := statusLine{
		Experiment: s.Experiment, Step: report.StepOf(s.Log, s.Var), Log: s.Log, Backend: s.Backend, Host: s.Host, PID: s.PID,
		Jobs: append([]string{}, s.Jobs...), Nodes: append([]string{}, s.Nodes...), Elapsed: int(time.Since(s.Began).Seconds()),
		Counts: report.CountsOf(s.Counts), Reason: report.Known(s.Reason), LastLine: report.Known(s.LastLine),
	}
	if s.Client != folder.Unknown {
		line.ClientAlive = new(s.Client == folder.Present)
	}
	if !s.Start.IsZero() {
		line.Start = new(journal.At(s.Start))
	}
	if s.Left != nil {
		line.Left = new(int(s.Left.Seconds()))
	}
	return line
}

func printStatus(c *cli.Context, cluster *slurm.Client, tree *report.Tree) error {
	dir, _ := filepath.Abs(tree.Dir)
	hint := time.AfterFunc(hintAfter, func() {
		if term.IsTerminal(int(os.Stderr.Fd())) {
			say("waiting for Slurm, or for a turn in --queries-per-minute, which your calls share")
		}
	})
	calls, holders, failure := admin.StatusOf(context.Background(), cluster, tree.Journals, dir)
	hint.Stop()
	if c.Bool("watch") && !c.Bool("json") && term.IsTerminal(int(os.Stdout.Fd())) {
		fmt.Print("\x1b[H\x1b[2J")
	}
	if failure != nil {
		say("warning: cannot ask Slurm (%v), so this is what each call last wrote down", failure)
	}
	if len(calls) == 0 && len(tree.Journals) > 0 {
		say("every call has ended; kaldiq list shows how")
	}
	lines := make([]statusLine, len(calls))
	for i, s := range calls {
		lines[i] = newStatusLine(s)
	}
	return printReport(c, slices.Values(lines), func(out *screen.Screen) {
		out.Assume(80)
		for i, s := range calls {
			printCallStatus(out, lines[i], s)
		}
		for _, h := range holders {
			out.Prose(screen.Plain, "", describeHeld(h))
		}
	})
}

func span(d time.Duration) string { return report.Seconds(d.Round(time.Second).Seconds()).String() }

func printCallStatus(out *screen.Screen, line statusLine, s admin.Status) {
	var counts []string
	for _, state := range queue.States {
		if n := s.Counts[state]; n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", state))
		}
	}
	out.Prose(screen.Bold, "", fmt.Sprintf("%s: %s, %s", line.Experiment, line.Step, strings.Join(counts, ", ")))
	out.Prose(screen.Plain, "  log:     ", s.Log)
	const mostListed = 6
	where := report.Some(s.Jobs, mostListed)
	if where != "" && len(s.Nodes) > 0 {
		where += " on " + report.Some(s.Nodes, mostListed)
	}
	out.Prose(screen.Plain, "  jobs:    ", where)
	if !s.Start.IsZero() {
		s.Reason = strings.TrimPrefix(s.Reason+"; Slurm expects a start at "+s.Start.Format("Jan 2 15:04"), "; ")
	}
	out.Prose(screen.Yellow, "  waits:   ", s.Reason)
	times := "called " + span(time.Since(s.Began)) + " ago"
	if line.Running > 0 {
		times += "; " + span(s.Used) + " used"
	}
	if s.Left != nil {
		times += ", " + span(*s.Left) + " left"
	}
	out.Prose(screen.Plain, "  time:    ", times)
	client := fmt.Sprintf("process %d on %s", s.PID, s.Host)
	switch {
	case s.Client == folder.Present:
		out.Prose(screen.Plain, "  client:  ", "alive, "+client)
	case s.Client == folder.Unknown:
		out.Prose(screen.Yellow, "  client:  ", client+" gives no sign of life; "+cmp.Or(s.Attach, "kaldiq attach")+" takes over if it has gone")
	case s.Attach != "":
		out.Prose(screen.Red, "  client:  ", "gone; to take over: "+s.Attach)
	default:
		out.Prose(screen.Red, "  client:  ", "gone; the call is another user's")
	}
	out.Prose(screen.Faint, "  last:    ", text.Shorten(text.Printable(s.LastLine), 68))
	out.Blank()
}

func describeHeld(h admin.Held) string {
	words := fmt.Sprintf("held allocation %s: %s, %s", h.ID, h.State, report.Count(h.CPUs, "CPU"))
	if h.GPUs > 0 {
		words += " and " + report.Count(h.GPUs, "GPU")
	}
	if h.Node != "" {
		words += " on " + h.Node
	}
	if h.Left != nil {
		words += ", at most " + span(*h.Left) + " left"
	}
	return words
}
