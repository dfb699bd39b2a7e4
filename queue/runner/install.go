package runner

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/private"
	"kaldiq/queue/process"
)

// This file brings the program to the nodes. A store has a folder for each build, with a program
// for each kind of machine and, in calls/, a link to the work folder of each call that may need it.

// Programs is where the nodes find a call's runner.
type Programs struct {
	// Places are the folders to look in, and Machines what "uname -m" may say.
	Places, Machines []string
	// A node makes the file Proof if it has the first place, and otherwise the folder Beside.
	Proof, Beside string
	Work          string
	// claim keeps the build from being pruned.
	claim string
}

// machines has uname's word for each of Go's. For any other they are the same.
var machines = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}

// build is this program, and those for other machines that are installed beside it.
type build struct {
	id      string
	sources map[string]string // by machine
}

var thisBuild = sync.OnceValue(func() build {
	self, _ := process.Self() // copying it fails, and says why
	own := cmp.Or(machines[runtime.GOARCH], runtime.GOARCH)
	b, starts := build{sources: map[string]string{own: self}}, []string{startOf(self)}
	installed, _ := os.Executable()
	for _, arch := range []string{"amd64", "arm64"} {
		if path := filepath.Dir(installed) + "/linux_" + arch + "/kaldiq"; arch != runtime.GOARCH && queue.Exists(path) {
			b.sources[machines[arch]], starts = path, append(starts, startOf(path))
		}
	}
	b.id = private.Key(starts...)
	return b
})

// startOf returns a program's first pages, in which the linker has put a hash of it all.
func startOf(path string) string { return string(folder.Start(path)) }

// Build tells this program from any other build of it.
func Build() string { return thisBuild().id }

// Locate returns where Install would put a job's runner, if all goes well. It writes nothing.
func Locate(job *queue.Job, work *folder.Work) Programs {
	p := Programs{Work: work.Dir, Machines: slices.Sorted(maps.Keys(thisBuild().sources))}
	store := job.Path(".kaldiq/runner")
	if cache, err := os.UserCacheDir(); err == nil && !isOurs(store) {
		if job.Stdout == "" { // a map leaves nothing in the user's folder
			p.Beside = store
		}
		store = cache + "/kaldiq"
		if !queue.Exists(store + proofFile) {
			p.Proof = store + proofFile
		}
	} else if err != nil && job.Stdout != "" {
		store = work.Dir
	}
	p.Places = []string{store + "/" + Build()}
	return p
}

// proofFile says that a node has found the cache folder.
const proofFile = "/shared"

// Install prepares all that a call's runners need, on Slurm's nodes or only on this machine.
func Install(job *queue.Job, work *folder.Work, onNodes bool) (spec Spec, err error) {
	var programs Programs
	if onNodes {
		programs, err = installPrograms(job, work)
	}
	if err == nil && (onNodes || job.Wrapper != nil) {
		err = installEntrance(job, work)
	}
	return NewSpec(job, work, programs), err
}

// installPrograms copies the program to where the nodes find it, unless an earlier call has. Until
// they are known to have that place, the work folder gets a spare.
func installPrograms(job *queue.Job, work *folder.Work) (Programs, error) {
	p := Locate(job, work)
	place := p.Places[0]
	p.claim = place + "/calls/" + filepath.Base(work.Dir)
	err := claim(p.claim, work.Dir)
	if err == nil {
		err = publish(place, thisBuild().sources)
	}
	if err != nil || p.Proof != "" {
		spare := work.Dir + "/spare"
		if p.Places = append(p.Places, spare); err != nil {
			p.Places[0] = os.DevNull // what is there may be anybody's
		}
		if err = os.MkdirAll(spare, 0o700); err == nil {
			err = publish(spare, thisBuild().sources)
		}
	}
	if err != nil {
		return p, fmt.Errorf("cannot copy kaldiq to where the nodes can start it: %w; is the disk full?", err)
	}
	return p, nil
}

// Release lets the build be pruned, if the call has ended.
func (s Spec) Release() {
	if s.Programs.claim != "" && !queue.Exists(s.Work) {
		_ = os.Remove(s.Programs.claim) // or a later prune finds that it leads nowhere
	}
}

func claim(link, workDir string) error {
	err := os.Symlink(workDir, link)
	if errors.Is(err, fs.ErrNotExist) { // it is the build's first call
		if err = os.MkdirAll(filepath.Dir(link), 0o700); err == nil {
			err = os.Symlink(workDir, link)
		}
		prune(filepath.Dir(filepath.Dir(filepath.Dir(link))))
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// unusedFor is how long a build stays after its last call, for someone who uses two.
const unusedFor = time.Hour

// prune removes the builds that no unended call names.
func prune(store string) {
	for _, build := range folder.Names(store) {
		calls := store + "/" + build + "/calls"
		if info, err := os.Stat(calls); err != nil || time.Since(info.ModTime()) < unusedFor {
			continue
		}
		for _, link := range folder.Names(calls) {
			if _, err := os.Stat(calls + "/" + link); errors.Is(err, fs.ErrNotExist) {
				_ = os.Remove(calls + "/" + link)
			}
		}
		if os.Remove(calls) == nil { // so it is empty
			_ = os.RemoveAll(store + "/" + build)
		}
	}
}

// isOurs reports whether a file or folder is there, and nobody else can have written it.
func isOurs(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && private.Guarded(info)
}

// publish gives a place the programs that it lacks. Each appears whole, and is never written again, since a node may be running it.
func publish(place string, sources map[string]string) error {
	for machine, source := range sources {
		program := place + "/kaldiq-" + machine
		if isOurs(program) {
			continue
		}
		draft := program + "." + queue.RandomID(8)
		err := copyProgram(source, draft)
		if err == nil && !isOurs(program) { // another call may have been quicker
			err = os.Rename(draft, program)
		}
		if _ = os.Remove(draft); err != nil {
			return err
		}
	}
	return nil
}

func copyProgram(source, target string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Sync(), to.Close())
}
