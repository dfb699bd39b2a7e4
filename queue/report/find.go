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

	files "kaldiq/queue/folder"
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

// Tree is what a search found.
type Tree struct {
	Dir string
	// Journals is sorted by experiment, then by path.
	Journals []Journal
	// Unmatched counts the experiments that the pattern left out.
	Unmatched int

	warn func(error)
}

// Paths returns the path of each journal.
func (t *Tree) Paths() []string {
	paths := make([]string, len(t.Journals))
	for i, found := range t.Journals {
		paths[i] = found.Path
	}
	return paths
}

// Find searches dir for the journals of the experiments that match pattern;
// nil matches all. It follows links to folders, and enters no folder twice.
// Find and the Tree's methods call warn for whatever they skip that may hold
// data, and go on.
func Find(dir string, pattern *regexp.Regexp, warn func(error)) (*Tree, error) {
	root, err := filepath.Abs(dir)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	w := walker{
		Tree: Tree{Dir: dir, warn: warn}, root: root, pattern: pattern,
		entered: map[folderID]bool{}, unmatched: map[string]bool{},
	}
	if err == nil {
		err = w.enter(".")
	}
	if err != nil {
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
	tree := w.Tree
	tree.Unmatched = len(w.unmatched)
	slices.SortFunc(tree.Journals, func(a, b Journal) int {
		return cmp.Or(cmp.Compare(a.Experiment, b.Experiment), cmp.Compare(a.Path, b.Path))
	})
	return &tree, nil
}

type folderID struct{ device, inode uint64 }

func idOf(info fs.FileInfo) folderID {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return folderID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev is narrower on macOS
}

// walker's paths are relative to the folder searched.
type walker struct {
	Tree
	root      string // absolute, and free of links
	pattern   *regexp.Regexp
	entered   map[folderID]bool
	unmatched map[string]bool
	links     []string // to folders, not yet followed
}

// enter searches a folder and those below it. Its error is about this folder alone.
func (w *walker) enter(folder string) error {
	children, err := w.read(folder)
	slices.Sort(children)
	for _, child := range children {
		w.skipIf(child, w.enter(child))
	}
	return err
}

func (w *walker) skipIf(folder string, err error) {
	// A folder that has gone since its parent was read holds nothing.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		w.warn(fmt.Errorf("skipped the folder %s: %w", folder, text.WithoutPath(err)))
	}
}

// read notes a folder's journals and links, and returns the folders in it.
func (w *walker) read(folder string) (children []string, err error) {
	// Without O_DIRECTORY, opening a named pipe would wait for ever.
	file, err := os.OpenFile(filepath.Join(w.Dir, folder), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || w.entered[idOf(info)] {
		return nil, err
	}
	w.entered[idOf(info)] = true

	isQueue := filepath.Base(filepath.Join(w.root, folder)) == "q"
	for {
		// In batches, because a log folder may hold a million names.
		entries, err := file.ReadDir(1024)
		for _, entry := range entries {
			switch name := entry.Name(); {
			case holdsNoJournals(name), isQueue && strings.HasSuffix(name, files.WorkSuffix):
			case entry.IsDir():
				children = append(children, filepath.Join(folder, name))
			case isQueue && strings.HasSuffix(name, files.JournalSuffix):
				w.noteJournal(folder, name)
			case entry.Type() == fs.ModeSymlink:
				w.noteLink(filepath.Join(folder, name))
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
	experiment := experimentOf(queueDir)
	if w.pattern != nil && !w.pattern.MatchString(experiment) {
		w.unmatched[experiment] = true
		return
	}
	w.Journals = append(w.Journals, Journal{filepath.Join(w.Dir, queueDir, name), experiment, queueDir})
}

func (w *walker) noteLink(link string) {
	info, err := os.Stat(filepath.Join(w.Dir, link))
	if err == nil && info.IsDir() {
		w.links = append(w.links, link)
	}
	// Recipes leave many dead links such as final.mdl and egs.3.ark. One
	// with no extension may be exp, on a disk that is not mounted.
	if err != nil && filepath.Ext(link) == "" {
		w.warn(fmt.Errorf("skipped the link %s: %w", link, text.WithoutPath(err)))
	}
}

func (w *walker) follow(link string) {
	// A link to a folder above the search is a loop too, and the way round it
	// may be the whole disk.
	target, err := filepath.EvalSymlinks(filepath.Join(w.root, link))
	if err == nil && !strings.HasPrefix(w.root, strings.TrimSuffix(target, "/")+"/") {
		err = w.enter(link)
	}
	w.skipIf(link, err)
}

// experimentOf is the folder that holds queueDir, cut before any log component.
func experimentOf(queueDir string) string {
	parts := strings.Split(filepath.Join(queueDir, ".."), "/")
	if i := slices.IndexFunc(parts, func(part string) bool { return part == "log" || part == "LOG" }); i >= 0 {
		parts = parts[:i]
	}
	return cmp.Or(filepath.Join(parts...), ".")
}
