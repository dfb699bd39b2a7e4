// Command kaldiq runs commands on Slurm, in the place of Kaldi's slurm.pl.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue/configure"
	"kaldiq/queue/hold"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
	"kaldiq/queue/text"
)

// statusCannotRun is the exit status when nothing could run, as in env(1) and timeout(1).
const statusCannotRun = 125

// exitStatus ends the program with this status; whatever there was to say has been said.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	runner.Main()
	var err error
	switch name := programName(); {
	case len(os.Args) == 4 && os.Args[1] == runner.KeeperFlag:
		hold.Keep(os.Args[2], os.Args[3])
	case name == "slurm.pl", name == "queue.pl":
		err = runKaldiForm(os.Args[1:], configure.SlurmPl)
	case name == "stdout.pl":
		err = runKaldiForm(os.Args[1:], configure.StdoutPl)
	case name == "run.pl":
		err = runKaldiForm(os.Args[1:], configure.RunPl)
	default:
		err = newApp().Run(os.Args)
	}
	var status exitStatus
	if err != nil && !errors.As(err, &status) {
		say("%v", err)
		status = statusCannotRun
	}
	os.Exit(int(status))
}

func newApp() *cli.App {
	cli.HelpPrinter = func(_ io.Writer, _ string, about any) { // it has no place for an error
		if command, ok := about.(*cli.Command); ok {
			_ = printCommandHelp(command)
		} else {
			_ = printHelp()
		}
	}
	return &cli.App{
		Name:     "kaldiq",
		Commands: commands(),
		// cli cannot collect options that it does not know, and the rules may name any.
		SkipFlagParsing: true,
		HideHelpCommand: true,
		Action:          runBare,
		// The default would call os.Exit for some errors, behind main's back.
		ExitErrHandler: func(*cli.Context, error) {},
	}
}

// newSlurm returns the client of a subcommand that takes no settings on its command line.
func newSlurm() (*slurm.Client, error) {
	settings := conf.Defaults()
	err := settings.Load()
	return configure.NewSlurm(settings), err
}

// programName is the name that we were called by: kaldiq, or a link such as slurm.pl.
func programName() string { return filepath.Base(os.Args[0]) }

// say prints a message on stderr. Messages quote logs, Slurm and file names,
// none of which may drive the terminal.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, text.Printable(programName()+": "+fmt.Sprintf(format, args...)))
}
