package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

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

// setter is a flag whose value a function reads.
type setter func(value string) error

func (s setter) Set(value string) error { return s(value) }

func (setter) String() string { return "" }

// flags are map's own. They come among the Kaldi form's options, so cli cannot read the command line for them.
func (a *mapArgs) flags() []cli.Flag {
	return []cli.Flag{
		&cli.GenericFlag{Name: "over", Usage: "run for each value in `NAME=A,B` or NAME=range(0,3); repeat it for a grid", Value: setter(a.AddAxis)},
		&cli.BoolFlag{Name: "csv", Usage: "items are rows of CSV, with commas, semicolons or tabs", Destination: &a.CSV},
		&cli.BoolFlag{Name: "header", Usage: "the first row names the columns", Destination: &a.Header},
		&cli.GenericFlag{Name: "colsep", Usage: "split each item into columns at `TEXT`; \\t is a tab, and a space any blanks", Value: setter(func(value string) error {
			a.Separator = strings.ReplaceAll(value, `\t`, "\t")
			return nil
		})},
		&cli.BoolFlag{Name: "0", Aliases: []string{"null"}, Usage: "items end with a NUL, and not a newline", Destination: &a.Nul},
		&cli.GenericFlag{Name: "shards", Usage: "split stdin into `N` parts, one for each task's stdin", Value: setter(func(value string) (err error) {
			if a.Shards, err = strconv.Atoi(value); err != nil || a.Shards < 1 || a.Shards > queue.MaxTasks {
				return fmt.Errorf("%q is not a whole number from 1 to 1000000; write it like 40", value)
			}
			return nil
		})},
		&cli.StringFlag{Name: "I", Usage: "make `TEXT` the only placeholder, for a command with braces of its own", Destination: &a.Placeholder},
		&cli.GenericFlag{Name: "j", Aliases: []string{"P"}, Usage: "run at most `N` tasks at once, like --max-jobs-run; so does -P", Value: setter(func(value string) error {
			return a.common.TakeAll([]string{"--max-jobs-run", value})
		})},
		&cli.BoolFlag{Name: "tag", Usage: "put the item and a tab before each line of output", Destination: &a.Tag},
		&cli.BoolFlag{Name: "json", Usage: "print a line of JSON for each item", Destination: &a.JSON},
		&cli.BoolFlag{Name: "dry-run", Usage: "print the commands, and run nothing", Destination: &a.DryRun},
		&cli.BoolFlag{Name: "keep-going", Usage: "after a failed task, still print the others' output", Destination: &a.KeepGoing},
		&cli.StringFlag{Name: "reduce", Usage: "pipe the output through this shell `COMMAND`, as one more job", Destination: &a.Reduce},
		&cli.GenericFlag{Name: "reduce-opts", Usage: "`OPTIONS` for that job, such as '--mem 32G'", Value: setter(func(value string) (err error) {
			a.reduceOpts, err = conf.Split(value)
			return err
		})},
		&cli.StringFlag{Name: "dir", Usage: "keep the work files in `DIR`; with --pick failed, resume", Destination: &a.Dir},
	}
}

// yields reports whether a flag gives way to a site's rule of the same name, which worked before there was such a flag.
func yields(own *flag.Flag, words []string) bool {
	return slices.Contains([]string{"over", "csv", "header", "tag", "json", "dry-run"}, own.Name) && rulesFor(words).Has(own.Name)
}

// cutOption splits a word such as --dir=x or -j4.
func cutOption(word string) (option, value string, joined bool) {
	if len(word) > 2 && word[1] != '-' {
		return word[:2], strings.TrimPrefix(word[2:], "="), true
	}
	option, value, joined = strings.Cut(word, "=")
	return conf.Canonical(option), value, joined
}

// takeFlag reads the flag that words starts with, and returns the words after it.
func takeFlag(own *flag.Flag, words []string) (rest []string, err error) {
	option, value, given := cutOption(words[0])
	_, isSwitch := own.Value.(interface{ IsBoolFlag() bool })
	rest = words[1:]
	// Without a -- to come, true or false would be the command.
	if !given && len(rest) > 0 && (!isSwitch || option != "-0" && (rest[0] == "true" || rest[0] == "false") && slices.Contains(rest, "--")) {
		value, given, rest = rest[0], true, rest[1:]
	}
	switch {
	case isSwitch && !given:
		err = own.Value.Set("true")
	case isSwitch && value != "true" && value != "false":
		err = fmt.Errorf("%q is not one of true, false", value)
	case !given:
		return nil, fmt.Errorf("%s needs a value", words[0])
	case value == "" && option != "--reduce-opts": // a script may well pass on an empty list
		err = errors.New("the value is empty; is a variable unset?")
	default:
		err = own.Value.Set(value)
	}
	if err != nil {
		return rest, fmt.Errorf("%s: %w", option, err)
	}
	return rest, nil
}

// parseMapArgs reads on after a bad value, since a later --exit-status says how to fail.
func parseMapArgs(words []string) (*mapArgs, error) {
	args, flags := &mapArgs{}, new(flag.FlagSet)
	for _, own := range args.flags() {
		_ = own.Apply(flags) // which fails only over a variable or a file, and these have none
	}
	var firstErr error
	rest := words
	for len(rest) > 0 && strings.HasPrefix(rest[0], "-") && rest[0] != "--" {
		option, _, _ := cutOption(rest[0])
		take := args.common.Take
		if own := flags.Lookup(strings.TrimLeft(option, "-")); own != nil && dashed(own.Name) == option && !yields(own, words) {
			take = func(words []string) ([]string, error) { return takeFlag(own, words) }
		}
		after, err := take(rest)
		firstErr = cmp.Or(firstErr, refuseMisread(rest, after), err)
		rest = after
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

// refuseMisread is for xargs's options, and for one that has taken the -- for its value
// or, as a switch of xargs or parallel would, the next option. It takes the words before and after it was read.
func refuseMisread(words, rest []string) error {
	switch option := words[0]; {
	case regexp.MustCompile(`^-[nL]\d*$`).MatchString(option):
		return fmt.Errorf("%s is for xargs; here each item is one task, and --pack N puts several in one job", option)
	case len(words) < 2 || len(rest) == len(words)-1:
	case words[1] == "--" && !slices.Contains(words[2:], "--"):
		return fmt.Errorf("%s needs a value before the --; kaldiq map --help shows which options take none", option)
	case !strings.HasPrefix(option, "--") && option != "-I" && regexp.MustCompile(`^(--[a-z]|-[0IjP])`).MatchString(words[1]):
		return fmt.Errorf("%s needs a value, and %s is the next option; kaldiq map --help shows which options take none", option, words[1])
	}
	return nil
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
