package main

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v2"
)

// scripts/release sets these with -ldflags.
var releaseVersion, releaseCommit string

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "print the version and commit",
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return errors.New("version takes no arguments")
			}
			return printVersion()
		},
	}
}

func printVersion() error {
	version, commit := buildVersion()
	_, err := fmt.Printf("kaldiq %s (commit %s, %s, %s/%s)\n", version, commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

// buildVersion falls back on what go build records in a checkout.
func buildVersion() (version, commit string) {
	var modified string
	if info, ok := debug.ReadBuildInfo(); ok {
		if info.Main.Version != "(devel)" {
			version = info.Main.Version
		}
		for _, setting := range info.Settings {
			switch {
			case setting.Key == "vcs.revision":
				commit = fmt.Sprintf("%.12s", setting.Value)
			case setting.Key == "vcs.modified" && setting.Value == "true":
				modified = "-dirty"
			}
		}
	}
	return cmp.Or(releaseVersion, version, "devel"), cmp.Or(releaseCommit, commit+modified, "unknown")
}
