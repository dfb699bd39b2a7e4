package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue/text"
)

const synopsis = `Usage: kaldiq [OPTIONS] [JOB=1:N] [OPTIONS] LOG COMMAND...
       kaldiq SUBCOMMAND ...

Runs COMMAND on Slurm once for each number, and waits. The number replaces JOB
in COMMAND and in LOG. Bash runs the command, so \| makes a pipe and \> a file.
`

const examples = `Examples:
  kaldiq JOB=1:4 exp/log/hello.JOB.log echo task JOB
  kaldiq --mem 4G --retries 2 JOB=1:40 exp/log/n.JOB.log zcat JOB.gz \| wc
  find wav -name '*.wav' | kaldiq map --pack 50 -- soxi -D {}
  export train_cmd="kaldiq --hold 60s"      # in a Kaldi recipe's cmd.sh
`

// commandGroup is the subcommands for one thing that people come to do.
type commandGroup struct {
	title    string
	commands []*cli.Command
}

func commandGroups() []commandGroup {
	return []commandGroup{
		{"Run something", []*cli.Command{runCommand(), mapCommand(), explainCommand()}},
		{"See how it goes", []*cli.Command{statusCommand(), tasksCommand(), logsCommand(), failuresCommand(), listCommand(), usageCommand()}},
		{"Stop it, or carry it on", []*cli.Command{cancelCommand(), rerunCommand(), attachCommand()}},
		{"Set up and tidy", []*cli.Command{
			initCommand(), checkCommand(), linkCommand(), cleanCommand(), completionCommand(), helpCommand(), versionCommand(), manCommand(),
		}},
	}
}

func commands() (all []*cli.Command) {
	for _, group := range commandGroups() {
		all = append(all, group.commands...)
	}
	for _, command := range all {
		command.HideHelpCommand = true // "h" and "help" are good patterns
		command.OnUsageError = usageError
	}
	return all
}

func usageError(c *cli.Context, err error, _ bool) error {
	return fmt.Errorf("%w; see `kaldiq %s --help`", err, c.Command.Name)
}

// optionGroups sorts the settings likewise.
var optionGroups = []struct{ title, names string }{
	{"Choose where and how tasks run", "backend sbatch config wrapper max-jobs-run"},
	{"Deal with failures", "retries max-mem max-time task-timeout stall-timeout pick pipefail fail-fast exit-status"},
	{"Keep a long training going", "continue warn grace detach wait"},
	{"Make short tasks fast", "pack hold hold-cpus hold-gpus hold-time"},
	{"Watch", "follow progress trace"},
	{"Suit a slow or busy cluster", "poll queries-per-minute stuck-after submit-patience settle"},
}

func helpCommand() *cli.Command {
	return &cli.Command{
		Name:      "help",
		Usage:     "show this help, or a subcommand's",
		ArgsUsage: "[SUBCOMMAND]",
		Action: func(c *cli.Context) error {
			name := c.Args().First()
			switch command := c.App.Command(name); {
			case name == "":
				return printHelp()
			case command == nil:
				return unknownCommand(name)
			default:
				return printCommandHelp(command)
			}
		},
	}
}

func commandNames() (names []string) {
	for _, command := range visibleCommands() {
		names = append(names, command.Name)
	}
	return names
}

func unknownCommand(word string) error {
	return fmt.Errorf("%q is not a subcommand%s; see kaldiq help", word, text.DidYouMean("%s", word, commandNames()))
}

func asksForHelp(words []string) bool {
	return len(words) > 0 && slices.Contains([]string{"--help", "-h"}, words[0])
}

func printHelp() error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "%s\n%s", synopsis, examples)
	for _, group := range commandGroups() {
		fmt.Fprintf(out, "\n%s:\n", group.title)
		for _, command := range group.commands {
			if !command.Hidden {
				fmt.Fprintf(out, "  %-10s\t%s\n", command.Name, command.Usage)
			}
		}
	}
	fmt.Fprint(out, "\nAsk for resources (conf/slurm.conf turns these, and any that you add, into sbatch flags):\n"+
		"  --mem 4G  --num-threads 4  --gpu 1  --time 2:00:00  --name NAME  --num-nodes 2\n")
	for _, group := range optionGroups {
		fmt.Fprintf(out, "\n%s:\n", group.title)
		for name := range strings.FieldsSeq(group.names) {
			option, _ := conf.Lookup(name)
			printOptions(out, option)
		}
	}
	fmt.Fprint(out, "\nThese options are also read from KALDIQ_<OPTION> and conf/kaldiq.toml.\n")
	return out.Flush()
}

// printCommandHelp serves every subcommand: cli's own help would not know the Kaldi form's options.
func printCommandHelp(command *cli.Command) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "Usage: kaldiq %s %s\n\n%s.\n", command.Name, command.ArgsUsage, text.Capitalise(command.Usage))
	if command.Description != "" {
		fmt.Fprintf(out, "\n%s\n", command.Description)
	}
	if options := flagOptions(command); len(options) > 0 {
		fmt.Fprint(out, "\nOptions:\n")
		printOptions(out, options...)
	}
	if command.SkipFlagParsing {
		fmt.Fprint(out, "\nIt takes all the options that kaldiq help lists.\n")
	}
	return out.Flush()
}

func printOptions(out io.Writer, options ...conf.Option) {
	for _, option := range options {
		fmt.Fprintf(out, "  %s %s\t%s\n", dashed(option.Name), option.Value, describeOption(option))
	}
}

func describeOption(option conf.Option) string {
	if option.Default == "" {
		return option.Help
	}
	return option.Help + " (default: " + option.Default + ")"
}

func dashed(name string) string {
	if len(name) == 1 {
		return "-" + name
	}
	return "--" + name
}

func visibleCommands() []*cli.Command {
	return slices.DeleteFunc(commands(), func(command *cli.Command) bool { return command.Hidden })
}

// flagOptions describes a command's own flags as conf.Options does the settings. A switch has no Value.
func flagOptions(command *cli.Command) (options []conf.Option) {
	for _, flag := range command.VisibleFlags() {
		documented, ok := flag.(cli.DocGenerationFlag)
		if !ok || flag == cli.HelpFlag { // which cli adds only to the command that it runs
			continue
		}
		option := conf.Option{Name: flag.Names()[0], Help: strings.ReplaceAll(documented.GetUsage(), "`", "")}
		// cli's convention: the usage names the value between backquotes.
		if parts := strings.Split(documented.GetUsage(), "`"); len(parts) >= 3 {
			option.Value, option.Default = parts[1], documented.GetValue()
		}
		options = append(options, option)
	}
	return options
}
