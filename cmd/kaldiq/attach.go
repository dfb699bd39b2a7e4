package main

import (
	"cmp"
	"slices"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue/call"
	"kaldiq/queue/report"
)

func attachCommand() *cli.Command {
	return withoutJSON(reportCommand(cli.Command{
		Name:  "attach",
		Usage: "take over the calls whose client has gone, and wait for them",
		Description: "It submits and retries as the call would have, and exits with its status.\n" +
			"For a call that has a client, it only waits.",
	}, func(_ *cli.Context, tree *report.Tree) error {
		cluster, err := newSlurm()
		if err != nil {
			return err
		}
		ctx, display := catchSignals(conf.TaskStatus)
		calls := call.AttachAll(ctx, cluster, tree.Paths(), display)
		if len(calls) == 0 && len(tree.Journals) > 0 {
			say("nothing to attach to: every call has ended, and kaldiq list shows how")
		}
		var status error
		for _, attached := range calls {
			status = cmp.Or(status, conclude(ctx, attached.Style, attached.Err, attached.Summary))
		}
		return status
	}))
}

// withoutJSON is for a command that selects journals as a report does, and prints none.
func withoutJSON(command *cli.Command) *cli.Command {
	command.Flags = slices.DeleteFunc(command.Flags, func(flag cli.Flag) bool { return flag.Names()[0] == "json" })
	return command
}
