package main

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue/text"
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
		fmt.Fprintf(&page, "%s.\n", roff(text.Capitalise(command.Usage)))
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
		fmt.Fprintf(&list, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(dashed(option.Name)), roff(option.Value), roff(describeOption(option)))
	}
	return list.String()
}

// roff keeps text from being read as requests, and its quotes and dashes fit to be pasted into a shell.
func roff(plain string) string {
	return `\&` + strings.NewReplacer(
		`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "~", `\(ti`, "\n.", "\n\\&.",
	).Replace(plain)
}
