package main

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
)

// manPage has the prose. The lists come from the same tables as --help, so that they cannot go stale.
//
//go:embed kaldiq.1.in
var manPage string

func manCommand() *cli.Command {
	return &cli.Command{
		Name:   "man",
		Usage:  "print the manual page; read it with: kaldiq man | man -l -",
		Hidden: true,
		Action: func(*cli.Context) error {
			version, _ := buildVersion()
			_, err := fmt.Print(strings.NewReplacer(
				"@VERSION@", roff(version), "@OPTIONS@\n", manOptions(conf.Options), "@COMMANDS@\n", manCommands(),
			).Replace(manPage))
			return err
		},
	}
}

func manCommands() string {
	var page strings.Builder
	for _, command := range visibleCommands() {
		fmt.Fprintf(&page, ".SS \"%s\"\n", roff(strings.TrimSpace("kaldiq "+command.Name+" "+command.ArgsUsage)))
		fmt.Fprintf(&page, "%s.\n", roff(strings.ToUpper(command.Usage[:1])+command.Usage[1:]))
		if command.Description != "" {
			// Descriptions are laid out for a terminal already, and have examples.
			fmt.Fprintf(&page, ".PP\n.nf\n%s\n.fi\n", roff(command.Description))
		}
		page.WriteString(manOptions(flagOptions(command)))
	}
	return page.String()
}

func manOptions(options []conf.Option) string {
	var list strings.Builder
	for _, option := range options {
		help := option.Help
		if option.Default != "" {
			help += " (default: " + option.Default + ")"
		}
		fmt.Fprintf(&list, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff("--"+option.Name), roff(option.Value), roff(help))
	}
	return list.String()
}

// roff keeps text from being read as requests, and its quotes and dashes fit to be pasted into a shell.
func roff(plain string) string {
	return `\&` + strings.NewReplacer(
		`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "~", `\(ti`, "\n.", "\n\\&.",
	).Replace(plain)
}

func visibleCommands() []*cli.Command {
	return slices.DeleteFunc(commands(), func(command *cli.Command) bool { return command.Hidden })
}

// flagOptions describes a command's own flags as conf.Options does the settings. A switch has no Value.
func flagOptions(command *cli.Command) (options []conf.Option) {
	for _, flag := range command.VisibleFlags() {
		documented, ok := flag.(cli.DocGenerationFlag)
		if !ok {
			continue
		}
		option := conf.Option{Name: flag.Names()[0], Help: strings.ReplaceAll(documented.GetUsage(), "`", "")}
		if documented.TakesValue() {
			option.Value, option.Default = "VALUE", documented.GetValue()
			// cli's convention: the usage names the value between backquotes.
			if parts := strings.Split(documented.GetUsage(), "`"); len(parts) >= 3 {
				option.Value = parts[1]
			}
		}
		options = append(options, option)
	}
	return options
}
