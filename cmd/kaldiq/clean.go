package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue/clean"
	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
)

func cleanCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:  "clean",
		Usage: "remove the records of old calls, and abandoned kaldiq-map-* folders",
		Description: "The reports then no longer know those calls. Logs, the results in a --dir, other\n" +
			"users' files and calls that have not ended all stay.",
		Flags: []cli.Flag{
			jsonFlag(),
			&cli.StringFlag{Name: "older", Value: "30d", Usage: "take the calls that ended over `DURATION` ago"},
			&cli.BoolFlag{Name: "dry-run", Usage: "only list what would go"},
		},
	}, runClean)
}

func runClean(c *cli.Context, tree *report.Tree) error {
	age, err := conf.ParseDuration(c.String("older"))
	if err != nil {
		return fmt.Errorf("--older: %w", err)
	}
	survey := clean.Survey{Before: time.Now().Add(-age)}
	for _, journals := range tree.ByFolder() {
		survey.Add(journals)
	}
	found, verb := survey.Leftovers, "would remove "
	if !c.Bool("dry-run") {
		verb = "removed "
		found = slices.DeleteFunc(found, func(r clean.Leftover) bool {
			failed := os.RemoveAll(r.Path)
			err = errors.Join(err, failed)
			return failed != nil
		})
	}
	if len(found) == 0 && err == nil && len(tree.Journals) > 0 {
		say("nothing to remove: no call of yours ended over %s ago", c.String("older"))
	}
	if survey.Unended > 0 {
		say("left %s that had not ended; `kaldiq list --verify` ends those that have nothing left to run", report.Count(survey.Unended, "call"))
	}
	return errors.Join(err, printReport(c, slices.Values(found), func(out *screen.Screen) {
		for _, r := range found {
			out.Verbatim("", verb+r.Path)
		}
	}))
}
