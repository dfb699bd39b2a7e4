package main

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue/call"
	"kaldiq/queue/mapping"
	"kaldiq/queue/report"
)

func attachCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:  "attach",
		Usage: "come back to the calls that were left running, and wait for them",
		Description: "It submits and retries as the call would have, and exits with its status.\n" +
			"If another kaldiq does that already, it only waits. It also runs the --reduce\n" +
			"of a map that had --wait false.",
	}, func(_ *cli.Context, tree *report.Tree) error {
		cluster, err := newSlurm()
		if err != nil {
			return err
		}
		ctx, display := catchSignals(conf.TaskStatus)
		calls := call.AttachAll(ctx, cluster, tree.Paths(), display)
		var status error
		for _, attached := range calls {
			status = cmp.Or(status, conclude(ctx, attached.Style, attached.Err, attached.Summary))
		}
		idle := len(calls) == 0 && len(tree.Journals) > 0
		for _, journals := range tree.ByFolder() {
			if ctx.Err() != nil {
				break
			}
			dir := filepath.Join(filepath.Dir(journals[0].Path), "..")
			stages, err := mapping.ReducePostponed(ctx, dir, os.Stdout, display)
			idle = idle && stages == nil && err == nil
			status = cmp.Or(status, conclude(ctx, conf.TaskStatus, err, stages...))
		}
		if idle {
			say("nothing to attach to: every call has ended, and kaldiq list shows how")
		}
		return status
	})
}
