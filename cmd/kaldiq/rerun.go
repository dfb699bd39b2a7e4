package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"kaldiq/conf"
	"kaldiq/queue"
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
		Flags: []cli.Flag{taskFlag(), &cli.StringFlag{Name: "dir", Value: ".", Usage: "search `DIR` for experiments", TakesFile: true}},
	}, func(words []string) error {
		changes, tree, err := parseRerun(words)
		if err != nil {
			return err
		}
		chosen, err := takeTasks(&changes)
		if err != nil {
			return err
		}
		reruns, status := planReruns(tree, changes, chosen)
		if len(reruns) == 0 && status == nil && len(tree.Journals) > 0 {
			which := "no task"
			if chosen != nil {
				which += " among " + chosen.String()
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
	})
}

func parseRerun(words []string) (changes kaldi.Options, tree *report.Tree, err error) {
	var patterns []string
	for len(words) > 0 && err == nil {
		if strings.HasPrefix(words[0], "-") {
			words, err = changes.Take(words)
		} else {
			patterns, words = append(patterns, words[0]), words[1:]
		}
	}
	switch {
	case err != nil:
		return changes, nil, err
	case len(patterns) > 1:
		return changes, nil, fmt.Errorf("%q is a second pattern: write one, in quotes, such as 'mono|tri1'", patterns[1])
	}
	dir, _ := changes.Last("dir")
	changes.Values = slices.DeleteFunc(changes.Values, func(v conf.Value) bool { return v.Name == "dir" })
	if slices.Contains(patterns, "") {
		return changes, nil, errors.New("the pattern is empty; is a variable unset? For every experiment, leave it out")
	}
	pattern, err := compilePattern(strings.Join(patterns, ""))
	if err != nil {
		return changes, nil, fmt.Errorf("the pattern %q is not a regular expression (%w); write .* for any text", patterns[0], err)
	}
	if tree, err = report.Find(cmp.Or(dir, "."), pattern, skipWarnings{}.warn); err != nil {
		return changes, nil, fmt.Errorf("%w; --dir takes a folder that holds experiments", err)
	}
	sayIfNothingFound(tree, pattern)
	return changes, tree, nil
}

// takeTasks removes --task from the options. Its set is nil without that.
func takeTasks(options *kaldi.Options) (queue.TaskSet, error) {
	typed, found := options.Last("task")
	if !found {
		return nil, nil
	}
	options.Values = slices.DeleteFunc(options.Values, func(v conf.Value) bool { return v.Name == "task" })
	chosen, err := queue.ParseTasks(typed)
	if err != nil {
		return nil, fmt.Errorf("--task: %w", err)
	}
	return chosen, nil
}

// planReruns returns them in the order of their calls, since a later one may read what an earlier one writes.
func planReruns(tree *report.Tree, changes kaldi.Options, chosen queue.TaskSet) (reruns []admin.Rerun, status error) {
	for path, tasks := range tree.Unsuccessful() {
		if chosen != nil {
			tasks = tasks.Shared(chosen)
		}
		if len(tasks) == 0 {
			continue
		}
		planned, err := admin.PlanReruns(path, tasks, changes, chosen != nil)
		if err != nil {
			say("cannot run %s again: %v", path, err)
			status = exitStatus(statusCannotRun)
		}
		reruns = append(reruns, planned...)
	}
	slices.SortStableFunc(reruns, func(a, b admin.Rerun) int { return a.Began.Compare(b.Began) })
	return reruns, status
}
