package step

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue/process"
	"kaldiq/queue/script"
	"kaldiq/queue/slurm"
)

//go:embed holder.bash
var holderScript string

// HolderName is the job name of every held allocation.
const HolderName = "kaldiq-hold"

// holder is a held allocation's entry in the book.
type holder struct {
	// Name is also that of its folder.
	Name string
	// Key stands for the flags that a call must share with it.
	Key  string
	Site site
	Size slurm.Amount
	// Limit is its time limit, or 0. Capped says that the partition allowed no more.
	Limit  time.Duration
	Capped bool
	// Open is how long it takes new calls.
	Open time.Duration

	// Job is empty while Submitter, a process, is running sbatch.
	Job                string
	Submitter          int
	Submitted, Started time.Time
	Steps              int
	// Proven says that a step has run in it, and Spent that it takes no more.
	Proven, Spent bool
	// Deferred says that Slurm has no room for it, and that it lets our other jobs go first.
	Deferred bool
}

func (h *holder) token() slurm.Token { return slurm.NewToken(h.Name) }
func (h *holder) spot() spot         { return spot{Job: h.Job} }
func (h *holder) pending() bool      { return h.Started.IsZero() }

func (h *holder) dir(recipeDir string) string { return recipeDir + "/" + stateFolder + "/" + h.Name }

const holderPrefix = "hold."

// Forget tells later calls that the holder with this token has been cancelled.
func Forget(recipeDir string, token slurm.Token) {
	h := holder{Name: holderPrefix + filepath.Base(token.ID())}
	removeHolderDir(h.dir(recipeDir))
}

func newHolderName() string { return holderPrefix + strings.ToLower(rand.Text()[:12]) }

// stepsSpare leaves a few steps unused, such as for someone's own srun.
const stepsSpare = 2

// worn reports whether the holder should take nothing more, from any call.
func (h *holder) worn() bool {
	return h.Spent || h.Site.MaxSteps > 0 && h.Steps >= h.Site.MaxSteps-stepsSpare ||
		!h.pending() && (time.Since(h.Started) > h.Open || !h.lasts(time.Nanosecond))
}

// lasts reports whether there is time left for a step with this limit. Where
// the partition capped the holder there may never be, so three quarters will
// do: a task that is cut short runs again as a batch job.
func (h *holder) lasts(limit time.Duration) bool {
	if h.Limit == 0 {
		return true
	}
	left := h.Limit
	if !h.pending() {
		left -= time.Since(h.Started)
	}
	if h.Capped {
		return left >= min(limit, h.Limit*3/4)
	}
	return limit > 0 && left >= limit
}

// ready is what a holder writes once it runs.
type ready struct {
	started time.Time
	// login is its environment, if it was asked for.
	login []string
}

// readReady returns nil while the holder is pending, and an error once it has ended.
func readReady(dir string) (*ready, error) {
	content, err := script.ReadFresh(dir + "/ready")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	body, whole := bytes.CutSuffix(content, []byte("\x00end\x00"))
	if !whole {
		return nil, nil
	}
	fields := strings.Split(string(body), "\x00")
	seconds, _ := strconv.ParseInt(fields[0], 10, 64)
	return &ready{time.Unix(seconds, 0), fields[1:]}, nil
}

// refresh brings the holders up to date with their folders.
func (b *book) refresh(recipeDir string) {
	b.Holders = slices.DeleteFunc(b.Holders, func(h *holder) bool {
		dir := h.dir(recipeDir)
		if h.Job == "" {
			if process.Alive(h.Submitter) {
				return false
			}
			removeHolderDir(dir) // if sbatch got through, the job will end at once
			return true
		}
		if !h.pending() {
			_, err := os.Stat(dir + "/ready")
			return errors.Is(err, fs.ErrNotExist)
		}
		state, err := readReady(dir)
		if state != nil {
			h.Started = state.started
			if h.Started.After(time.Now()) || h.Started.Before(h.Submitted) { // the node's clock is off
				h.Started = time.Now()
			}
		}
		return err != nil
	})
}

// idle reports whether no call has a step in a holder.
func (b *book) idle(h *holder) bool { return b.free(h.spot(), h.Size) == h.Size }

// remove takes the matching holders out of the book, and returns them.
func (b *book) remove(matches func(*holder) bool) (removed []holder) {
	b.Holders = slices.DeleteFunc(b.Holders, func(h *holder) bool {
		gone := matches(h)
		if gone {
			removed = append(removed, *h)
		}
		return gone
	})
	return removed
}

func removeHolderDir(dir string) {
	_, _ = os.RemoveAll(dir), os.Remove(filepath.Dir(dir)) // what is left does no harm
}

// firstUsePatience is the least that a new holder waits: its client has yet to notice it.
const firstUsePatience = 3 * time.Second

// submit makes a holder's folder and its job. It does not requeue: its steps would not.
func (h holder) submit(ctx context.Context, recipeDir string, plan slurm.Plan, idle time.Duration) (slurm.JobID, error) {
	dir := h.dir(recipeDir)
	// The file exists before the job, because NFS would remember for a minute that it did not.
	// It is private, because it will hold an environment.
	if err := errors.Join(os.MkdirAll(dir, 0o777), os.WriteFile(dir+"/ready", nil, 0o600)); err != nil {
		return slurm.JobID{}, err
	}
	withEnv := ""
	if !plan.ExportsAll() {
		withEnv = "1"
	}
	text := fmt.Sprintf("#!%s\ndir=%s idle=%d with_env=%s\n%s", script.Bash, script.Quote(dir), max(idle, firstUsePatience)/time.Second, withEnv, holderScript)
	order := slurm.Order{Name: HolderName, Token: h.token(), OutputBefore: os.DevNull}
	plan = plan.Holder(HolderName, h.Size, h.Limit)
	order.Request = plan.Flags.Request()
	return slurm.Client{}.Submit(ctx, plan, order, text)
}

// release ends holders that nothing is running in. If it fails, they end by themselves.
func release(recipeDir string, holders []holder) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for _, h := range holders {
		// By its token, because an id may have gone to another job since.
		jobs, _ := slurm.Client{}.Find(ctx, nil, h.token())
		for _, job := range jobs {
			if job.Live {
				_ = slurm.Client{}.Cancel(ctx, job.Cluster, job.ID)
			}
		}
		removeHolderDir(h.dir(recipeDir))
	}
}
