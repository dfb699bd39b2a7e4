package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/urfave/cli/v2"

	"kaldiq/queue"
	"kaldiq/queue/checkup"
)

const rulesPath = "conf/slurm.conf"

func initCommand() *cli.Command {
	return &cli.Command{
		Name:  "init",
		Usage: "write a " + rulesPath + " for this cluster",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "force", Usage: "replace the file if there is one"},
			&cli.BoolFlag{Name: "print", Usage: "print the rules, and write no file"},
		},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return errors.New("init takes no arguments; run it in the recipe's folder")
			}
			cluster, err := newSlurm()
			if err != nil {
				return err
			}
			site, err := cluster.Site(c.Context, "")
			if err != nil {
				return fmt.Errorf("cannot ask Slurm about the cluster: %w; run this on a login node (without Slurm, kaldiq needs no config)", err)
			}
			rules := checkup.StarterRules(site)
			if c.Bool("print") {
				_, err = fmt.Print(rules)
				return err
			}
			if err := writeRules(rules, c.Bool("force")); errors.Is(err, fs.ErrExist) {
				return errors.New(rulesPath + " exists, and is left as it is; --print shows the new rules, and --force replaces the file")
			} else if err != nil {
				return fmt.Errorf("cannot write %s: %w", rulesPath, err)
			}
			say("wrote %s; now try it with kaldiq check", rulesPath)
			return nil
		},
	}
}

func writeRules(rules string, replace bool) error {
	if err := os.MkdirAll("conf", 0o777); err != nil {
		return err
	}
	// In a recipe it is often a link to a file that others share, which must not change.
	if replace {
		if err := os.Remove(rulesPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return queue.WriteFile(rulesPath, os.O_CREATE|os.O_EXCL, 0o666, rules)
}
