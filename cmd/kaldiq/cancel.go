package main

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"kaldiq/queue/admin"
	"kaldiq/queue/call"
	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
)

// cancellation is one line of cancel's output.
type cancellation struct {
	Experiment string `json:"experiment"`
	call.Target
}

func cancelCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:  "cancel",
		Usage: "cancel the live jobs and held allocations of experiments",
		Description: "A call that is still waiting stops, and fails.\n" +
			"A held allocation stays if another experiment has a task running in it.\n" +
			"With --task, only those tasks end, and are not retried; the others run on.",
		Flags: []cli.Flag{jsonFlag(), taskFlag()},
	}, func(c *cli.Context, tree *report.Tree) error {
		cluster, err := newSlurm()
		if err != nil {
			return err
		}
		paths := tree.Paths()
		var done []cancellation
		canceller := admin.Canceller{Slurm: cluster, Tasks: tree.Chosen, Notice: func(message string) { say("%s", message) }, Cancelled: func(journal int, target call.Target) {
			experiment := "."
			if journal >= 0 {
				experiment = tree.Journals[journal].Experiment
			}
			done = append(done, cancellation{experiment, target})
		}}
		if !c.Args().Present() {
			canceller.Under, _ = filepath.Abs(tree.Dir)
		}
		failure := canceller.CancelAll(context.Background(), paths)
		if len(done) == 0 && failure == nil && len(paths) > 0 {
			say("nothing to cancel")
		}
		return errors.Join(failure, printReport(c, slices.Values(done), func(out *screen.Screen) {
			for _, line := range done {
				out.Verbatim("", line.Experiment+": cancelled "+line.String())
			}
		}))
	})
}
