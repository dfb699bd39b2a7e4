package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"kaldiq/queue/report"
	"kaldiq/queue/report/page"
	"kaldiq/queue/report/screen"
)

func usageCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:  "usage",
		Usage: "show what each step cost, and what to request next time",
		Description: "Adds up time and memory for each step: a log name without its numbers.\n" +
			"Every attempt counts, also those that a later call replaced.",
		Flags: []cli.Flag{
			jsonFlag(),
			&cli.StringFlag{Name: "html", Usage: "also write `FILE`, one page with a timeline"},
		},
	}, func(c *cli.Context, tree *report.Tree) error {
		usage := tree.Usage()
		if c.IsSet("html") {
			if err := writeUsagePage(c.String("html"), tree, usage); err != nil {
				return fmt.Errorf("cannot write the page: %w; --html takes a file's name, in a folder that exists", err)
			}
			say("wrote %s", c.String("html"))
		}
		if len(usage.Steps) == 0 {
			return nil
		}
		err := printReport(c, slices.Values(usage.Steps), func(out *screen.Screen) { printUsageTables(out, usage) })
		if c.Bool("json") && err == nil {
			for _, sentence := range slices.Concat(usage.Summary(), usage.Advice()) {
				say("%s", sentence)
			}
		}
		return err
	})
}

func writeUsagePage(path string, tree *report.Tree, usage *report.Usage) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(page.Write(file, tree.Root, usage, tree.Failures()), file.Close())
}

func printUsageTables(out *screen.Screen, usage *report.Usage) {
	out.Table(usageTable("time", usage.Times()))
	out.Blank()
	if requests := usage.Requests(); len(requests.Steps) > 0 {
		out.Table(usageTable("requests", requests))
		out.Blank()
	}
	for _, sentence := range usage.Summary() {
		out.Prose(screen.Plain, "", sentence)
	}
	for _, sentence := range usage.Advice() {
		out.Prose(screen.Yellow, "", sentence)
	}
	out.Blank()
	out.Prose(screen.Faint, "", usage.Method())
}

// usageTable has a heading for each experiment, and a row for each of its steps.
func usageTable(title string, figures report.Table) screen.Table {
	steps, columns := figures.Steps, slices.DeleteFunc(figures.Columns, func(c report.Column) bool { return c.Detail })
	table := screen.Table{Title: title}
	for _, column := range columns {
		table.Columns = append(table.Columns, screen.Column{Title: column.Title, Short: column.Short})
	}
	for i, step := range steps {
		if i == 0 || step.Experiment != steps[i-1].Experiment {
			table.Rows = append(table.Rows, screen.Row{Name: step.Experiment, Style: screen.Bold})
		}
		row := screen.Row{Name: "  " + step.Step}
		for _, column := range columns {
			cell := screen.Cell{Text: column.Figure(step)}
			if cell.Text == report.Unknown {
				cell.Style = screen.Faint
			}
			row.Cells = append(row.Cells, cell)
		}
		table.Rows = append(table.Rows, row)
	}
	return table
}
