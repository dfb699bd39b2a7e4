package main

import (
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/text"
)

var (
	//go:embed completion.bash
	bashCompletion string
	//go:embed completion.zsh
	zshCompletion string
)

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print the script that completes kaldiq's words in a shell",
		ArgsUsage: "bash|zsh",
		Description: "In ~/.bashrc: eval \"$(kaldiq completion bash)\"\n" +
			"In ~/.zshrc, after compinit: eval \"$(kaldiq completion zsh)\"",
		Action: func(c *cli.Context) (err error) {
			switch args := c.Args().Slice(); {
			case slices.Equal(args, []string{"bash"}):
				_, err = fmt.Print(bashCompletion)
			case slices.Equal(args, []string{"zsh"}):
				_, err = fmt.Print(zshCompletion)
			case len(args) > 1 && args[0] == "next": // what those scripts call
				kind, words := nextWords(args[1:len(args)-1], args[len(args)-1])
				_, err = fmt.Println(text.Printable(strings.Join(slices.Insert(words, 0, string(kind)), "\n")))
			default:
				err = errors.New("completion takes bash or zsh, like `kaldiq completion bash`")
			}
			return err
		},
	}
}

// completionKind is the first line of an answer to a shell.
type completionKind string

// All but completeWords are named as for bash's compgen -A, and left to the shell.
const (
	completeWords     completionKind = "words"
	completeFile      completionKind = "file"
	completeDirectory completionKind = "directory"
	completeCommand   completionKind = "command"
)

// wordsStarting takes each WORD or WORD:DESCRIPTION.
func wordsStarting(prefix string, words []string) []string {
	return slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, prefix) })
}

// nextWords completes current, which follows the words in typed.
func nextWords(typed []string, current string) (completionKind, []string) {
	if option, value, found := strings.Cut(current, "="); found && strings.HasPrefix(option, "--") {
		typed, current = append(slices.Clip(typed), option), value
	}
	var names []string
	for _, command := range visibleCommands() {
		if len(typed) > 0 && command.HasName(typed[0]) {
			return nextInCommand(command, typed[1:], current)
		}
		names = append(names, command.Name+":"+command.Usage)
	}
	if subcommands := wordsStarting(current, names); len(typed) == 0 && len(subcommands) > 0 {
		return completeWords, subcommands
	}
	return nextInCommand(&cli.Command{SkipFlagParsing: true}, typed, current)
}

func nextInCommand(command *cli.Command, typed []string, current string) (completionKind, []string) {
	options := flagOptions(command)
	// Commands that parse their own words take those of the Kaldi form.
	if command.SkipFlagParsing {
		options = slices.Concat(options, conf.Options, ruleOptions())
	}
	operands, wanted := skipOptions(options, typed)
	// Where the usage has no "--", the log comes before the command.
	commandAt := 1
	if strings.Contains(command.ArgsUsage, "-- ") {
		commandAt = 0
	}
	switch {
	case wanted != nil:
		return nextValue(wanted.Value, current)
	case strings.HasPrefix(current, "-") && (len(operands) == 0 || !command.SkipFlagParsing):
		var words []string
		for _, option := range options {
			words = append(words, dashed(option.Name)+":"+option.Help)
		}
		return completeWords, wordsStarting(current, words)
	case command.SkipFlagParsing && len(operands) == commandAt:
		return completeCommand, nil
	case command.SkipFlagParsing:
		return completeFile, nil
	case len(operands) == 0:
		return nextValue(command.ArgsUsage, current)
	}
	return completeWords, nil
}

// skipOptions returns the words from the first operand on, or else the option that still lacks its value.
func skipOptions(options []conf.Option, words []string) (operands []string, wanted *conf.Option) {
	for len(words) > 0 {
		word := words[0]
		option := conf.Option{Value: "VALUE"}
		if i := slices.IndexFunc(options, func(o conf.Option) bool { return "--"+o.Name == conf.Canonical(word) }); i >= 0 {
			option = options[i]
		}
		isRange := !strings.HasPrefix(word, "-") && strings.Contains(word, "=") && !strings.Contains(word, "/")
		switch {
		case word == "--":
			return words[1:], nil
		case option.Value == "", word == "-0", isRange:
			words = words[1:]
		case !strings.HasPrefix(word, "-"):
			return words, nil
		default:
			var err error
			if words, err = new(kaldi.Options).Take(words); err != nil {
				return nil, &option
			}
		}
	}
	return nil, nil
}

// nextValue completes by a placeholder: FILE, DIR or choices such as true|false, of which one in capitals stands for any value.
func nextValue(placeholder, current string) (completionKind, []string) {
	switch {
	case placeholder == "FILE":
		return completeFile, nil
	case placeholder == "DIR":
		return completeDirectory, nil
	case strings.Contains(placeholder, "|"):
		return completeWords, wordsStarting(current, slices.DeleteFunc(strings.Split(placeholder, "|"), func(choice string) bool { return choice != strings.ToLower(choice) }))
	}
	return completeWords, nil
}

// ruleOptions are the options that the rules for this folder define, and the built-in ones.
func ruleOptions() (options []conf.Option) {
	rules, err := conf.LoadRules("")
	if err != nil {
		return nil // no place for a message; the call itself will give it
	}
	names := slices.Concat(rules.Names(), conf.Builtin().Names())
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if !conf.IsSetting(name) {
			options = append(options, conf.Option{Name: conf.Canonical(name), Value: "VALUE", Help: "sbatch flags, by a rule in slurm.conf"})
		}
	}
	return options
}
