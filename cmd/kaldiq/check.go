package main

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue/checkup"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/report/screen"
)

func checkCommand() *cli.Command {
	return kaldiFormCommand(cli.Command{
		Name:      "check",
		Usage:     "try the rules, a tiny job and --hold on this cluster",
		ArgsUsage: "[OPTIONS]",
		Description: "Run it in the recipe's folder, with the options that your $cmd has.\n" +
			"Each problem comes with its fix, and makes the exit status 1.",
	}, func(c *cli.Context) error {
		var options kaldi.Options
		if err := options.TakeAll(c.Args().Slice()); err != nil {
			return fmt.Errorf("check: %w", err)
		}
		ctx, _ := catchSignals(conf.TaskStatus)
		out, problems := screen.For(os.Stdout), 0
		styles := map[checkup.Level]screen.Style{checkup.OK: screen.Green, checkup.Note: screen.Yellow, checkup.Problem: screen.Red}
		checkup.Check(ctx, options, func(finding checkup.Finding) {
			if ctx.Err() != nil {
				return // it only says that we were interrupted
			}
			out.Prose(styles[finding.Level], fmt.Sprintf("%-9s", finding.Level), finding.Text)
			if finding.Level == checkup.Problem {
				problems++
				out.Prose(screen.Plain, "  fix:   ", finding.Fix)
			}
			_ = out.Flush() // the last one's error is returned
		})
		if signal, ok := interrupted(ctx); ok {
			return signal.status(conf.TaskStatus)
		}
		if problems > 0 {
			return exitStatus(1)
		}
		return out.Flush()
	})
}
