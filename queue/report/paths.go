package report

import (
	"iter"
	"os"
	"path/filepath"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/folder"
)

// This file keeps paths meaning what they mean to the kernel. The standard
// library cleans them, and so drops a link that a ".." follows.

func join(dir, path string) string {
	if filepath.IsAbs(path) || dir == "" || dir == "." {
		return path
	}
	return strings.TrimSuffix(dir, "/") + "/" + path
}

// realPath is the path from / with no link in it, of a file that exists.
func realPath(path string) (string, error) {
	if filepath.IsAbs(path) {
		return filepath.EvalSymlinks(path)
	}
	here, err := os.Getwd()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(join(here, path))
}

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
	return join(dir, log)
}

// logIsDevice reports whether the log is one like /dev/null, which keeps nothing.
func (c *call) logIsDevice() bool { return filepath.IsAbs(c.log) }

// realLog is the one path that all spellings of a task's log have in common.
func (t *Tree) realLog(c *call, task queue.Task) string {
	return folder.InRealFolder(join(t.root, c.logOf(task)))
}

// folderSet has clean paths from the folder searched.
type folderSet map[string]bool

func (s folderSet) addWithParents(dir string) {
	for dir := range withParents(dir) {
		s[dir] = true
	}
}

// withParents yields a folder and each above it, up to the one searched.
func withParents(dir string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(dir) && dir != "." {
			dir = filepath.Dir(dir)
		}
	}
}

// overlapWith returns a test of whether another experiment's logs may be those of some journals. That
// takes one of the two inside the other, or a link to a folder. The rest are not worth opening.
func overlapWith(journals []Journal, aboveLink folderSet) func(other Journal) bool {
	experiments, above, linked := folderSet{}, folderSet{}, false
	for _, j := range journals {
		experiments[j.Experiment], linked = true, linked || aboveLink[j.Experiment]
	}
	for experiment := range experiments {
		above.addWithParents(experiment)
	}
	return func(other Journal) bool {
		for dir := range withParents(other.Experiment) {
			if experiments[dir] {
				return true
			}
		}
		return above[other.Experiment] || linked || aboveLink[other.Experiment] && len(experiments) > 0
	}
}
