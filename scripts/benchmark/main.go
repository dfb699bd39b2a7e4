// Command benchmark is the program behind scripts/bench, which builds kaldiq beside it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
)

const usage = `usage: [KALDI_ROOT=DIR] scripts/bench [--quick] [MEASURE...]

Times kaldiq beside its peers, each on a private Slurm cluster with the stock
scheduler settings. The tables go to stdout, in Markdown. All the measures take
about 25 minutes, and need a quiet machine. The exit status is 1 if a trial
failed or a target was missed.

  --quick   small sizes, to see that it works; targets are shown but not judged

slurm.pl, run.pl and the recipe come from KALDI_ROOT; see scripts/recipe --help.
A peer that is not installed is reported as not measured.

Measures:
`

// bench is what all the measures share.
type bench struct {
	kaldiq string // the program's path
	root   string // the checkout
	quick  bool
}

// size picks between the size that a target is set for and the one for --quick.
func (b bench) size(full, quick int) int {
	if b.quick {
		return quick
	}
	return full
}

func (b bench) measures() []*measure {
	return []*measure{
		b.wake(), b.kill(), b.heldCall(), b.chain(), b.recipe(), b.local(), b.client(),
		b.pack(), b.scale(), b.list(), b.reports(), b.stream(),
	}
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	self, errSelf := os.Executable()
	root, errRoot := os.Getwd()
	if err := errors.Join(errSelf, errRoot); err != nil {
		return err
	}
	b := bench{kaldiq: filepath.Join(filepath.Dir(self), "kaldiq"), root: root}
	flag.BoolVar(&b.quick, "quick", false, "")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		for _, m := range b.measures() {
			fmt.Fprintf(os.Stderr, "  %-8s  %s\n", m.name, m.title)
		}
	}
	flag.Parse()
	measures, err := choose(b.measures(), flag.Args())
	if err != nil {
		return err
	}

	work, err := os.MkdirTemp("", "kaldiq-bench-")
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	return errors.Join(b.conduct(ctx, work, measures), os.RemoveAll(work))
}

func choose(all []*measure, names []string) ([]*measure, error) {
	for _, name := range names {
		if !slices.ContainsFunc(all, func(m *measure) bool { return m.name == name }) {
			return nil, fmt.Errorf("no measure %q; options go first, and scripts/bench --help lists the measures", name)
		}
	}
	return slices.DeleteFunc(all, func(m *measure) bool { return len(names) > 0 && !slices.Contains(names, m.name) }), nil
}

func (b bench) conduct(ctx context.Context, work string, measures []*measure) error {
	printSetting(os.Stdout, b.quick)
	runIdleTrials(ctx, work, measures)
	verdicts, failures := map[verdict]int{}, 0
	for _, m := range measures {
		runBusyTrials(ctx, work, m)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		failures += printFigures(os.Stdout, m)
		for _, v := range printTargets(os.Stdout, m, b.quick) {
			verdicts[v]++
		}
	}
	fmt.Printf("\nTargets: %d met, %d missed, %d not measured, %d not judged. Failed trials: %d.\n",
		verdicts[met], verdicts[missed], verdicts[notMeasured], verdicts[notJudged], failures)
	if verdicts[missed] > 0 || failures > 0 {
		return errors.New("a target was missed or a trial failed; see above")
	}
	return nil
}
