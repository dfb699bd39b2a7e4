package main

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"kaldiq/queue/admin"
	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
)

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
		canceller := admin.Canceller{Slurm: cluster, Tasks: tree.Chosen, Notice: func(message string) { say("%s", message) }}
		if !c.Args().Present() {
			canceller.Under, _ = filepath.Abs(tree.Dir)
		}
		failure := canceller.CancelAll(context.Background(), tree.Journals)
		if len(canceller.Done) == 0 && failure == nil && len(tree.Journals) > 0 {
			say("nothing to cancel")
		}
		return errors.Join(failure, printReport(c, slices.Values(canceller.Done), func(out *screen.Screen) {
			for _, line := range canceller.Done {
				out.Verbatim("", line.Experiment+": cancelled "+line.String())
			}
		}))
	})
}
