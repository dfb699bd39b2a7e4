package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/configure"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/report"
	"kaldiq/queue/text"
	"kaldiq/queue/ui"
)

const kaldiForm = "[OPTIONS] [JOB=1:N] LOG COMMAND..."

func runCommand() *cli.Command {
	return kaldiFormCommand(cli.Command{
		Name:        "run",
		Usage:       "run a command once for each number, and wait",
		ArgsUsage:   kaldiForm,
		Description: "The word run is needed only if the log has a subcommand's name.",
	}, func(c *cli.Context) error { return runKaldiForm(c.Args().Slice(), configure.NoAlias) })
}

// kaldiFormCommand completes a command that takes the Kaldi form's options, and so parses its own words.
func kaldiFormCommand(command cli.Command, action cli.ActionFunc) *cli.Command {
	command.SkipFlagParsing, command.HideHelp = true, true
	command.Action = func(c *cli.Context) error {
		if asksForHelp(c.Args().Slice()) {
			return printCommandHelp(&command)
		}
		return action(c)
	}
	return &command
}

// runBare handles a command line that starts with no subcommand.
func runBare(c *cli.Context) error {
	words := c.Args().Slice()
	switch {
	case len(words) == 0:
		fmt.Fprint(os.Stderr, synopsis+"\n"+examples+"\nkaldiq help lists the options and subcommands.\n")
		return exitStatus(statusCannotRun)
	case len(words) == 1 && words[0] == "--version":
		return printVersion()
	case looksLikeSubcommand(words):
		return unknownCommand(words[0])
	}
	if err := kaldi.RefuseGuess(words, commandNames); err != nil {
		return err
	}
	return runKaldiForm(words, configure.NoAlias)
}

// looksLikeSubcommand spots "kaldiq lsit" and "kaldiq falures --json", in which the first word is no log.
func looksLikeSubcommand(words []string) bool {
	noCommand := len(words) == 1 || strings.HasPrefix(words[1], "-")
	return noCommand && !strings.ContainsAny(words[0], "-./=") && text.Nearest(words[0], commandNames()) != ""
}

func runKaldiForm(words []string, alias configure.Alias) error {
	if asksForHelp(words) {
		return printHelp()
	}
	setup, job, err := prepareKaldiForm(words, alias)
	if err != nil {
		return err
	}
	ctx, display := catchSignals(setup.ExitStatus)
	summary, err := call.Run(ctx, &setup, job, call.Listener{Display: display})
	return conclude(ctx, setup.ExitStatus, err, summary)
}

func prepareKaldiForm(words []string, alias configure.Alias) (setup configure.Setup, job *queue.Job, err error) {
	args, err := kaldi.Parse(words)
	if err == nil {
		setup, err = configure.New(args.Options, alias)
	}
	if err == nil {
		job, err = setup.NewJob(queue.Job{Tasks: args.Tasks, Var: args.Var, Log: args.Log, Command: args.Command})
	}
	if err != nil {
		return setup, nil, cannotRun(err, configure.ExitStyle(args.Options, alias))
	}
	return setup, job, nil
}

func cannotRun(err error, style conf.ExitStyle) error {
	say("%v", err)
	if style == conf.KaldiStatus {
		return exitStatus(1)
	}
	return exitStatus(statusCannotRun)
}

// conclude says what went wrong in a call's stages, if anything, and returns the exit status.
func conclude(ctx context.Context, style conf.ExitStyle, err error, stages ...ui.Summary) error {
	status := 0
	for _, stage := range stages {
		if failures := stage.Failures(); failures != "" {
			say("%s", failures)
		}
		if stops := stage.Stops(); stops != "" && err == nil {
			say("%s", stops)
		}
		if stage.Unfinished() > 0 && err == nil && ctx.Err() == nil {
			say("%s", howToLook(stage))
		}
		status = cmp.Or(status, stage.Status())
	}
	if signal, ok := interrupted(ctx); ok {
		if err != nil && !errors.Is(err, call.ErrDetached) {
			say("%v", err)
		}
		return signal.status(style)
	}
	switch {
	case err != nil:
		return cannotRun(err, style)
	case status == 0:
		return nil
	case style == conf.KaldiStatus:
		return exitStatus(1)
	}
	return exitStatus(status)
}

// howToLook is for tasks that --wait false has left to Slurm.
func howToLook(left ui.Summary) string {
	dir := text.Quote(filepath.Dir(text.NearPath(left.Job.QueueDir)))
	waits := "wait for them"
	if left.Job.Retries > 0 {
		waits = "wait, and make the retries"
	}
	return fmt.Sprintf("%s under way, and nobody is waiting\n  to look: kaldiq tasks --dir %s, or kaldiq logs --follow --dir %[2]s\n  to %s: kaldiq attach --dir %[2]s",
		report.Count(left.Unfinished(), "task"), dir, waits)
}
