package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"kaldiq/queue/text"
)

// linkNames are the launchers that recipes name. ESPnet has stdout.pl, and uses srun for several nodes only under the name slurm.pl.
var linkNames = []string{"slurm.pl", "queue.pl", "run.pl", "stdout.pl"}

func linkCommand() *cli.Command {
	return &cli.Command{
		Name:      "link",
		Usage:     "make links named slurm.pl, queue.pl, run.pl and stdout.pl",
		ArgsUsage: "DIR",
		Description: "With DIR first on PATH, a recipe uses kaldiq with no change to its cmd.sh.\n" +
			"A link to another copy of kaldiq is replaced; any other file is left alone.",
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 || c.Args().First() == "" {
				return errors.New("link takes one folder, like `kaldiq link ~/kaldiq-links`")
			}
			dir, err := filepath.Abs(c.Args().First())
			if err != nil {
				return err
			}
			if err := makeLinks(dir); err != nil {
				return err
			}
			say("slurm.pl, queue.pl, run.pl and stdout.pl in %s now run kaldiq.\n"+
				"A recipe's path.sh puts Kaldi's own, in utils/, first on PATH, so end it with this line:\n\n"+
				"    export PATH=%s:$PATH\n\n"+
				"In cmd.sh, write slurm.pl and not utils/slurm.pl. ESPnet's recipes share their path.sh, so there\n"+
				"leave it alone, and in cmd.sh write %s.", dir, text.Quote(dir), text.Quote(dir+"/slurm.pl"))
			return nil
		},
	}
}

func makeLinks(dir string) error {
	if strings.Contains(dir, ":") {
		return fmt.Errorf("%s cannot go on PATH; choose a folder with no colon in its path", dir)
	}
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this program's own file: %w", err)
	}
	if strings.Contains(self, "/go-build") {
		return errors.New("links to a program from `go run` would not last; install kaldiq as its README says, then run `kaldiq link DIR`")
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return fmt.Errorf("%w; choose a folder that you may write to", err)
	}
	// All are checked first: some of Kaldi's and some of ours would be worse than none.
	var links []string
	for _, name := range linkNames {
		link := filepath.Join(dir, name)
		if isForeign(link, self) {
			return fmt.Errorf("%s exists and is not a link to kaldiq, so no link was made; choose another folder, or move it away", link)
		}
		links = append(links, link)
	}
	for _, link := range links {
		if err := replaceLink(link, self); err != nil {
			return fmt.Errorf("%w; choose a folder that you may write to", err)
		}
	}
	return nil
}

func isForeign(link, self string) bool {
	if _, err := os.Lstat(link); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return false
	}
	target, err := os.Readlink(link)
	return err != nil || target != self && filepath.Base(target) != "kaldiq"
}

// replaceLink leaves no moment at which a running recipe would find no launcher.
func replaceLink(link, target string) error {
	fresh := fmt.Sprintf("%s.%d", link, os.Getpid())
	if err := os.Symlink(target, fresh); err != nil {
		return err
	}
	if err := os.Rename(fresh, link); err != nil {
		return errors.Join(err, os.Remove(fresh))
	}
	return nil
}
