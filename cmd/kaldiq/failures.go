package main

import (
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
)

func failuresCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:  "failures",
		Usage: "show the tasks that failed, and why",
		Description: "Shows each failed, killed or interrupted task with its command and the part\n" +
			"of its log that matters. Tasks that failed alike are shown once; --json\n" +
			"prints every one.",
		Flags: []cli.Flag{jsonFlag()},
	}, printFailures)
}

func printFailures(c *cli.Context, tree *report.Tree) error {
	failures := tree.Failures()
	groups := 0
	err := printReport(c, failures.All(), func(out *screen.Screen) {
		for group := range failures.Groups() {
			printFailureGroup(out, group)
			groups++
		}
	})
	if err != nil {
		return err
	}
	tasks := failures.Failed
	printed := report.Count(tasks, "failed task")
	if 0 < groups && groups < tasks {
		printed += " in " + report.Count(groups, "group")
	}
	say("read %s and %s; printed %s", report.Count(failures.Experiments, "experiment"), report.Count(failures.Tasks, "task"), printed)
	if failures.CanRerun {
		them := "them"
		if tasks == 1 {
			them = "it"
		}
		say("to run %s again: %s", them, sameSelection(c, "rerun"))
	}
	warnOfOrphans(c, failures.Unfinished, "tasks that died with no result may be missing", "`kaldiq list --verify`")
	return nil
}

func printFailureGroup(out *screen.Screen, group *report.Group) {
	first := &group.First
	out.Prose(screen.Red, "", fmt.Sprintf("%s: %s %s", first.Name(), report.Count(group.Count, "task"), first.Verdict()))
	if group.Count > 1 {
		for _, call := range group.Calls {
			out.Prose(screen.Plain, "  alike:   ", call.Tasks()+" of "+call.Log)
		}
		out.Prose(screen.Plain, "  items:   ", group.Items())
		out.Prose(screen.Plain, "  nodes:   ", group.Nodes())
	}
	out.Prose(screen.Plain, "  shown:   ", first.Origin())
	if first.Ended != nil {
		out.Prose(screen.Plain, "  ended:   ", first.Ended.Time().Format(time.DateTime))
	}
	if first.Item != nil {
		out.Verbatim("  item:    ", *first.Item)
	}
	out.Verbatim("  command: ", report.Show(first.Command))
	out.Verbatim("  log:     ", first.Log)
	if first.NoTrace != "" {
		out.Prose(screen.Faint, "    ", "("+first.NoTrace+")")
	} else {
		out.Verbatim("    ", *first.Trace)
	}
	out.Blank()
}
