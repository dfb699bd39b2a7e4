package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/mapping"
)

// mapArgs is a parsed map command line.
type mapArgs struct {
	mapping.Options
	common     kaldi.Options
	reduceOpts []string
}

// mapFlag is one of map's own options, for both parsing and help. It has either a switch or a setter.
type mapFlag struct {
	name, alias string
	// usage names the value between backquotes.
	usage string
	on    *bool
	set   func(value string) error
	// yields says that a site's rule of the same name comes first, as it did before there was such a flag.
	yields bool
	// mayBeEmpty is for a list, which a script may well pass on from a variable.
	mayBeEmpty bool
}

func (a *mapArgs) flags() []mapFlag {
	store := func(to *string) func(string) error {
		return func(value string) error { *to = value; return nil }
	}
	return []mapFlag{
		{name: "over", usage: "run for each value in `NAME=A,B` or NAME=range(0,3); repeat it for a grid", set: a.AddAxis, yields: true},
		{name: "csv", usage: "items are rows of CSV, with commas, semicolons or tabs", on: &a.CSV, yields: true},
		{name: "header", usage: "the first row names the columns", on: &a.Header, yields: true},
		{name: "colsep", usage: "split each item into columns at `TEXT`; \\t is a tab, and a space any blanks", set: func(value string) error {
			a.Separator = strings.ReplaceAll(value, `\t`, "\t")
			return nil
		}},
		{name: "0", alias: "null", usage: "items end with a NUL, and not a newline", on: &a.Nul},
		{name: "shards", usage: "split stdin into `N` parts, one for each task's stdin", set: func(value string) (err error) {
			if a.Shards, err = strconv.Atoi(value); err != nil || a.Shards < 1 || a.Shards > queue.MaxTasks {
				return fmt.Errorf("%q is not a whole number from 1 to 1000000; write it like 40", value)
			}
			return nil
		}},
		{name: "I", usage: "make `TEXT` the only placeholder, for a command with braces of its own", set: store(&a.Placeholder)},
		{name: "j", alias: "P", usage: "run at most `N` tasks at once, like --max-jobs-run; so does -P", set: func(value string) error {
			a.common.Values = append(a.common.Values, conf.Value{Name: "max-jobs-run", Text: value})
			return nil
		}},
		{name: "tag", usage: "put the item and a tab before each line of output", on: &a.Tag, yields: true},
		{name: "json", usage: "print a line of JSON for each item", on: &a.JSON, yields: true},
		{name: "dry-run", usage: "print the commands, and run nothing", on: &a.DryRun, yields: true},
		{name: "keep-going", usage: "after a failed task, still print the others' output", on: &a.KeepGoing},
		{name: "reduce", usage: "pipe the output through this shell `COMMAND`, as one more job", set: store(&a.Reduce)},
		{name: "reduce-opts", usage: "`OPTIONS` for that job, such as '--mem 32G'", mayBeEmpty: true, set: func(value string) (err error) {
			a.reduceOpts, err = conf.Split(value)
			return err
		}},
		{name: "dir", usage: "keep the work files in `DIR`; with --pick failed, resume", set: store(&a.Dir)},
	}
}

func mapHelpFlags() (flags []cli.Flag) {
	for _, flag := range new(mapArgs).flags() {
		if flag.on != nil {
			flags = append(flags, &cli.BoolFlag{Name: flag.name, Usage: flag.usage})
		} else {
			flags = append(flags, &cli.StringFlag{Name: flag.name, Usage: flag.usage})
		}
	}
	return flags
}

// match returns what is joined to the flag in a word such as --dir=x or -j4.
func (f mapFlag) match(word string) (value string, joined, found bool) {
	for _, name := range []string{f.name, f.alias} {
		switch {
		case len(name) > 1:
			if option, value, joined := strings.Cut(word, "="); conf.Canonical(option) == "--"+name {
				return value, joined, true
			}
		case name != "":
			if value, found := strings.CutPrefix(word, "-"+name); found && (value == "" || f.set != nil) {
				return strings.TrimPrefix(value, "="), value != "", true
			}
		}
	}
	return "", false, false
}

// take reads the flag that words starts with, and returns the words after it.
func (f mapFlag) take(words []string) (rest []string, err error) {
	value, given, _ := f.match(words[0])
	rest = words[1:]
	// Without a -- to come, true or false would be the command.
	if !given && len(rest) > 0 && (f.set != nil || len(f.name) > 1 && (rest[0] == "true" || rest[0] == "false") && slices.Contains(rest, "--")) {
		value, given, rest = rest[0], true, rest[1:]
	}
	switch {
	case f.on != nil && given && value != "true" && value != "false":
		err = fmt.Errorf("%q is not one of true, false", value)
	case f.on != nil:
		*f.on = value != "false"
	case !given:
		return nil, fmt.Errorf("%s needs a value", words[0])
	case value == "" && !f.mayBeEmpty:
		err = errors.New("the value is empty; is a variable unset?")
	default:
		err = f.set(value)
	}
	if err != nil {
		return rest, fmt.Errorf("%s: %w", dashed(f.name), err)
	}
	return rest, nil
}

