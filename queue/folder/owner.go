package folder

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
	pulseFile = "/pulse"
	beatEvery = 5 * time.Second
	// movedAfter is how long a folder that was not removed must be missing from its own storage.
	movedAfter = 15 * time.Second
)

// How long to watch a client on another host, whose clock says nothing to us.
const (
	NoWait       time.Duration = 0
	UntilItBeats               = beatEvery + 2*time.Second
	UntilSure                  = 30 * time.Second
)

// released is the time on the file of an owner that has let go.
var released = time.Unix(1, 0)

// ErrAway says that the call's files cannot be asked about just now. That proves nothing.
var ErrAway = errors.New("the call's folder cannot be reached")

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

	mu sync.Mutex
	// device is the storage on which the file was last seen, and missed is since when that has lacked it.
	device       uint64
	beat, missed time.Time
	lost         error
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
	file, err := os.OpenFile(w.ownerFile(generation), os.O_RDWR|os.O_CREATE|os.O_EXCL, OwnersAlone)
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
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Owner{work: w, file: file, generation: generation, device: deviceOf(info), beat: time.Now()}, nil
}

func statOf(info fs.FileInfo) *syscall.Stat_t {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return stat
}

func deviceOf(info fs.FileInfo) uint64 { return uint64(statOf(info).Dev) } //nolint:unconvert // Dev is narrower on macOS

// Release lets go of a call that has ended.
func (o *Owner) Release() error { return o.file.Close() }

// Leave lets go of one that has not, and spares other hosts the wait for a beat.
func (o *Owner) Leave() error {
	_ = os.Chtimes(o.file.Name(), released, released) // or they wait
	return o.Release()
}

// Check returns ErrRemoved or ErrReplaced once the call's files are no longer ours to touch, and ErrAway while that is unknown.
func (o *Owner) Check() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lost != nil {
		return o.lost
	}
	info, err := os.Stat(o.file.Name())
	if err != nil {
		if !o.isRemoved(err) {
			return ErrAway
		}
		o.lost = ErrRemoved
		return o.lost
	}
	o.device, o.missed = deviceOf(info), time.Time{}
	if now := time.Now().Round(0); now.Sub(o.beat) >= beatEvery { // we may have been suspended, and taken for dead
		o.beat = now
		_ = os.Chtimes(o.file.Name(), now, now) // the next beat tries again
		if o.work.generation() > o.generation {
			o.lost = ErrReplaced
		}
	}
	return o.lost
}

// isRemoved looks for proof. Storage that is being mounted again also says that nothing exists.
func (o *Owner) isRemoved(failure error) bool {
	if open, err := o.file.Stat(); err == nil && statOf(open).Nlink == 0 {
		return true
	}
	var above fs.FileInfo
	for dir := o.work.Dir; isGone(failure) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		above, failure = os.Stat(dir)
	}
	switch {
	case above == nil || deviceOf(above) != o.device:
		o.missed = time.Time{}
		return false
	case o.missed.IsZero():
		o.missed = time.Now()
	}
	return time.Since(o.missed) >= movedAfter
}

// Beat shows that we live until ctx ends, and calls stop if the call is cancelled or no longer ours.
func (o *Owner) Beat(ctx context.Context, stop func(error)) {
	for queue.Sleep(ctx, time.Second) {
		if o.work.Stopped() {
			stop(ErrCancelled)
		}
		if err := o.Check(); err != nil && !errors.Is(err, ErrAway) {
			stop(err)
			return
		}
	}
}

// Stop tells the owner and the runners that the call is cancelled.
func (w *Work) Stop() error {
	if err := queue.WriteFile(w.Dir+pulseFile, syscall.O_NOFOLLOW, 0, "cancel\n"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Stopped reports whether the call has been cancelled.
func (w *Work) Stopped() bool { return firstLine(w.Dir+pulseFile) != "" }

// firstLine opens a file anew, which is what makes NFS look.
func firstLine(path string) string {
	content, _ := ReadSmall(path)
	line, _, _ := strings.Cut(string(content), "\n")
	return line
}

func (w *Work) generation() (highest int) {
	for _, name := range Names(w.Dir) {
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

// Presence is what is known of a client.
type Presence int

// Nothing may be cancelled or taken over unless it is Gone.
const (
	Unknown Presence = iota
	Present
	Gone
)

// Presence looks for a client. One on another host, which may not share its locks with us, is watched for so long.
func (w *Work) Presence(ctx context.Context, client Client, watch time.Duration) Presence {
	path := w.ownerFile(client.generation)
	file, err := OpenPlain(path, os.O_RDONLY)
	if err != nil {
		return w.presenceWithout()
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	_ = file.Close() // and with it the lock
	host, _ := os.Hostname()
	switch {
	case errors.Is(err, syscall.EWOULDBLOCK), host == client.Host && err != nil && process.Alive(client.PID):
		return Present
	case host == client.Host:
		return Gone
	}
	first, _ := lastBeat(path)
	for began := time.Now(); ; {
		beat, err := lastBeat(path)
		switch {
		case err != nil:
			return w.presenceWithout()
		case beat.Equal(released), time.Since(began) >= UntilSure && beat.Equal(first):
			return Gone
		case !beat.Equal(first):
			return Present
		case time.Since(began) >= watch || !queue.Sleep(ctx, beatEvery/10):
			return Unknown
		}
	}
}

// presenceWithout is for an owner's file that cannot be read. It is gone if the storage answers, and lacks it.
func (w *Work) presenceWithout() Presence {
	_, errFile := os.Stat(w.ownerFile(w.generation()))
	if _, err := os.Stat(filepath.Dir(w.Dir)); err == nil && errors.Is(errFile, fs.ErrNotExist) {
		return Gone
	}
	return Unknown
}

func lastBeat(path string) (time.Time, error) {
	file, err := OpenPlain(path, os.O_RDONLY)
	if err != nil {
		return time.Time{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}
