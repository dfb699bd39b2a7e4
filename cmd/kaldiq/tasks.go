package main

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"

	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
	"kaldiq/queue/text"
)

func tasksCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:        "tasks",
		Usage:       "show each task: its item, state, time, job, node and last line",
		Description: "Long cells are cut to fit a terminal; --json has them whole. It does not ask Slurm.",
		Flags:       []cli.Flag{jsonFlag(), taskFlag()},
	}, printTasks)
}

func selectTasks(c *cli.Context, tree *report.Tree) report.Tasks {
	tasks := tree.Tasks()
	if len(tasks.Series) == 0 && len(tree.Journals) > 0 && tree.Chosen != nil {
		say("there is no task %s; `%s` shows them all", tree.Chosen, sameSelection(c, "tasks"))
	}
	return tasks
}

func printTasks(c *cli.Context, tree *report.Tree) error {
	tasks := selectTasks(c, tree)
	rows := func(yield func(report.TaskRow) bool) {
		for _, series := range tasks.Series {
			for page := range series.Pages() {
				if slices.ContainsFunc(page, func(row report.TaskRow) bool { return !yield(row) }) {
					return
				}
			}
		}
	}
	err := printReport(c, rows, func(out *screen.Screen) {
		for i, series := range tasks.Series {
			if i > 0 {
				out.Blank()
			}
			printSeries(out, series)
		}
	})
	warnOfOrphans(c, tasks.Unfinished, "a task whose job was killed may still be shown as pending or running", "`kaldiq list --verify`")
	return err
}

// longestCell keeps one long item or line from widening every row, where the output is no terminal.
const longestCell = 200

func printSeries(out *screen.Screen, series *report.Series) {
	out.Prose(screen.Bold, "", series.Log)
	listing := screen.Listing{Fields: []screen.Field{
		{Title: "task", Right: true}, {Title: "item", Least: 16}, {Title: "state", Least: 13}, {Title: "time", Right: true},
		{Title: "job"}, {Title: "node", Least: 8}, {Title: "last line", Least: 9},
	}}
	const itemField = 1
	hasItems := true
	for page := range series.Pages() {
		if hasItems && series.Job.CommandTable == "" {
			hasItems, listing.Fields = false, slices.Delete(listing.Fields, itemField, itemField+1)
		}
		rows := make([][]screen.Cell, len(page))
		for i, row := range page {
			if rows[i] = taskCells(row); !hasItems {
				rows[i] = slices.Delete(rows[i], itemField, itemField+1)
			}
		}
		out.Page(&listing, rows)
	}
}

func taskCells(row report.TaskRow) []screen.Cell {
	shown := func(value *string) string { return text.Shorten(report.OrZero(value), longestCell) }
	item, seconds := text.Shorten(report.OrZero(row.Item).Label, longestCell), ""
	if row.Seconds != nil {
		seconds = row.Seconds.String()
	}
	state := screen.Cell{Text: cmp.Or(shown(row.Cause), string(row.State)), Style: stateLooks[row.State].style}
	return []screen.Cell{
		{Text: strconv.Itoa(int(row.Task))}, {Text: item}, state, {Text: seconds},
		{Text: shown(row.SlurmJob)}, {Text: shown(row.Node)}, {Text: shown(row.LastLine), Style: screen.Faint},
	}
}
