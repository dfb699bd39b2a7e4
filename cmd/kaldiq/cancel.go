package main

import (
	"context"
	"errors"
	"slices"

	"github.com/urfave/cli/v2"

	"kaldiq/queue/client"
	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
)

// cancellation is one line of cancel's output.
type cancellation struct {
	Experiment string `json:"experiment"`
	client.Target
}

func cancelCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:  "cancel",
		Usage: "cancel the live jobs and held allocations of experiments",
		Description: "A call that is still waiting stops, and fails.\n" +
			"A held allocation stays if another experiment has a task running in it.",
	}, func(c *cli.Context, tree *report.Tree) error {
		paths := tree.Paths()
		var done []cancellation
		failure := client.CancelAll(context.Background(), paths, func(journal int, target client.Target) {
			done = append(done, cancellation{tree.Journals[journal].Experiment, target})
		}, func(message string) { say("%s", message) })
		if len(done) == 0 && failure == nil && len(paths) > 0 {
			say("nothing to cancel")
		}
		if c.Bool("json") {
			_, err := printJSONLines(slices.Values(done))
			return errors.Join(failure, err)
		}
		return errors.Join(failure, printOnScreen(func(out *screen.Screen) {
			for _, line := range done {
				out.Verbatim("", line.Experiment+": cancelled "+line.String())
			}
		}))
	})
}
