package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"os"
	"regexp"
	"runtime/debug"
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"

	"kaldiq/queue/report"
	"kaldiq/queue/report/screen"
	"kaldiq/queue/text"
)

// reportHeapBytes is where the collector stops letting the heap double: reports
// run on login nodes, which ration memory. A larger report still works.
const reportHeapBytes = 72 << 20

// reportCommand completes a command that takes [--dir DIR] [--json] [PATTERN]
// besides its own flags, and acts on the journals that those select.
func reportCommand(command cli.Command, action func(*cli.Context, *report.Tree) error) *cli.Command {
	command.ArgsUsage = "[PATTERN]"
	command.Description += "\n\nPATTERN is a regular expression, searched for in each experiment's path."
	command.HideHelpCommand = true // "h" and "help" are good patterns
	command.Flags = append([]cli.Flag{
		&cli.StringFlag{Name: "dir", Value: ".", Usage: "search `DIR` for experiments", TakesFile: true},
		&cli.BoolFlag{Name: "json", Usage: "print one JSON object a line", DisableDefaultText: true},
	}, command.Flags...)
	command.OnUsageError = func(_ *cli.Context, err error, _ bool) error {
		return fmt.Errorf("%w; see `kaldiq %s --help`", err, command.Name)
	}
	command.Action = func(c *cli.Context) error {
		if err := parseFlagsAfterPattern(c); err != nil {
			return command.OnUsageError(c, err, true)
		}
		if c.Bool("help") {
			return cli.ShowSubcommandHelp(c)
		}
		if c.Args().Present() && c.Args().First() == "" {
			return errors.New("the pattern is empty; is a variable unset? For every experiment, leave it out")
		}
		pattern, err := compilePattern(c.Args().First())
		if err != nil {
			return fmt.Errorf("the pattern %q is not a regular expression (%w); write .* for any text", c.Args().First(), err)
		}
		debug.SetMemoryLimit(reportHeapBytes)
		warnings := skipWarnings{}
		defer warnings.finish()
		tree, err := report.Find(c.String("dir"), pattern, warnings.warn)
		if err != nil {
			return fmt.Errorf("%w; --dir takes a folder that holds experiments", err)
		}
		sayIfNothingFound(tree, pattern)
		return action(c, tree)
	}
	return &command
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

// compilePattern also takes a path as a shell completes it: ./exp/mono/
func compilePattern(pattern string) (*regexp.Regexp, error) {
	if rest, ok := strings.CutPrefix(pattern, "./"); ok {
		pattern = "^" + rest
	}
	if rest, ok := strings.CutSuffix(pattern, "/"); ok && !strings.HasSuffix(rest, `\`) {
		pattern = rest + "(/|$)"
	}
	return regexp.Compile(pattern)
}

// parseFlagsAfterPattern takes up where cli stops: at the first word that is no flag.
func parseFlagsAfterPattern(c *cli.Context) error {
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
	if err := late.Parse(c.Args().Tail()); err != nil {
		return err
	}
	if late.NArg() > 0 {
		return fmt.Errorf("%q is a second pattern: write one, in quotes, such as 'mono|tri1'", late.Arg(0))
	}
	return nil
}

func sayIfNothingFound(tree *report.Tree, pattern *regexp.Regexp) {
	switch {
	case len(tree.Journals) > 0:
	case tree.Unmatched > 0:
		say("no experiment matches %q; `kaldiq list` shows the %d under %q", pattern, tree.Unmatched, tree.Dir)
	default:
		say("found no journals (q/*.jsonl) under %q; run this in the recipe's folder, or give --dir", tree.Dir)
	}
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

// printJSONLines prints one object a line, and returns how many.
func printJSONLines[Object any](objects iter.Seq[Object]) (int, error) {
	out := bufio.NewWriter(os.Stdout)
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	printed := 0
	for object := range objects {
		line.Reset()
		if err := encoder.Encode(object); err != nil {
			return printed, err
		}
		if _, err := out.Write(escapeHighControls(line.Bytes())); err != nil {
			return printed, err
		}
		printed++
	}
	return printed, out.Flush()
}

// escapeHighControls escapes the control characters that JSON allows and terminals obey.
func escapeHighControls(line []byte) []byte {
	isHighControl := func(r rune) bool { return r > '~' && unicode.IsControl(r) }
	if !bytes.ContainsFunc(line, isHighControl) {
		return line
	}
	var escaped []byte
	for _, r := range string(line) {
		if isHighControl(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = append(escaped, string(r)...)
		}
	}
	return escaped
}

// printOnScreen gives draw the screen of stdout.
func printOnScreen(draw func(*screen.Screen)) error {
	out := screen.For(os.Stdout)
	draw(out)
	return out.Flush()
}
