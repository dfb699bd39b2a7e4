package main

import (
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"

	"kaldiq/queue"
	"kaldiq/queue/admin"
	"kaldiq/queue/call"
	"kaldiq/queue/folder"
	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
)

func listCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:  "list",
		Usage: "count each experiment's tasks by state",
		Description: "Reads the journals under this folder, and does not ask Slurm unless told to.\n" +
			"A later call that writes a task's log replaces that task.",
		Flags: []cli.Flag{jsonFlag(), &cli.BoolFlag{Name: "verify", Usage: "ask Slurm, and settle the tasks of calls that died"}},
	}, func(c *cli.Context, tree *report.Tree) error {
		verified := c.Bool("verify")
		if verified {
			cluster, err := newSlurm()
			if err != nil {
				return err
			}
			if err := admin.VerifyAll(c.Context, cluster, tree.Journals); err != nil {
				say("warning: %v", err)
				verified = false
			}
		}
		list := tree.List()
		if err := printReport(c, slices.Values(list.Experiments), func(out *screen.Screen) { out.Table(listTable(list)) }); err != nil {
			return err
		}
		if !verified {
			warnOfOrphans(c, list.Unfinished, "pending and running counts may be stale", "--verify")
		}
		return nil
	})
}

// warnOfOrphans is for the calls whose jobs may have died with no result, and no client to ask Slurm.
func warnOfOrphans(c *cli.Context, unfinished []report.Journal, doubt, verify string) {
	orphans := slices.DeleteFunc(unfinished, func(j report.Journal) bool {
		s, _ := call.OpenUnended(j.Path)
		return s != nil && s.Presence(c.Context) == folder.Present
	})
	if len(orphans) > 0 {
		say("warning: %s: no client is left for %s; %s asks Slurm, and `%s` takes over",
			doubt, report.Count(len(orphans), "call"), verify, sameSelection(c, "attach"))
	}
}

// stateLooks has each state's short name and colour.
var stateLooks = map[queue.State]struct {
	short string
	style screen.Style
}{
	queue.Staged:      {"stag", screen.Yellow},
	queue.Pending:     {"pend", screen.Yellow},
	queue.Running:     {"run", screen.Yellow},
	queue.Completed:   {"done", screen.Green},
	queue.Failed:      {"fail", screen.Red},
	queue.Killed:      {"kill", screen.Red},
	queue.Interrupted: {"intr", screen.Red},
}

func listTable(list report.List) screen.Table {
	table := screen.Table{Title: "experiment"}
	for _, state := range queue.States {
		table.Columns = append(table.Columns, screen.Column{Title: string(state), Short: stateLooks[state].short})
	}
	table.Columns = append(table.Columns, screen.Column{Title: "total"})

	addRow := func(name string, style screen.Style, counts report.Counts) {
		row := screen.Row{Name: name, Style: style}
		for i, count := range counts.ByState() {
			row.Cells = append(row.Cells, countCell(count, stateLooks[queue.States[i]].style))
		}
		row.Cells = append(row.Cells, countCell(counts.Total, style))
		table.Rows = append(table.Rows, row)
	}
	for _, experiment := range list.Experiments {
		addRow(experiment.Path, screen.Plain, experiment.Counts)
	}
	if len(list.Experiments) > 1 {
		addRow("total", screen.Bold, list.All)
	}
	return table
}

// countCell highlights a count, unless it is zero.
func countCell(count int, style screen.Style) screen.Cell {
	if count == 0 {
		style = screen.Faint
	}
	return screen.Cell{Text: strconv.Itoa(count), Style: style}
}
