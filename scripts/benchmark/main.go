// Command benchmark is the program behind scripts/bench, which builds kaldiq beside it.
package main

import (
	"cmp"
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

const usage = `usage: [KALDI_ROOT=DIR] scripts/bench [--quick | --long] [MEASURE...]

Times kaldiq beside its peers, each on a private Slurm cluster with the stock
scheduler settings. The tables go to stdout, in Markdown. All the measures take
about 30 minutes, and need a quiet machine. The exit status is 1 if a trial
failed or a target was missed. The targets are set for Slurm 24.11:

  scripts/cluster on 24.11 scripts/bench held nnet3

  --quick   small sizes, to see that it works; targets are shown but not judged
  --long    also the trials that take minutes each, which add about an hour

slurm.pl, run.pl and the recipe come from KALDI_ROOT; see scripts/recipe --help.
A peer that is not installed is reported as not measured.

Measures:
`

// bench is what all the measures share.
type bench struct {
	kaldiq string // the program's path
	root   string // the checkout
	work   string // where the labs are
	quick  bool
	long   bool
}

// lengthy leaves a trial out unless it is asked for.
func (b bench) lengthy(t *trial) *trial {
	if !b.long {
		t.missing = cmp.Or(t.missing, errors.New("it takes minutes; add --long"))
	}
	return t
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
		b.wake(), b.kill(), b.heldCall(), b.rateLimit(), b.heldArray(), b.chain(), b.nnet3(), b.recipe(), b.busy(),
		b.pack(), b.uneven(), b.queries(), b.sampler(), b.files(), b.local(), b.client(), b.scale(),
		b.items(), b.manyItems(), b.stream(), b.list(), b.reports(),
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
	work, err := os.MkdirTemp("", "kaldiq-bench-")
	if err != nil {
		return err
	}
	b := bench{kaldiq: work + "/kaldiq", root: root, work: work}
	// A copy, so that an ordinary user can run it wherever the checkout is.
	program, err := os.ReadFile(filepath.Join(filepath.Dir(self), "kaldiq"))
	if err = errors.Join(err, os.WriteFile(b.kaldiq, program, 0o755), os.Chmod(work, 0o755)); err == nil {
		err = b.parseAndConduct()
	}
	return errors.Join(err, os.RemoveAll(work))
}

func (b bench) parseAndConduct() error {
	flag.CommandLine.Init("bench", flag.ContinueOnError)
	flag.BoolVar(&b.quick, "quick", false, "")
	flag.BoolVar(&b.long, "long", false, "")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		for _, m := range b.measures() {
			fmt.Fprintf(os.Stderr, "  %-8s  %s\n", m.name, m.title)
		}
	}
	if err := flag.CommandLine.Parse(os.Args[1:]); errors.Is(err, flag.ErrHelp) {
		return nil
	} else if err != nil {
		return err
	}
	measures, err := choose(b.measures(), flag.Args())
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	return b.conduct(ctx, measures)
}

func choose(all []*measure, names []string) ([]*measure, error) {
	for _, name := range names {
		if !slices.ContainsFunc(all, func(m *measure) bool { return m.name == name }) {
			return nil, fmt.Errorf("no measure %q; options go first, and scripts/bench --help lists the measures", name)
		}
	}
	return slices.DeleteFunc(all, func(m *measure) bool { return len(names) > 0 && !slices.Contains(names, m.name) }), nil
}

func (b bench) conduct(ctx context.Context, measures []*measure) error {
	printSetting(os.Stdout, b.quick)
	b.runIdleTrials(ctx, measures)
	verdicts, failures := map[verdict]int{}, 0
	for _, m := range measures {
		b.runBusyTrials(ctx, m)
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
