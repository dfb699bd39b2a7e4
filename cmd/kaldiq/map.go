package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/mapping"
	"kaldiq/queue/text"
)

const mapExample = "find wav -name '*.wav' | kaldiq map -- soxi -D {}"

func mapCommand() *cli.Command {
	return kaldiFormCommand(cli.Command{
		Name:      "map",
		Usage:     "run a command for each line of stdin, and print the output in order",
		ArgsUsage: "[OPTIONS] -- COMMAND...",
		Description: "COMMAND is a list of arguments, as for xargs; no shell reads it. In it, {} is the\n" +
			"item, {#} its number, and {1}, {2}... its columns. With none, the item comes last.\n\n" +
			"    " + mapExample + "\n" +
			"    zcat text.gz | kaldiq map --shards 40 --reduce 'sort | uniq -c' -- ./tokenise",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "0", Usage: "items end with a NUL, and not a newline"},
			&cli.StringFlag{Name: "colsep", Usage: "split each item into columns at `TEXT`; \\t is a tab"},
			&cli.StringFlag{Name: "shards", Usage: "split stdin into `N` parts, one for each task's stdin"},
			&cli.BoolFlag{Name: "keep-going", Usage: "after a failed task, still print the others' output"},
			&cli.StringFlag{Name: "reduce", Usage: "pipe the output through this shell `COMMAND`, as one more job"},
			&cli.StringFlag{Name: "reduce-opts", Usage: "`OPTIONS` for that job, such as '--mem 32G'"},
			&cli.StringFlag{Name: "dir", Usage: "keep the work files in `DIR`; with --pick failed, resume"},
		},
	}, runMap)
}

// mapArgs is a parsed map command line.
type mapArgs struct {
	mapping.Options
	common     kaldi.Options
	reduceOpts []string
}

func parseMapArgs(words []string) (args mapArgs, err error) {
	for len(words) > 0 && strings.HasPrefix(words[0], "-") && words[0] != "--" {
		switch word := conf.Canonical(words[0]); {
		case word == "-I" || word == "-n" || word == "-L":
			return args, fmt.Errorf("%s is for xargs; here each item is one task, {} stands for it, and --pack N puts several in one job", word)
		case (word == "-j" || word == "-P") && len(words) > 1: // as in parallel and xargs
			args.common.Values, words = append(args.common.Values, conf.Value{Name: "max-jobs-run", Text: words[1]}), words[2:]
		case word == "-0" || word == "--null":
			args.Nul, words = true, words[1:]
		case word == "--keep-going" && (len(words) == 1 || words[1] != "true" && words[1] != "false" || !slices.Contains(words, "--")):
			args.KeepGoing, words = true, words[1:]
		case len(words) > 1 && words[1] == "--" && !strings.Contains(word, "=") && word != "-V" && !slices.Contains(words[2:], "--"):
			return args, fmt.Errorf("%s needs a value before the --; only -0 and --keep-going take none", word)
		default:
			if words, err = args.common.Take(words); err != nil {
				return args, err
			}
		}
	}
	if args.Command = words; len(words) > 0 && words[0] == "--" {
		args.Command = words[1:]
	}
	args.common.Values = slices.DeleteFunc(args.common.Values, func(value conf.Value) bool {
		own, bad := args.set(value)
		if bad != nil && err == nil {
			err = fmt.Errorf("--%s: %w", value.Name, bad)
		}
		return own
	})
	if err != nil {
		return args, err
	}
	return args, args.check()
}

// set applies an option if it is map's own.
func (a *mapArgs) set(value conf.Value) (own bool, err error) {
	switch value.Name {
	case "colsep":
		a.ColumnSeparator = value.Text
	case "reduce":
		a.Reduce = value.Text
	case "dir":
		a.Dir = value.Text
	case "keep-going":
		if a.KeepGoing = value.Text == "true"; !a.KeepGoing && value.Text != "false" {
			err = fmt.Errorf("%q is not one of true, false", value.Text)
		}
	case "reduce-opts":
		a.reduceOpts, err = conf.Split(value.Text)
		return true, err
	case "shards":
		if a.Shards, err = strconv.Atoi(value.Text); err != nil || a.Shards < 1 || a.Shards > queue.MaxTasks {
			err = fmt.Errorf("%q is not a whole number from 1 to 1000000; write it like 40", value.Text)
		}
	default:
		return false, nil
	}
	if err == nil && value.Text == "" {
		err = errors.New("the value is empty; is a variable unset?")
	}
	return true, err
}

