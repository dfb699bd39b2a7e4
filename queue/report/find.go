// Package report answers, from the journals under a folder, where each
// experiment stands, what failed and what it cost. It never asks Slurm and
// writes nothing. Its memory follows the number of calls, not of tasks.
package report

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/text"
)

// Journal is a file that has a journal's name and place. It has not been opened.
type Journal struct {
	// Path can be opened from the current folder.
	Path string
	// Experiment is relative to the folder searched.
	Experiment string

	queueDir string // relative to the folder searched
}

func (j Journal) experiment() string { return j.Experiment }

// Tree is what a search found.
type Tree struct {
	// Dir is the folder searched, and Root the same from /, with no link in it.
	Dir, Root string
	// Journals is sorted by experiment, then by path.
	Journals []Journal
	// Chosen, if set, has the only tasks of each call that count, except in Usage.
	Chosen queue.TaskSet

	pattern *regexp.Regexp
	// others are the journals that the pattern left out, and aboveLink the folders with a link to a folder below them.
	others    []Journal
	aboveLink map[string]bool
	warn      func(error)
}

// Paths returns the path of each journal.
func (t *Tree) Paths() []string {
	paths := make([]string, len(t.Journals))
	for i, found := range t.Journals {
		paths[i] = found.Path
	}
	return paths
}

// ByFolder has the Journals of each q folder.
func (t *Tree) ByFolder() [][]Journal {
	return groupBy(t.Journals, func(j Journal) string { return j.queueDir })
}

// Find searches dir for the journals of the experiments that match pattern;
// nil matches all. It follows links to folders, and enters no folder twice.
// Find and the Tree's methods call warn, if set, for whatever they skip that may
// hold data, and go on.
func Find(dir string, pattern *regexp.Regexp, warn func(error)) (*Tree, error) {
	here, _ := os.Getwd() // a folder that has gone has no journals
	tree := &Tree{Dir: dir, pattern: pattern, aboveLink: map[string]bool{}, Root: folder.Real(queue.Join(here, dir)), warn: warn}
	w := walker{Tree: tree, entered: map[folderID]bool{}}
	if err := w.enter("."); err != nil {
		return nil, fmt.Errorf("cannot search %q: %w", dir, text.WithoutPath(err))
	}
	// Links go last, so that a folder with two names is shown under its own.
	for len(w.links) > 0 {
		links := w.links
		w.links = nil
		slices.Sort(links)
		for _, link := range links {
			w.follow(link)
		}
	}
	slices.SortFunc(tree.Journals, func(a, b Journal) int {
		return cmp.Or(cmp.Compare(a.Experiment, b.Experiment), cmp.Compare(a.Path, b.Path))
	})
	return tree, nil
}

// Again repeats the search, with no warnings.
func (t *Tree) Again() (*Tree, error) { return Find(t.Dir, t.pattern, nil) }

// Unmatched counts the experiments that the pattern left out.
func (t *Tree) Unmatched() int { return len(groupBy(t.others, Journal.experiment)) }

// path can be opened from the current folder, given one from the folder searched.
func (t *Tree) path(relative string) string { return queue.Join(t.Dir, relative) }

// folderID tells folders apart. One that is also linked to as q has journals under that name only.
type folderID struct {
	device, inode uint64
	isQueue       bool
}

func idOf(info fs.FileInfo, isQueue bool) folderID {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return folderID{uint64(stat.Dev), stat.Ino, isQueue} //nolint:unconvert // Dev is narrower on macOS
}

// walker's paths are relative to the folder searched.
type walker struct {
	*Tree
	entered map[folderID]bool
	links   []string // to folders, not yet followed
}

// enter searches a folder and those below it. Its error is about this folder alone.
func (w *walker) enter(dir string) error {
	children, err := w.read(dir)
	slices.Sort(children)
	for _, child := range children {
		w.warnIf(skipped("the folder "+child, w.enter(child)))
	}
	return err
}

// read notes a folder's journals and links, and returns the folders in it.
func (w *walker) read(dir string) (children []string, err error) {
	// Without O_DIRECTORY, opening a named pipe would wait for ever.
	file, err := os.OpenFile(w.path(dir), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	isQueue := filepath.Base(filepath.Join(w.Root, dir)) == "q"
	if err != nil || w.entered[idOf(info, isQueue)] || w.entered[idOf(info, true)] {
		return nil, err
	}
	w.entered[idOf(info, isQueue)] = true

	for {
		// In batches, because a log folder may hold a million names.
		entries, err := file.ReadDir(1024)
		for _, entry := range entries {
			switch name := entry.Name(); {
			case holdsNoJournals(name), isQueue && strings.HasSuffix(name, folder.WorkSuffix):
			case entry.IsDir():
				children = append(children, filepath.Join(dir, name))
			case isQueue && strings.HasSuffix(name, folder.JournalSuffix):
				w.noteJournal(dir, name)
			case entry.Type() == fs.ModeSymlink:
				w.noteLink(filepath.Join(dir, name))
			}
		}
		if errors.Is(err, io.EOF) {
			return children, nil
		} else if err != nil {
			return children, err
		}
	}
}

// holdsNoJournals includes file servers' snapshots, which hold only old copies.
func holdsNoJournals(name string) bool {
	return name == ".git" || name == ".kaldiq" || name == ".snapshot" || name == ".snapshots" || name == ".zfs"
}

func (w *walker) noteJournal(queueDir, name string) {
	found := Journal{w.path(filepath.Join(queueDir, name)), experimentOf(queueDir), queueDir}
	if w.pattern == nil || w.pattern.MatchString(found.Experiment) {
		w.Journals = append(w.Journals, found)
	} else {
		w.others = append(w.others, found)
	}
}

func (w *walker) noteLink(link string) {
	info, err := os.Stat(w.path(link))
	if err == nil && info.IsDir() {
		w.links = append(w.links, link)
		for dir := filepath.Dir(link); !w.aboveLink[dir]; dir = filepath.Dir(dir) {
			w.aboveLink[dir] = true
		}
	}
	// Recipes leave many dead links such as final.mdl and egs.3.ark. One
	// with no extension may be exp, on a disk that is not mounted.
	if err != nil && filepath.Ext(link) == "" {
		w.warnIf(fmt.Errorf("skipped the link %s: %w", link, text.WithoutPath(err)))
	}
}

func (w *walker) follow(link string) {
	// A link to a folder above the search is a loop too, and the way round it
	// may be the whole disk.
	target, err := filepath.EvalSymlinks(filepath.Join(w.Root, link))
	if err == nil && !strings.HasPrefix(w.Root, strings.TrimSuffix(target, "/")+"/") {
		err = w.enter(link)
	}
	w.warnIf(skipped("the folder "+link, err))
}

// experimentOf is the folder that holds queueDir, cut before any log component.
func experimentOf(queueDir string) string {
	parts := strings.Split(filepath.Join(queueDir, ".."), "/")
	if i := slices.IndexFunc(parts, func(part string) bool { return part == "log" || part == "LOG" }); i >= 0 {
		parts = parts[:i]
	}
	return cmp.Or(filepath.Join(parts...), ".")
}
