// Package clean finds what ended calls have left, and removes it. It takes only
// what is known to be the user's, of a call that is known to have ended.
package clean

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/mapping"
	"kaldiq/queue/private"
	"kaldiq/queue/report"
)

// Kind says what a leftover is.
type Kind string

// A call's private records count as its journal.
const (
	Journal    Kind = "journal"
	WorkFolder Kind = "work_folder"
	MapFolder  Kind = "map_folder"
	HolderNote Kind = "holder_note"
)

// Leftover is a file or a folder that may go.
type Leftover struct {
	Experiment string `json:"experiment"`
	Kind       Kind   `json:"kind"`
	Path       string `json:"path"`
}

// call is what a journal says of its end. One that cannot be read has not ended.
type call struct {
	path string
	ours bool
	end  *journal.End
}

func readCall(path string) call {
	c := call{path: path}
	if reader, err := journal.Open(path); err == nil {
		defer reader.Close()
		c.ours = reader.Ours()
		c.end, _ = reader.End()
	}
	return c
}

// Survey is what may go, of the calls that ended before a time.
type Survey struct {
	Before time.Time
	// Leftovers has each journal after the files that are known only through it.
	Leftovers []Leftover
	// Unended counts the user's calls that stay because they have not ended.
	Unended int
}

// Add looks at the journals of one q folder.
func (s *Survey) Add(journals []report.Journal) {
	var old []call
	for _, j := range journals {
		switch c := readCall(j.Path); {
		case !c.ours:
		case c.end == nil:
			s.Unended++
		case c.end.Time.Time().Before(s.Before):
			old = append(old, c)
		}
	}
	add := func(kind Kind, path string) {
		if isAllOurs(path) {
			s.Leftovers = append(s.Leftovers, Leftover{journals[0].Experiment, kind, path})
		}
	}
	queueDir, _ := filepath.Split(journals[0].Path)
	allGo := len(old) == len(journals)
	if dir := mapFolderOf(queueDir); dir != "" && isTemporary(dir, old) {
		if !allGo {
			return // its journals are how it will be found
		} else if holdsOnlyAMap(dir) {
			add(MapFolder, dir)
			return
		}
	}
	for _, c := range old {
		add(WorkFolder, strings.TrimSuffix(c.path, folder.JournalSuffix)+folder.WorkSuffix)
		add(Journal, journal.PrivatePath(c.path))
		add(Journal, c.path)
	}
	if allGo {
		for _, name := range folder.Names(queueDir) {
			if strings.HasPrefix(name, "hold.") && strings.HasSuffix(name, ".ended") {
				add(HolderNote, queueDir+name)
			}
		}
	}
}

// mapFolderOf is the folder around q/, if it has the name that a map gives its own. Otherwise it is "".
func mapFolderOf(queueDir string) string {
	if dir, found := strings.CutSuffix(queueDir, "/q/"); found && mapping.HasTemporaryName(dir) {
		return dir
	}
	return ""
}

// isTemporary reports whether no --dir has named a map's folder.
func isTemporary(dir string, calls []call) bool {
	stored := mapping.Open(dir)
	if stored == nil {
		return false
	} else if stored.About != nil {
		return stored.About.Temporary
	}
	// An earlier release did not say. It kept its own folder only after one run that went wrong.
	maps, wentWrong := 0, false
	for _, c := range calls {
		if strings.HasPrefix(filepath.Base(c.path), "map.") {
			maps++
		}
		for state := range c.end.States {
			wentWrong = wentWrong || state != queue.Completed
		}
	}
	return maps == 1 && wentWrong
}

// holdsOnlyAMap is false once the user has put something of their own in the folder.
func holdsOnlyAMap(dir string) bool {
	isForeign := func(name string) bool { return name != "log" && name != "q" && !strings.HasPrefix(name, "map.data") }
	return !slices.ContainsFunc(folder.Names(dir), isForeign) && isAllOurs(dir)
}

// isAllOurs reports whether a path exists, is no link, and has nothing in it but the user's.
func isAllOurs(path string) bool {
	return filepath.WalkDir(path, func(at string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := entry.Info(); err != nil || !private.Ours(info) || at == path && entry.Type() == fs.ModeSymlink {
			return fs.ErrPermission
		}
		return nil
	}) == nil
}
