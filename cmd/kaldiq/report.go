package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"

	"kaldiq/queue"
	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
	"kaldiq/queue/text"
)

// reportHeapBytes is where the collector stops letting the heap double: reports
// run on login nodes, which ration memory. A larger report still works.
const reportHeapBytes = 72 << 20

func dirFlag() cli.Flag {
	return &cli.StringFlag{Name: "dir", Value: ".", Usage: "search `DIR` for experiments"}
}

func jsonFlag() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print one JSON object a line"} }

func taskFlag() cli.Flag {
	return &cli.StringFlag{Name: "task", Usage: "take only the tasks in `SET`, like 3 or 1-4,7"}
}

// reportCommand completes a command that takes [--dir DIR] [PATTERN]
// besides its own flags, and acts on the journals that those select.
func reportCommand(command cli.Command, action func(*cli.Context, *report.Tree) error) *cli.Command {
	command.ArgsUsage = "[PATTERN]"
	command.Description += "\n\nPATTERN is a regular expression, searched for in each experiment's path."
	command.Flags = slices.Insert(command.Flags, 0, dirFlag())
	command.Action = func(c *cli.Context) error {
		rest, err := parseFlagsAfterPattern(c)
		if err != nil {
			return usageError(c, err, true)
		} else if c.Bool("help") {
			return printCommandHelp(&command)
		}
		debug.SetMemoryLimit(reportHeapBytes)
		return withTree(c, rest, func(tree *report.Tree) error { return action(c, tree) })
	}
	return &command
}

// withTree acts on what --dir, --task and a pattern select.
func withTree(c *cli.Context, patterns []string, action func(*report.Tree) error) error {
	pattern, err := compilePattern(patterns)
	if err != nil {
		return err
	}
	warnings := skipWarnings{}
	defer warnings.finish()
	tree, err := report.Find(c.String("dir"), pattern, warnings.warn)
	if err != nil {
		return fmt.Errorf("%w; --dir takes a folder that holds experiments", err)
	}
	if c.IsSet("task") {
		if tree.Chosen, err = queue.ParseTasks(c.String("task")); err != nil {
			return fmt.Errorf("--task: %w", err)
		}
	}
	switch {
	case len(tree.Journals) > 0:
	case tree.Unmatched() > 0:
		say("no experiment matches %q; `kaldiq list` shows the %d under %q", pattern, tree.Unmatched(), tree.Dir)
	default:
		say("found no journals (q/*.jsonl) under %q; run this in the recipe's folder, or give --dir", tree.Dir)
	}
	return action(tree)
}

// sameSelection is the line that has another subcommand act on the experiments that this one was given.
func sameSelection(c *cli.Context, subcommand string) string {
	words := []string{"kaldiq", subcommand}
	if c.IsSet("dir") {
		words = append(words, "--dir", c.String("dir"))
	}
	if strings.HasPrefix(c.Args().First(), "-") {
		words = append(words, "--")
	}
	if c.Args().Present() {
		words = append(words, c.Args().First())
	}
	return text.QuoteAll(words)
}

// compilePattern also takes a path as a shell completes it: ./exp/mono/. Without a pattern it returns nil.
func compilePattern(typed []string) (*regexp.Regexp, error) {
	switch {
	case len(typed) == 0:
		return nil, nil
	case len(typed) > 1:
		return nil, fmt.Errorf("%q is a second pattern: write one, in quotes, such as 'mono|tri1'", typed[1])
	case typed[0] == "":
		return nil, errors.New("the pattern is empty; is a variable unset? For every experiment, leave it out")
	}
	pattern := typed[0]
	if rest, ok := strings.CutPrefix(pattern, "./"); ok {
		pattern = "^" + rest
	}
	if rest, ok := strings.CutSuffix(pattern, "/"); ok && !strings.HasSuffix(rest, `\`) {
		pattern = rest + "(/|$)"
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("the pattern %q is not a regular expression (%w); write .* for any text", typed[0], err)
	}
	return compiled, nil
}

// parseFlagsAfterPattern takes up where cli stops: at the first word that is no flag.
func parseFlagsAfterPattern(c *cli.Context) (patterns []string, err error) {
	if !c.Args().Present() {
		return nil, nil
	}
	late := flag.NewFlagSet(c.Command.Name, flag.ContinueOnError)
	late.SetOutput(io.Discard)
	for _, known := range c.Command.Flags {
		define := late.Func
		if _, isSwitch := known.(*cli.BoolFlag); isSwitch {
			define = late.BoolFunc
		}
		for _, name := range known.Names() {
			define(name, "", func(value string) error { return c.Set(known.Names()[0], value) })
		}
	}
	err = late.Parse(c.Args().Tail())
	return append([]string{c.Args().First()}, late.Args()...), err
}

// skipWarnings says each warning once, and only so many that the report stays in sight.
type skipWarnings map[string]bool

const maxSkipWarnings = 10

func (said skipWarnings) warn(err error) {
	if message := err.Error(); !said[message] {
		if said[message] = true; len(said) <= maxSkipWarnings {
			say("warning: %s", message)
		}
	}
}

func (said skipWarnings) finish() {
	if more := len(said) - maxSkipWarnings; more > 0 {
		say("warning: skipped %d more; a narrower --dir names them", more)
	}
}

// printReport prints the objects with --json, and otherwise gives draw the screen of stdout.
func printReport[Object any](c *cli.Context, objects iter.Seq[Object], draw func(*screen.Screen)) error {
	if c.Bool("json") {
		return printJSONLines(objects)
	}
	out := screen.For(os.Stdout)
	draw(out)
	return out.Flush()
}

func printJSONLines[Object any](objects iter.Seq[Object]) error {
	out := bufio.NewWriter(os.Stdout)
	encoder := json.NewEncoder(controlEscaper{out})
	encoder.SetEscapeHTML(false)
	for object := range objects {
		if err := encoder.Encode(object); err != nil {
			return err
		}
	}
	return out.Flush()
}

// controlEscaper escapes the control characters that JSON allows and terminals obey.
type controlEscaper struct{ to *bufio.Writer }

func (e controlEscaper) Write(line []byte) (_ int, err error) {
	for _, r := range string(line) {
		if r > '~' && unicode.IsControl(r) {
			_, err = fmt.Fprintf(e.to, `\u%04x`, r)
		} else {
			_, err = e.to.WriteRune(r)
		}
	}
	return len(line), err // a bufio.Writer keeps its first
}
