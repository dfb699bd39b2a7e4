package client

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
	"kaldiq/queue/process"
)

// ErrCancelled is why a call ends when someone has run kaldiq cancel.
var ErrCancelled = errors.New("cancelled by kaldiq cancel")

const (
	pulseFile  = "/pulse"
	beatEvery  = 5 * time.Second
	staleAfter = 30 * time.Second
)

// pulse shows that a call's client lives: it keeps a file locked, and touches
// it for other hosts, which may not see the lock. Writing to it cancels the call.
type pulse struct{ file *os.File }

func startPulse(workDir string) (*pulse, error) {
	file, err := os.OpenFile(workDir+pulseFile, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) // where there are no locks, our pid serves
	return &pulse{file}, nil
}

func (p *pulse) close() error { return p.file.Close() }

func (p *pulse) beat(ctx context.Context, cancelled func()) {
	for touched := time.Now(); queue.Sleep(ctx, time.Second); {
		if now := time.Now(); now.Sub(touched) >= beatEvery {
			touched = now
			_ = os.Chtimes(p.file.Name(), now, now) // the next beat tries again
		}
		// Opening it anew is what makes NFS look.
		if request, _ := os.ReadFile(p.file.Name()); len(request) > 0 {
			cancelled()
			return
		}
	}
}

func requestCancel(workDir string) error {
	file, err := os.OpenFile(workDir+pulseFile, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString("cancel\n")
	return errors.Join(err, file.Close())
}

// clientLives reports whether a call's client is still there. Of one on another
// host that has only just died, it takes up to staleAfter to be sure.
func clientLives(ctx context.Context, workDir string, call *journal.Call) bool {
	file, err := os.Open(workDir + pulseFile)
	if err != nil {
		return errors.Is(err, os.ErrPermission)
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	_ = file.Close() // and with it the lock
	switch host, _ := os.Hostname(); {
	case errors.Is(err, syscall.EWOULDBLOCK):
		return true
	case host == call.Host:
		return err != nil && process.Alive(call.PID)
	}
	// A change proves life whatever the two clocks say.
	first, began := lastBeat(workDir), time.Now()
	for time.Since(first) < staleAfter && time.Since(began) < staleAfter {
		if !queue.Sleep(ctx, beatEvery/10) {
			return true
		}
		if beat := lastBeat(workDir); !beat.Equal(first) {
			return !beat.IsZero()
		}
	}
	return false
}

func lastBeat(workDir string) time.Time {
	file, err := os.Open(workDir + pulseFile)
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
