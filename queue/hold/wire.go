package hold

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/private"
	"kaldiq/queue/slurm"
)

// A keeper listens on a Unix socket in the private folder, for lines of JSON. It never sees
// a task: a call that has borrowed a slot talks to the srun itself, through two named pipes.

// protocol is part of a keeper's name, so that one release never talks to another's.
const protocol = "1"

// request is a line to the keeper.
type request struct {
	// Hello comes first, and Plan whenever it changes.
	Hello  *hello      `json:",omitempty"`
	Plan   *slurm.Plan `json:",omitempty"`
	Wish   *Wish       `json:",omitempty"`
	Return *giveBack   `json:",omitempty"`
	// Bye is answered once no holder could start for nobody.
	Bye bool `json:",omitempty"`
	// Inspect ends the holders that it names, and is answered with a Report.
	Inspect *inspection `json:",omitempty"`
}

type hello struct {
	Slurm    slurm.Options
	QueueDir string
	Overlap  bool
	Grace    time.Duration
}

type giveBack struct {
	Slot          int
	Spent, Broken bool
}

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
	Bye     bool            `json:",omitempty"`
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
}

type wire struct {
	file    *os.File
	decoder *json.Decoder
}

func newWire(fd int) *wire {
	_ = syscall.SetNonblock(fd, true) // it cannot fail on a socket that is open
	file := os.NewFile(uintptr(fd), "keeper")
	return &wire{file, json.NewDecoder(file)}
}

// send gives up on a peer that has stopped reading, which then finds the line closed.
func send[Message request | reply](w *wire, message Message) {
	_ = w.file.SetWriteDeadline(time.Now().Add(2 * time.Second))
	if json.NewEncoder(w.file).Encode(message) != nil {
		_ = w.file.Close()
	}
}

func socket() (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	return fd, err
}

// longestSocketPath is what fits in a socket's address on every system.
const longestSocketPath = 103

// atSocket binds or connects to a keeper's socket. A path that is too long goes by way of its open folder.
func atSocket(stem string, fd int, act func(int, syscall.Sockaddr) error) error {
	path := stem + ".sock"
	if len(path) > longestSocketPath {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return err
		}
		defer dir.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	}
	return act(fd, &syscall.SockaddrUnix{Name: path})
}

// dial reaches the keeper whose files start with stem.
func dial(stem string) (*wire, error) {
	fd, err := socket()
	if err != nil {
		return nil, err
	}
	if err := atSocket(stem, fd, syscall.Connect); err != nil {
		return nil, errors.Join(err, syscall.Close(fd))
	}
	return newWire(fd), nil
}

const keeperPrefix = "keeper."

// stemOf names the keeper of a recipe's folder. One that a job starts dies with that, and so serves only that job.
func stemOf(recipeDir string, env []string) (string, error) {
	dir, err := private.Dir()
	parts := []string{protocol, recipeDir}
	for _, name := range []string{"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID", "SLURM_STEP_ID"} {
		parts = append(parts, slurm.Getenv(env, name))
	}
	return dir + "/" + keeperPrefix + private.Key(parts...), err
}

// KeepFlag starts the program as a keeper: it is followed by the keeper's stem and the recipe's folder.
const KeepFlag = "--keep-slots"

// dialOrStart starts a keeper if there is none. Whoever gets its lock does, and hands it the lock and the socket.
func dialOrStart(stem, recipeDir string) (*wire, error) {
	for began := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		w, err := dial(stem)
		if err == nil {
			return w, nil
		}
		if err = start(stem, recipeDir); err != nil && !errors.Is(err, syscall.EWOULDBLOCK) || time.Since(began) > 3*time.Second {
			return nil, fmt.Errorf("cannot start the process that keeps slots open: %w", err)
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
	self, errSelf := os.Executable()
	fd, errSocket := socket()
	if err := errors.Join(errSelf, errSocket); err != nil {
		return err
	}
	listener := os.NewFile(uintptr(fd), "listener")
	defer listener.Close()
	_ = os.Remove(stem + ".sock") // a killed keeper's
	if err := errors.Join(atSocket(stem, fd, syscall.Bind), syscall.Listen(fd, syscall.SOMAXCONN)); err != nil {
		return err
	}
	keeper := exec.Command(self, KeepFlag, stem, recipeDir)
	keeper.Dir, keeper.ExtraFiles, keeper.SysProcAttr = "/", []*os.File{listener, lock}, &syscall.SysProcAttr{Setsid: true}
	keeper.Env = unmarked(os.Environ())
	if err := keeper.Start(); err != nil {
		return err
	}
	go func() { _ = keeper.Wait() }() // only so that it leaves no zombie
	return nil
}

// unmarked keeps a keeper and its sruns from being taken for what a task has left behind.
func unmarked(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(pair string) bool { return strings.Contains(pair[:min(len(pair), 17)], "KALDIQ_RUN=") })
}
