package folder

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
)

// This file finds the calls that may write a job's logs, however their paths are spelt.

// realPaths remembers some of what Real has found. A call asks about the same few folders again and again, and on shared storage each answer is dear.
var realPaths = struct {
	sync.Mutex
	of map[string]string
}{of: map[string]string{}}

const mostRealPaths = 10_000

// Real returns an absolute path as the kernel sees it. What does not exist yet is left as it is.
func Real(path string) string {
	realPaths.Lock()
	defer realPaths.Unlock()
	if len(realPaths.of) > mostRealPaths {
		clear(realPaths.of)
	}
	return resolve(path)
}

func resolve(path string) string {
	dir, name := filepath.Split(strings.TrimRight(path, "/"))
	if known, found := realPaths.of[path]; found || dir == "" {
		return cmp.Or(known, filepath.Clean(path))
	}
	resolved := filepath.Join(resolve(dir), name)
	if known, found := realPaths.of[resolved]; found {
		resolved = known
	} else if _, notLink := os.Readlink(resolved); notLink != nil {
		realPaths.of[resolved] = resolved
	} else if target, err := filepath.EvalSymlinks(resolved); err == nil {
		resolved = target
	}
	realPaths.of[path] = resolved
	return resolved
}

// InRealFolder returns a file's path with a real folder.
func InRealFolder(path string) string {
	dir, name := filepath.Split(path)
	return strings.TrimSuffix(Real(dir), "/") + "/" + name
}

// QueueDir chooses a job's q folder. It finds another place for one that is someone else's, as /tmp/q may be, or that cannot be made.
func QueueDir(job *queue.Job) string {
	usual := job.UsualQueueDir()
	refused := unix.Access(usual, unix.W_OK)
	if errors.Is(refused, fs.ErrNotExist) {
		refused = unix.Access(strings.TrimSuffix(usual, "q"), unix.W_OK)
	}
	if !errors.Is(refused, fs.ErrPermission) || job.LogIsDevice() {
		return usual
	}
	return fmt.Sprintf("%sq-%d/q", sharedLogDir(job), os.Getuid())
}

// sharedLogDir is the last folder that all of a job's logs are in, and ends in /.
func sharedLogDir(job *queue.Job) string {
	dir, _ := filepath.Split(queue.FixedStart(job.Log, job.Var))
	return job.Path(dir)
}

// meetingPlace is the q folder that a job would have if its logs were named with no link.
func meetingPlace(job *queue.Job) string {
	dir := sharedLogDir(job)
	if job.Whole.Len() == 1 {
		dir, _ = filepath.Split(Real(job.LogFile(job.Whole.First)))
	}
	return queue.JournalDirOf(Real(dir) + "/")
}

// Announce leaves a link to the work folder where calls that spell the logs in another way will look. It returns how to remove it.
func (w *Work) Announce(job *queue.Job) (withdraw func()) {
	place := meetingPlace(job)
	if job.LogIsDevice() || Real(place) == Real(job.QueueDir) {
		return func() {}
	}
	link := place + "/" + filepath.Base(w.Dir)
	made := os.Mkdir(place, 0o777) == nil
	_ = os.Symlink(w.Dir, link) // calls that spell it as we do still see us
	return func() {
		_ = unix.Unlink(link)
		if made {
			_ = unix.Rmdir(place)
		}
	}
}

// mostLevels is how far above a log's folder the variable of another call may be.
const mostLevels = 4

// Neighbour is the work folder of a call that has not ended.
type Neighbour struct {
	*Work
	// Beside says that it is where a colleague's call with the job's logs would be. Anyone may have put one further up.
	Beside bool
}

// standIns lists the q folders of those who may write a job's logs, but not in its usual one.
func standIns(job *queue.Job) (dirs []string) {
	logs, err := os.Stat(sharedLogDir(job))
	if err != nil || logs.Mode()&0o022 == 0 {
		return nil
	}
	if usual, err := os.Stat(job.UsualQueueDir()); err == nil && logs.Mode()&^usual.Mode()&0o022 == 0 && job.QueueDir == job.UsualQueueDir() {
		return nil // a log folder can be large
	}
	for _, name := range Names(sharedLogDir(job)) {
		if uid, found := strings.CutPrefix(name, "q-"); found && strings.Trim(uid, "0123456789") == "" {
			dirs = append(dirs, sharedLogDir(job)+name+"/q")
		}
	}
	return dirs
}

// Neighbours lists those that may share a log with a job.
func Neighbours(job *queue.Job) (found []Neighbour) {
	searched, known, beside := map[string]bool{}, map[string]bool{}, true
	search := func(queueDir string) {
		queueDir = Real(queueDir)
		if searched[queueDir] {
			return
		}
		searched[queueDir] = true
		entries, _ := os.ReadDir(queueDir) // most are not there
		for _, entry := range entries {
			name := entry.Name()
			if !strings.HasSuffix(name, WorkSuffix) || known[name] {
				continue
			}
			dir := queueDir + "/" + name
			if !entry.IsDir() {
				dir, _ = os.Readlink(dir) // Announce left it
			}
			if filepath.Base(dir) == name {
				known[name] = true
				found = append(found, Neighbour{&Work{Dir: dir}, beside && entry.IsDir()})
			}
		}
	}
	search(job.QueueDir)
	if usual := job.UsualQueueDir(); usual != job.QueueDir {
		search(usual)
	}
	for _, dir := range standIns(job) {
		search(dir)
	}
	beside = false
	climbed := map[string]bool{}
	climb := func(dir string) {
		// No q folder of ours is where we may not write, and asking for one could start an automounter.
		for level := 0; level <= mostLevels && !climbed[dir] && !errors.Is(unix.Access(dir, unix.W_OK), fs.ErrPermission); level++ {
			climbed[dir] = true
			search(queue.JournalDirOf(dir + "/"))
			dir = filepath.Dir(dir)
		}
	}
	search(meetingPlace(job))
	climb(Real(sharedLogDir(job)))
	if dir, _ := filepath.Split(job.Log); job.Var != "" && strings.Contains(dir, job.Var) {
		for task := range job.Tasks.All() {
			climb(Real(job.Path(queue.Fill(dir, job.Var, task))))
		}
	}
	return found
}
