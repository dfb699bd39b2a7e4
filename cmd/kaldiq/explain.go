package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"kaldiq/queue/configure"
	"kaldiq/queue/text"
)

func explainCommand() *cli.Command {
	return kaldiFormCommand(cli.Command{
		Name:        "explain",
		Usage:       "show what would be submitted, and the rule behind each flag",
		ArgsUsage:   "[--json] " + kaldiForm,
		Description: "It submits nothing, and writes no file.",
		Flags:       []cli.Flag{&cli.BoolFlag{Name: "json", Usage: "print one JSON object, which also has the script"}},
	}, func(c *cli.Context) error {
		words, asJSON := c.Args().Slice(), c.Args().First() == "--json"
		if asJSON {
			words = words[1:]
		}
		setup, job, err := prepareKaldiForm(words, configure.NoAlias)
		if err != nil {
			return err
		}
		if err := setup.Probe(context.Background()); err != nil {
			return cannotRun(err, setup.ExitStatus)
		}
		for _, notice := range setup.Notices {
			say("%s", notice)
		}
		explanation, err := setup.Explain(job)
		if err != nil {
			return cannotRun(err, setup.ExitStatus)
		}
		if asJSON {
			return printJSONLines(slices.Values([]configure.Explanation{explanation}))
		}
		out := bufio.NewWriter(os.Stdout) // a tabwriter writes each cell apart
		return errors.Join(writeExplanation(out, explanation), out.Flush())
	})
}

func writeExplanation(to io.Writer, e configure.Explanation) error {
	out := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	row := func(left, right string) { fmt.Fprintf(out, "%s\t%s\n", text.Printable(left), text.Printable(right)) }
	row("backend", string(e.Backend))
	if e.Hold != nil {
		row("hold", *e.Hold)
	}
	row("tasks", e.Tasks.String())
	row("log", e.Log)
	row("command", e.Command)
	fmt.Fprintln(out)
	if len(e.Flags) == 0 {
		fmt.Fprintln(out, text.Printable(text.QuoteAll(e.Argv)))
		return out.Flush()
	}
	fmt.Fprintln(out, text.Printable(text.QuoteAll(e.Program)))
	// Our own flags have long paths, which would push every rule off the screen.
	for i, flag := range e.Flags {
		if words := "  " + text.QuoteAll(flag.Words); !flag.IsOurs() {
			row(words, "# "+flag.Source)
		} else if i == 0 || !e.Flags[i-1].IsOurs() {
			fmt.Fprintf(out, "  # added by kaldiq:\n%s\n", text.Printable(words))
		} else {
			fmt.Fprintln(out, text.Printable(words))
		}
	}
	return out.Flush()
}