func (a *mapArgs) check() error {
	switch {
	case len(a.Command) == 0:
		return errors.New("the command is missing; write it after --, like: " + mapExample)
	case a.Shards > 0 && (slices.Contains(a.Command, "{}") || a.ColumnSeparator != ""):
		return errors.New("with --shards a task reads its part on stdin, and has no item for {} or --colsep; {#} is its number")
	case a.ColumnSeparator == "" && a.Shards == 0 && slices.Contains(a.Command, "{1}"):
		return errors.New(`{1} needs columns; say what separates them, like --colsep '\t'`)
	case len(a.Command) == 1 && strings.Contains(a.Command[0], " ") && !strings.Contains(strings.Fields(a.Command[0] + " .")[0], "/"):
		return errors.New(`no shell reads the command, so leave out the quotes; for a pipe, write: sh -c 'zcat "$1" | wc' - {}`)
	case a.reduceOpts != nil && a.Reduce == "":
		return errors.New("--reduce-opts needs a --reduce command")
	}
	return nil
}

// perTaskOptions describe one task of the map, and so say nothing of the --reduce job.
var perTaskOptions = []string{"mem", "num-threads", "gpu", "time", "num-nodes", "task-timeout"}

func (a *mapArgs) reducerOptions() (options kaldi.Options, err error) {
	options = kaldi.Options{Short: slices.Clone(a.common.Short), Values: slices.DeleteFunc(slices.Clone(a.common.Values), func(v conf.Value) bool {
		return slices.Contains(perTaskOptions, v.Name)
	})}
	// A pipeline that has lost its first part would print nothing, and succeed.
	options.Values = slices.Insert(options.Values, 0, conf.Value{Name: "pipefail", Text: "true"})
	err = options.TakeAll(a.reduceOpts)
	// Its input may have changed, whatever an earlier log says.
	options.Values = append(options.Values, conf.Value{Name: "pick", Text: string(queue.PickAll)})
	return options, err
}

func newMap(args mapArgs) (m mapping.Map, err error) {
	m = mapping.Map{Options: args.Options, Input: os.Stdin, Output: os.Stdout}
	if m.Tasks, err = call.Configure(args.common, call.NoAlias); err != nil {
		return m, err
	}
	if _, typed := args.common.Last("pick"); typed && m.Tasks.Pick != queue.PickAll && args.Dir == "" {
		return m, errors.New("--pick needs --dir, with the folder of the run to resume")
	}
	if args.Reduce != "" {
		options, err := args.reducerOptions()
		if err == nil {
			m.Reducer, err = call.Configure(options, call.NoAlias)
		}
		if err != nil {
			return m, fmt.Errorf("--reduce-opts: %w", err)
		}
	}
	return m, nil
}

func runMap(words []string) error {
	args, err := parseMapArgs(words)
	var m mapping.Map
	if err == nil {
		m, err = newMap(args)
	}
	if err != nil {
		return cannotRun(err, call.ExitStyle(args.common, call.NoAlias))
	}
	if term.IsTerminal(int(os.Stdin.Fd())) {
		say("reading items from the terminal, one a line, until Ctrl-D; more often they come from a pipe: %s", mapExample)
	}
	ctx, display := catchSignals(m.Tasks.ExitStatus)
	if m.Display = display; term.IsTerminal(int(os.Stdout.Fd())) {
		m.Output = display.Beside(os.Stdout)
	}
	m.ReaderGone = readerGone()
	result, err := m.Run(ctx)
	if errors.Is(err, mapping.ErrClosed) && result.Kept == "" {
		return interruption(syscall.SIGPIPE).status(m.Tasks.ExitStatus)
	}
	status := conclude(ctx, m.Tasks.ExitStatus, err, result.Stages...)
	if dir := text.Quote(result.Kept); result.Kept != "" {
		say("the work files are kept in %s; see kaldiq failures --dir %s, and add --dir %[2]s --pick failed to resume", result.Kept, dir)
	}
	return status
}

// readerGone is closed when stdout is a pipe whose reader has gone. Waiting
// for our next write to fail could leave tasks running for hours.
func readerGone() <-chan struct{} {
	gone := make(chan struct{})
	go func() {
		stdout := []unix.PollFd{{Fd: int32(syscall.Stdout)}}
		for {
			if _, err := unix.Poll(stdout, -1); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		if stdout[0].Revents&unix.POLLERR != 0 {
			close(gone)
		}
	}()
	return gone
}
