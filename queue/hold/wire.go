package hold

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/private"
	"kaldiq/queue/runner"
	"kaldiq/queue/slurm"
)

// A keeper listens on a Unix socket in the private folder, for lines of JSON. It never sees
// a task: a call that has borrowed a slot talks to the srun itself, through two named pipes.

// request is a line to the keeper.
type request struct {
	// Hello comes first, and Plan whenever it changes.
	Hello  *hello        `json:",omitempty"`
	Plan   *journal.Plan `json:",omitempty"`
	Wish   *Wish         `json:",omitempty"`
	Return *giveBack     `json:",omitempty"`
	// After Bye the keeper hangs up, once the holders that the call has left behind in the queue are cancelled.
	Bye *farewell `json:",omitempty"`
	// Inspect ends the holders that it names, and is answered with a Report.
	Inspect *inspection `json:",omitempty"`
}

type hello struct {
	Slurm    slurm.Options
	Programs runner.Programs
	QueueDir string
	Overlap  bool
	Grace    time.Duration
	// UsesJobID says that its tasks may name something after their job.
	UsesJobID bool
}

type giveBack struct {
	Slot          int
	Spent, Broken bool
}

type farewell struct{ Finished bool }

type inspection struct {
	Release []string
	// All stands for every holder's name.
	All bool
}

// reply is a line from the keeper.
type reply struct {
	Outlook *Outlook        `json:",omitempty"`
	Offer   *offer          `json:",omitempty"`
	Uses    *journal.Holder `json:",omitempty"`
	Report  *Report         `json:",omitempty"`
}

// offer is a slot that has been lent.
type offer struct {
	Slot int
	// Pipes is the path of its two named pipes, without .in and .out.
	Pipes           string
	Holder          string // empty in the user's own allocation
	Job, Step, Node string
	Size            slurm.Amount
	Request         queue.Resources
	Limit           time.Duration
	Limits          slurm.Config
	// Warn says that this is the first call in the holder to use its id.
	Warn bool
}

// wire is one connection, from either end.
type wire struct {
	net.Conn
	decoder *json.Decoder
}

func newWire(conn net.Conn) *wire { return &wire{conn, json.NewDecoder(conn)} }

// send gives up on a peer that has stopped reading, which then finds the line closed.
func send[Message request | reply](w *wire, message Message) {
	_ = w.SetWriteDeadline(time.Now().Add(2 * time.Second))
	if json.NewEncoder(w).Encode(message) != nil {
		_ = w.Close()
	}
}

// longestSocketPath is what fits in a socket's address on every system.
const longestSocketPath = 103

// atSocket dials or listens at a keeper's socket. A path that is too long goes by way of its open folder.
func atSocket[Socket any](stem string, open func(network, address string) (Socket, error)) (none Socket, _ error) {
	path := stem + ".sock"
	if len(path) > longestSocketPath {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return none, err
		}
		defer dir.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	}
	return open("unix", path)
}

// dial reaches the keeper whose files start with stem.
func dial(stem string) (*wire, error) {
	conn, err := atSocket(stem, net.Dial)
	if err != nil {
		return nil, err
	}
	return newWire(conn), nil
}

const keeperPrefix = "keeper."

// stemOf names the keeper of a recipe's folder, for this build alone. One that a job starts dies with that, and so serves only that job.
func stemOf(recipeDir string, env []string) (string, error) {
	dir, err := private.Dir()
	parts := []string{runner.Build(), recipeDir}
	for _, name := range []string{"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID", "SLURM_STEP_ID"} {
		parts = append(parts, slurm.Getenv(env, name))
	}
	return dir + "/" + keeperPrefix + private.Key(parts...), err
}

// dialOrStart starts a keeper if there is none. Whoever gets its lock does, and hands it the lock.
func dialOrStart(stem, recipeDir string) (*wire, error) {
	for began := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		w, errDial := dial(stem)
		if errDial == nil {
			return w, nil
		}
		err := start(stem, recipeDir)
		if err != nil && !errors.Is(err, syscall.EWOULDBLOCK) || time.Since(began) > 3*time.Second {
			return nil, fmt.Errorf("cannot start the process that keeps slots open: %w", cmp.Or(err, errDial))
		}
	}
}

func start(stem, recipeDir string) error {
	lock, err := os.OpenFile(stem+".lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := private.TryLock(lock); err != nil {
		return err
	}
	opened, _ := lock.Stat()
	if current, _ := os.Stat(lock.Name()); !os.SameFile(opened, current) {
		return syscall.EWOULDBLOCK // the last keeper has just removed it
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	keeper := exec.Command(self, runner.KeeperFlag, stem, recipeDir)
	keeper.Dir, keeper.Env = "/", unmarked(os.Environ())
	keeper.ExtraFiles, keeper.SysProcAttr = []*os.File{lock}, &syscall.SysProcAttr{Setsid: true}
	if err := keeper.Start(); err != nil {
		return err
	}
	go func() { _ = keeper.Wait() }() // only so that it leaves no zombie
	return nil
}

// unmarked keeps a keeper and its sruns from being taken for what a task has left behind.
func unmarked(env []string) []string {
	return slurm.Unset(env, func(name string) bool { return strings.HasSuffix(name, "KALDIQ_RUN") })
}
