package mapping

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/text"
)

// About is what the latest map in a folder said of itself. Earlier releases wrote none.
type About struct {
	// Temporary says that no --dir named the folder.
	Temporary bool `json:"temporary"`
	// Named says that its items' columns have names.
	Named bool `json:"named"`
}

func (f *workFolder) aboutFile() string { return f.data() + "/about" }

func (f *workFolder) writeAbout(l *layout) error {
	content, err := json.Marshal(About{Temporary: f.temporary, Named: l.names != nil})
	if err != nil {
		return err
	}
	_ = os.Remove(f.aboutFile()) // it may be a colleague's
	return os.WriteFile(f.aboutFile(), append(content, '\n'), 0o666)
}

// Stored is a map's folder, for those who only look at it.
type Stored struct {
	folder *workFolder
	// About is nil in a folder of an earlier release.
	About *About
}

// Open returns nil unless dir is a map's folder.
func Open(dir string) *Stored {
	s := &Stored{folder: newFolder(dir)}
	if info, err := os.Stat(s.folder.items.Dir); err != nil || !info.IsDir() {
		return nil
	}
	_ = json.Unmarshal(folder.Start(s.folder.aboutFile()), &s.About) // or else it is unknown
	return s
}

// FilesOf finds the files that a map's tasks, or its --reduce, have beside a log such as D/log/map.TASK.log.
// It goes by the log, and not by the journal's paths, since the folder may have been moved. Only the tasks get a Stored.
func FilesOf(log, variable string) (files queue.Files, s *Stored) {
	dir, name := filepath.Split(log)
	dir, inLogFolder := strings.CutSuffix(dir, "log/")
	if !inLogFolder || name != "reduce.log" && name != "map."+variable+".log" {
		return files, nil
	}
	switch s = Open(dir + "."); {
	case s == nil:
		return files, nil
	case variable == "":
		return queue.Files{Stdout: s.folder.data() + "/reduce.out"}, nil
	}
	return queue.Files{CommandTable: s.folder.commands.Dir, Stdout: s.folder.data() + "/out/"}, s
}

// Command is a task's, as it was stored.
func (s *Stored) Command(task queue.Task) string {
	command, _ := s.folder.commands.Entry(task)
	return command
}

// Item returns nil for a task that the folder does not have.
func (s *Stored) Item(task queue.Task) *Item {
	label, found := s.folder.items.Entry(task)
	if !found {
		return nil
	}
	return &Item{label, s.About == nil || s.About.Named}
}

// Item is a stored item. As JSON, it is what map --json prints.
type Item struct {
	Label      string
	mayBeNamed bool
}

// MarshalJSON implements json.Marshaler.
func (i Item) MarshalJSON() ([]byte, error) {
	it := item{label: i.Label, layout: &layout{}}
	if pairs := text.UnquoteAll(i.Label); i.mayBeNamed && text.QuoteAll(pairs) == i.Label {
		for _, pair := range pairs {
			name, cell, found := strings.Cut(pair, "=")
			if !found {
				it.names = nil
				break
			}
			it.names, it.cells = append(it.names, name), append(it.cells, cell)
		}
	}
	return []byte(itemJSON(it)), nil
}

// HasTemporaryName reports whether a folder is named as a map without --dir names its own.
func HasTemporaryName(dir string) bool {
	return regexp.MustCompile(`^kaldiq-map-[a-z2-7]{6}$`).MatchString(filepath.Base(dir))
}