// parseMapArgs reads on after a bad value, since a later --exit-status says how to fail.
func parseMapArgs(words []string) (*mapArgs, error) {
	args := &mapArgs{}
	flags, rules := args.flags(), sync.OnceValue(func() *conf.Rules { return rulesFor(words) })
	find := func(word string) (mapFlag, bool) {
		for _, flag := range flags {
			if _, _, found := flag.match(word); found && (!flag.yields || !rules().Has(flag.name)) {
				return flag, true
			}
		}
		return mapFlag{}, false
	}
	var firstErr error
	rest := words
	for len(rest) > 0 && strings.HasPrefix(rest[0], "-") && rest[0] != "--" {
		var err error
		switch flag, isOwn := find(rest[0]); {
		case isForXargs(rest[0]):
			rest, err = nil, fmt.Errorf("%s is for xargs; here each item is one task, and --pack N puts several in one job", rest[0])
		case isOwn:
			rest, err = withValueChecked(rest, flag.take)
		default:
			rest, err = withValueChecked(rest, args.common.Take)
		}
		firstErr = cmp.Or(firstErr, err)
	}
	if args.Command = rest; len(rest) > 0 && rest[0] == "--" {
		args.Command = rest[1:]
		if len(args.Command) == 0 { // as when a variable is unset, and the items must not be run
			firstErr = cmp.Or(firstErr, errNoCommand)
		}
	}
	return args, cmp.Or(firstErr, args.takeColumnOptions(), args.check())
}

var errNoCommand = errors.New("the command is missing; write it after --, like: " + mapExample + "; for a file of commands, leave out the --")

func isForXargs(word string) bool {
	letter := strings.TrimRight(word, "0123456789")
	return letter == "-n" || letter == "-L"
}

// withValueChecked refuses an option that has taken the -- for its value, or, as a switch of xargs or parallel would, the next option.
func withValueChecked(words []string, take func([]string) ([]string, error)) ([]string, error) {
	rest, err := take(words)
	switch option := words[0]; {
	case len(words) < 2 || len(rest) == len(words)-1:
	case words[1] == "--" && !slices.Contains(words[2:], "--"):
		return nil, fmt.Errorf("%s needs a value before the --; kaldiq map --help shows which options take none", option)
	case !strings.HasPrefix(option, "--") && option != "-I" && regexp.MustCompile(`^(--[a-z]|-[0IjP])`).MatchString(words[1]):
		return nil, fmt.Errorf("%s needs a value, and %s is the next option; kaldiq map --help shows which options take none", option, words[1])
	}
	return rest, err
}

// rulesFor finds a command line's rules before it has been parsed. Configure reports whatever is wrong with them.
func rulesFor(words []string) *conf.Rules {
	settings := conf.Defaults()
	_ = settings.Load()
	for i := 0; i < len(words) && words[i] != "--"; i++ {
		if path, joined := strings.CutPrefix(words[i], "--config="); joined {
			settings.Config = path
		} else if i > 0 && words[i-1] == "--config" {
			settings.Config = words[i]
		}
	}
	if rules, err := conf.LoadRules(settings.Config); err == nil {
		return rules
	}
	return conf.Builtin()
}

// takeColumnOptions sets aside the options such as --mem {mem}, which differ from item to item.
func (a *mapArgs) takeColumnOptions() (err error) {
	if !a.Header && a.Over == nil {
		return nil
	}
	a.common.Values = slices.DeleteFunc(a.common.Values, func(option conf.Value) bool {
		if !mapping.MayHavePlaceholder(option.Text) {
			return false
		}
		if conf.IsSetting(option.Name) && option.Name != "sbatch" {
			err = cmp.Or(err, fmt.Errorf("--%s is for the whole map, and cannot come from a column; a resource such as --mem or --gpu can", option.Name))
		}
		a.FromColumns = append(a.FromColumns, option)
		return true
	})
	return err
}

func (a *mapArgs) check() error {
	hasColumns := a.CSV || a.Separator != ""
	switch {
	case len(a.Command) == 0 && (hasColumns || a.Over != nil || a.Shards > 0 || a.Placeholder != "" || term.IsTerminal(int(os.Stdin.Fd()))):
		return errNoCommand
	case a.Over != nil && (hasColumns || a.Header || a.Nul || a.Shards > 0):
		return errors.New("--over makes the items and reads no stdin, so it does not go with --csv, --header, --colsep, -0 or --shards")
	case a.Shards > 0 && (slices.Contains(a.Command, "{}") || hasColumns || a.Header || a.Placeholder != ""):
		return errors.New("with --shards a task reads its part on stdin, and has no item for {}, -I or columns; {#} is its number")
	case a.Header && !hasColumns:
		return errors.New(`--header needs columns; add --csv, or say what separates them, like --colsep '\t'`)
	case a.CSV && a.Nul:
		return errors.New("rows of CSV end with a newline, so --csv does not go with -0")
	case a.CSV && a.Separator != "" && !mapping.IsCSVSeparator(a.Separator):
		return fmt.Errorf("with --csv, --colsep is one character, like ';', and not %q", a.Separator)
	case a.Tag && a.JSON:
		return errors.New("a record of --json has its item already; leave out --tag")
	case !hasColumns && a.Over == nil && a.Shards == 0 && a.Placeholder == "" && slices.Contains(a.Command, "{1}"):
		return errors.New(`{1} needs columns; add --csv, or say what separates them, like --colsep '\t'`)
	case len(a.Command) == 1 && strings.Contains(a.Command[0], " ") && !strings.Contains(strings.Fields(a.Command[0] + " .")[0], "/"):
		return errors.New(`no shell reads the command, so leave out the quotes; for a pipe, write: sh -c 'zcat "$1" | wc' - {}`)
	case a.reduceOpts != nil && a.Reduce == "":
		return errors.New("--reduce-opts needs a --reduce command")
	}
	return nil
}
