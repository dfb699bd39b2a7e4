package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/configure"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/mapping"
	"kaldiq/queue/text"
)

const mapExample = "find wav -name '*.wav' | kaldiq map -- soxi -D {}"

func mapCommand() *cli.Command {
	return kaldiFormCommand(cli.Command{
		Name:      "map",
		Usage:     "run a command for each line of stdin or point of a grid, and print the output in order",
		ArgsUsage: "[OPTIONS] -- COMMAND...",
		Description: "COMMAND is a list of arguments, as for xargs; no shell reads it. In it, {} is the\n" +
			"item, {#} its number, and {1} or {NAME} a column. With none, the item comes last.\n" +
			"Of a path, {.} drops the extension, {/} the folder, {/.} both, and {//} the name.\n" +
			"A named column may also give a resource, as in --mem {mem}. In a shell's -c script,\n" +
			"values are quoted for you. With no COMMAND, each line of stdin is one.\n\n" +
			"    " + mapExample + "\n" +
			"    kaldiq map --over lr=0.1,0.01 --over seed=1,2,3 --json -- ./train {lr} {seed}\n" +
			"    kaldiq map --wait false --dir sweep --pick failed --csv --header -- ./train {lr} < grid.csv\n" +
			"    zcat text.gz | kaldiq map --shards 40 --reduce 'sort | uniq -c' -- ./tokenise",
		Flags: new(mapArgs).flags(),
	}, runMap)
}

// perTaskOptions describe one task of the map, and so say nothing of the --reduce job.
var perTaskOptions = []string{"mem", "num-threads", "gpu", "time", "num-nodes", "task-timeout"}

func (a *mapArgs) reducerOptions() (options kaldi.Options, err error) {
	options = kaldi.Options{Short: slices.Clone(a.common.Short), Values: slices.DeleteFunc(slices.Clone(a.common.Values), func(v conf.Value) bool {
		return slices.Contains(perTaskOptions, v.Name) || v.Name == conf.Wait
	})}
	// A pipeline that has lost its first part would print nothing, and succeed.
	options.Values = slices.Insert(options.Values, 0, conf.Value{Name: "pipefail", Text: string(queue.Auto)})
	err = options.TakeAll(a.reduceOpts)
	// Its input may have changed, whatever an earlier log says.
	options.Values = append(options.Values, conf.Value{Name: "pick", Text: string(queue.PickAll)})
	return options, err
}

func newMap(args *mapArgs) (m mapping.Map, err error) {
	m = mapping.Map{Options: args.Options, Input: os.Stdin, Output: os.Stdout}
	if m.Tasks, err = configure.New(args.common, configure.NoAlias); err != nil {
		return m, err
	}
	if _, typed := args.common.Last("pick"); typed && m.Tasks.Pick != queue.PickAll && args.Dir == "" {
		return m, errors.New("--pick needs --dir, with the folder of the run to resume")
	}
	if typed, _ := args.common.Last("detach"); typed == "true" && m.Tasks.Detach == queue.On && args.Dir == "" {
		return m, errors.New("--detach needs --dir, for the same command to find its tasks again")
	}
	if m.Tasks.SubmitOnly && args.Dir == "" {
		return m, errors.New("--wait false needs --dir, where you will find the results")
	}
	if args.Dir == "" {
		m.Tasks.Detach = queue.Off
	}
	if args.Reduce != "" {
		options, err := args.reducerOptions()
		if err = cmp.Or(err, m.SetReducer(options)); err != nil {
			return m, fmt.Errorf("--reduce-opts: %w", err)
		}
	}
	return m, nil
}

func runMap(c *cli.Context) error {
	args, err := parseMapArgs(c.Args().Slice())
	var m mapping.Map
	if err == nil {
		m, err = newMap(args)
	}
	if err != nil {
		return cannotRun(err, configure.ExitStyle(args.common, configure.NoAlias))
	}
	if m.Over == nil && term.IsTerminal(int(os.Stdin.Fd())) {
		if err := m.RefuseParallelSyntax(); err != nil {
			return cannotRun(err, m.Tasks.ExitStatus)
		}
		say("reading items from the terminal, one a line, until Ctrl-D; more often they come from a pipe: %s", mapExample)
	}
	ctx, display := catchSignals(m.Tasks.ExitStatus)
	if m.Display = display; term.IsTerminal(int(os.Stdout.Fd())) {
		m.Output = display.Beside(os.Stdout)
	}
	ctx, out := watchOutput(ctx, m.Output)
	m.Output, m.Reader = out, out.watchReader()
	result, err := m.Run(ctx)
	if errors.Is(err, mapping.ErrClosed) && result.Kept == "" {
		return interruption(syscall.SIGPIPE).status(m.Tasks.ExitStatus)
	}
	status := conclude(ctx, m.Tasks.ExitStatus, err, result.Stages...)
	if dir := text.Quote(result.Kept); result.Kept != "" && !errors.Is(err, call.ErrDetached) {
		say("the work files are kept in %s; see kaldiq failures --dir %s, and add --dir %[2]s --pick failed to resume", result.Kept, dir)
	}
	return status
}
