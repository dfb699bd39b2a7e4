package hold

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/private"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

// This file is .kaldiq/ in the recipe's folder, which the nodes and other login nodes can see.

const (
	stateFolder  = ".kaldiq"
	holderPrefix = "hold."
	// JobName is that of every holder, and stepName of every slot.
	JobName  = "kaldiq-hold"
	stepName = "kaldiq-slot"
)

//go:embed holder.bash
var holderScript string

func newName() string { return holderPrefix + queue.RandomID(12) }

// NameOf is the name of the holder with this token, or "" if that is none of ours. A journal may say anything.
func NameOf(token string) string {
	id := slurm.Token(token).ID()
	if id == "" || strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return ""
	}
	return holderPrefix + id
}

// place is one holder's folder.
type place string

func placeOf(recipeDir, name string) place { return place(recipeDir + "/" + stateFolder + "/" + name) }

// create makes the file that the holder fills once it runs. It exists before the job, because NFS would
// remember for a minute that it did not. The folder is private, because the file will hold an environment.
func (p place) create() (err error) {
	for range 5 { // a holder that ends removes the parent, if that is empty
		if err = os.MkdirAll(filepath.Dir(string(p)), 0o777); err == nil {
			err = os.Mkdir(string(p), 0o700)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return err
	}
	return os.WriteFile(string(p)+"/ready", nil, 0o600)
}

func (p place) script(idle time.Duration, withEnv bool) string {
	return fmt.Sprintf("#!%s -p\ndir=%s idle=%d with_env=%t\n%s",
		runner.Bash, runner.Quote(string(p)), (idle+time.Second-1)/time.Second, withEnv, holderScript)
}

// ready reports whether the holder runs, with its environment if that was asked for. An error means that it has ended.
func (p place) ready() (runs bool, env []string, err error) {
	if info, err := os.Lstat(string(p)); err != nil || !info.IsDir() || !private.Ours(info) {
		return false, nil, fs.ErrNotExist
	}
	content, err := folder.ReadFresh(string(p) + "/ready")
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil, err
	}
	body, whole := bytes.CutSuffix(append([]byte{0}, content...), []byte("\x00end\x00"))
	return whole, strings.Split(string(body), "\x00")[1:], nil
}

// dismiss asks a holder to end, and reports whether it has. One that is requeued or suspended, or has lost its node, cannot.
func (p place) dismiss(patience time.Duration) bool {
	if _, _, err := p.ready(); err != nil || os.Remove(string(p)+"/ready") != nil {
		return false
	}
	for began := time.Now(); time.Since(began) < patience; time.Sleep(50 * time.Millisecond) {
		if _, err := os.Lstat(string(p)); err != nil { // removing it is the holder's last act
			return true
		}
	}
	return false
}

// remove has the holder end, once it has no slot.
func (p place) remove() {
	if info, err := os.Lstat(string(p)); err == nil && info.IsDir() && private.Ours(info) {
		_, _ = os.RemoveAll(string(p)), os.Remove(filepath.Dir(string(p))) // what is left does no harm
	}
}

// Job is a holder in Slurm's queue. Slurm lists a job's GPUs only at sites that account for them.
type Job struct {
	ID   string
	GPUs int
}

func (p place) noteJob(job Job) {
	_ = os.WriteFile(string(p)+"/job", fmt.Append(nil, job.ID, " ", job.GPUs), 0o600) // it is only for kaldiq status
}

// Jobs lists the user's holders of a recipe, whichever login node they are kept from.
func Jobs(recipeDir string) (jobs []Job) {
	for _, name := range folder.Names(recipeDir + "/" + stateFolder) {
		p := placeOf(recipeDir, name)
		if _, _, err := p.ready(); err == nil && strings.HasPrefix(name, holderPrefix) {
			var job Job
			noted, _ := folder.ReadFresh(string(p) + "/job")
			_, _ = fmt.Sscan(string(noted), &job.ID, &job.GPUs) // an earlier release noted only the id
			if job.ID != "" && strings.Trim(job.ID, "0123456789") == "" {
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}

// EndFile is where a holder's end is noted, beside the journal of the call that asked for it. kaldiq usage counts its idle time up to then.
func EndFile(queueDir, name string) string { return queueDir + "/" + name + ".ended" }
