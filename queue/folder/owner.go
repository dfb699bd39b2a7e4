package folder

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/private"
	"kaldiq/queue/process"
)

// A call has one owner at a time. The first has the file "pulse", and each later
// one creates owner.1, owner.2... which only one can do, on NFS too. An owner keeps
// its file locked, and touches it for other hosts, which may not see the lock.
//
// pulse also speaks to the runners: they begin a task only while it exists and is empty.

const (
	pulseFile  = "/pulse"
	beatEvery  = 5 * time.Second
	staleAfter = 30 * time.Second
)

// Why an owner must stop.
var (
	ErrCancelled = errors.New("cancelled by kaldiq cancel")
	ErrRemoved   = errors.New("the call's folder was removed or moved")
	ErrReplaced  = errors.New("another client has taken the call over")
	ErrOwned     = errors.New("the call has an owner")
)

// Client is a process that owns a call, or did.
type Client struct {
	Host string
	PID  int
	// Passing says that it only settles what has ended, and will soon let go.
	Passing bool

	generation int
}

// Owner is our hold on a call.
type Owner struct {
	work       *Work
	file       *os.File
	generation int

	mu      sync.Mutex
	checked time.Time
	lost    error
}

func (w *Work) ownerFile(generation int) string {
	if generation == 0 {
		return w.Dir + pulseFile
	}
	return w.Dir + "/owner." + strconv.Itoa(generation)
}

// Create makes the folder of a new call, which we own.
func (w *Work) Create() (*Owner, error) {
	if err := os.MkdirAll(w.Dir, 0o777); err != nil {
		return nil, err
	}
	return w.own(0, "")
}

// TakeOver makes us the owner after a client that has died. It returns ErrOwned if another was quicker.
func (w *Work) TakeOver(dead Client, passing bool) (*Owner, error) {
	if err := mkdir(w.Dir); err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	return w.own(dead.generation+1, fmt.Sprintln(host, os.Getpid(), passing))
}

func (w *Work) own(generation int, content string) (*Owner, error) {
	file, err := os.OpenFile(w.ownerFile(generation), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) || generation > 0 && isGone(err) { // an owner that has ended the call is removing its folder
		return nil, ErrOwned
	} else if err != nil {
		return nil, err
	}
	// Someone who is asking whether we live holds the lock for a moment. Where there are no locks, our pid serves.
	for tries := 0; tries < 100 && errors.Is(private.TryLock(file), syscall.EWOULDBLOCK); tries++ {
		time.Sleep(time.Millisecond)
	}
	if content != "" {
		if _, err = file.WriteString(content); errors.Join(err, Send(file)) != nil {
			return nil, errors.Join(fmt.Errorf("cannot write in %s; is the disk full?", w.Dir), file.Close(), os.Remove(file.Name()))
		}
	}
	return &Owner{work: w, file: file, generation: generation, checked: time.Now()}, nil
}

// Release lets go of the call.
func (o *Owner) Release() error { return o.file.Close() }

// Check returns ErrRemoved or ErrReplaced once the call's files are no longer ours to touch.
func (o *Owner) Check() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lost != nil {
		return o.lost
	}
	if _, err := os.Stat(o.file.Name()); isGone(err) {
		o.lost = ErrRemoved
	} else if now := time.Now(); now.Round(0).Sub(o.checked) >= beatEvery { // we may have been suspended, and taken for dead
		o.checked = now.Round(0)
		_ = os.Chtimes(o.file.Name(), now, now) // the next beat tries again
		if o.work.generation() > o.generation {
			o.lost = ErrReplaced
		}
	}
	return o.lost
}

// Beat shows that we live until ctx ends, and calls stop if the call is cancelled or no longer ours.
func (o *Owner) Beat(ctx context.Context, stop func(error)) {
	for queue.Sleep(ctx, time.Second) {
		if o.work.Stopped() {
			stop(ErrCancelled)
		}
		if err := o.Check(); err != nil {
			stop(err)
			return
		}
	}
}

// Stop tells the owner and the runners that the call is cancelled.
func (w *Work) Stop() error {
	file, err := OpenPlain(w.Dir+pulseFile, os.O_WRONLY|syscall.O_NOFOLLOW)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = file.WriteString("cancel\n")
	return errors.Join(err, file.Close())
}

// Stopped reports whether the call has been cancelled.
func (w *Work) Stopped() bool { return firstLine(w.Dir+pulseFile) != "" }

// firstLine opens a file anew, which is what makes NFS look.
func firstLine(path string) string {
	content, _ := readFile(path)
	line, _, _ := strings.Cut(string(content), "\n")
	return line
}

func (w *Work) generation() (highest int) {
	for _, name := range names(w.Dir) {
		if number, isOwner := strings.CutPrefix(name, "owner."); isOwner {
			n, _ := strconv.Atoi(number)
			highest = max(highest, n)
		}
	}
	return highest
}

// Client returns the call's latest owner, given its first.
func (w *Work) Client(first Client) Client {
	client := Client{generation: w.generation()}
	if client.generation == 0 {
		return first
	}
	_, _ = fmt.Sscan(firstLine(w.ownerFile(client.generation)), &client.Host, &client.PID, &client.Passing) // it may not have written yet
	return client
}

// Lives reports whether a client is still there. Of one on another host that has only just
// died, it takes up to staleAfter to be sure; unless patient, it counts as alive until then.
func (w *Work) Lives(ctx context.Context, client Client, patient bool) bool {
	path := w.ownerFile(client.generation)
	file, err := OpenPlain(path, os.O_RDONLY)
	if err != nil {
		return errors.Is(err, os.ErrPermission)
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	_ = file.Close() // and with it the lock
	switch host, _ := os.Hostname(); {
	case errors.Is(err, syscall.EWOULDBLOCK):
		return true
	case host == client.Host:
		return err != nil && process.Alive(client.PID)
	}
	// A change proves life whatever the two clocks say.
	first, began := lastBeat(path), time.Now()
	for time.Since(first) < staleAfter && time.Since(began) < staleAfter {
		if !patient || !queue.Sleep(ctx, beatEvery/10) {
			return true
		}
		if beat := lastBeat(path); !beat.Equal(first) {
			return !beat.IsZero()
		}
	}
	return false
}

func lastBeat(path string) time.Time {
	file, err := OpenPlain(path, os.O_RDONLY)
	if err != nil {
		return time.Time{}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
