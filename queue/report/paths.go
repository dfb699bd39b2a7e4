package report

import (
	"path/filepath"
	"slices"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/folder"
)

// This file finds the logs that journals name.

// logOf is the path of a task's log from the folder searched.
func (c *call) logOf(task queue.Task) string { return c.locate(queue.Fill(c.log, c.variable, task)) }

// logPattern is that with the variable still in it.
func (c *call) logPattern() string { return c.locate(c.log) }

// locate finds a path that the journal has. Its first steps up lead back the way that the call came to q, even if q is a link.
func (c *call) locate(log string) string {
	dir := c.queueDir
	for strings.HasPrefix(log, "../") {
		dir, log = filepath.Join(dir, ".."), strings.TrimPrefix(log, "../")
	}
	return queue.Join(dir, log)
}

// logIsDevice reports whether the log is one like /dev/null, which keeps nothing.
func (c *call) logIsDevice() bool { return filepath.IsAbs(c.log) }

// realLog is the one path that all spellings of a task's log have in common.
func (t *Tree) realLog(c *call, task queue.Task) string {
	return folder.InRealFolder(queue.Join(t.Root, c.logOf(task)))
}

// isWithin takes clean paths from the folder searched.
func isWithin(path, dir string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return dir == "." || found && (rest == "" || rest[0] == '/')
}

// neighbours has the journals that the pattern left out, but whose logs may be those of one that it took. That
// takes one of the two experiments inside the other, or a link to a folder. The rest are not worth opening.
func (t *Tree) neighbours() (found []Journal) {
	taken := groupBy(t.Journals, Journal.experiment)
	for _, others := range groupBy(t.others, Journal.experiment) {
		if slices.ContainsFunc(taken, func(journals []Journal) bool {
			a, b := journals[0].Experiment, others[0].Experiment
			return isWithin(a, b) || isWithin(b, a) || t.aboveLink[a] || t.aboveLink[b]
		}) {
			found = append(found, others...)
		}
	}
	return found
}
