package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue/admin"
	"kaldiq/queue/call"
	"kaldiq/queue/kaldi"
	"kaldiq/queue/mapping"
	"kaldiq/queue/report"
)

func rerunCommand() *cli.Command {
	return kaldiFormCommand(cli.Command{
		Name:      "rerun",
		Usage:     "run the tasks that failures shows again, with any options changed",
		ArgsUsage: "[OPTIONS] [--task SET] [--dir DIR] [PATTERN]",
		Description: "Each runs in its call's folder, with that call's options and today's environment.\n" +
			"PATTERN is a regular expression, searched for in each experiment's path.\n\n" +
			"    kaldiq rerun --mem 8G exp/tri1",
		Flags: []cli.Flag{taskFlag(), dirFlag()},
	}, func(c *cli.Context) error {
		changes, patterns, err := parseRerun(c)
		if err != nil {
			return err
		}
		return withTree(c, patterns, func(tree *report.Tree) error { return rerunAll(tree, changes) })
	})
}

// parseRerun hands --dir and --task on to the context.
func parseRerun(c *cli.Context) (changes kaldi.Options, patterns []string, err error) {
	for words := c.Args().Slice(); len(words) > 0 && err == nil; {
		if strings.HasPrefix(words[0], "-") {
			words, err = changes.Take(words)
		} else {
			patterns, words = append(patterns, words[0]), words[1:]
		}
	}
	changes.Values = slices.DeleteFunc(changes.Values, func(v conf.Value) bool {
		return (v.Name == "dir" || v.Name == "task") && c.Set(v.Name, v.Text) == nil
	})
	return changes, patterns, err
}

func rerunAll(tree *report.Tree, changes kaldi.Options) error {
	reruns, status := planReruns(tree, changes)
	if len(reruns) == 0 && status == nil && len(tree.Journals) > 0 {
		which := "no task"
		if tree.Chosen != nil {
			which += " among " + tree.Chosen.String()
		}
		say("nothing to run again: %s has failed", which)
	}
	for _, rerun := range reruns {
		say("will run %s", &rerun)
	}
	ctx, display := catchSignals(conf.TaskStatus)
	for _, rerun := range reruns {
		summary, err := call.Run(ctx, &rerun.Setup, rerun.Job, mapping.ListenerOf(rerun.Job, display))
		ended := conclude(ctx, conf.TaskStatus, err, summary)
		if ctx.Err() != nil {
			return ended
		}
		status = cmp.Or(status, ended)
	}
	return status
}

// planReruns returns them in the order of their calls, since a later one may read what an earlier one writes.
func planReruns(tree *report.Tree, changes kaldi.Options) (reruns []admin.Rerun, status error) {
	for path, tasks := range tree.Unsuccessful() {
		planned, err := admin.PlanReruns(path, tasks, changes, tree.Chosen != nil)
		if err != nil {
			say("cannot run %s again: %v", path, err)
			status = exitStatus(statusCannotRun)
		}
		reruns = append(reruns, planned...)
	}
	return reruns, status
}
