package local

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue/folder"
	"kaldiq/queue/process"
)

// capture copies a task's stdout to a file. It goes through a pipe, or a program
// that opens /dev/stdout would empty the file. A nil one leaves stdout in the log.
type capture struct {
	file     io.WriteCloser
	from, to *os.File
	copier   *time.Timer
	copied   chan error
	// over says that the command has ended.
	over atomic.Bool
}

func newCapture(path string) (*capture, error) {
	file, err := folder.OpenPlain(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	from, to, err := process.Pipe()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &capture{file: file, from: from, to: to, copied: make(chan error, 1)}, nil
}

func (c *capture) writer(log *os.File) *os.File {
	if c == nil {
		return log
	}
	return c.to
}

const (
	// copyAfter leaves a short task's output in the pipe until its end, which saves waking a thread.
	copyAfter = 5 * time.Millisecond
	// lookEvery is how soon the copier sees that a command has ended, if a child of that keeps the pipe open.
	lookEvery = 200 * time.Millisecond
	// largestPipe is all that such a command can have left in it.
	largestPipe = 1 << 20
)

func (c *capture) started() {
	if c == nil {
		return
	}
	_ = c.to.Close()
	c.copier = time.AfterFunc(copyAfter, func() { c.copied <- c.copy() })
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// copy reads on after a failed write, so that the command is not left waiting.
func (c *capture) copy() (failure error) {
	buffer, _ := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	pipe := []unix.PollFd{{Fd: int32(c.from.Fd()), Events: unix.POLLIN}}
	for left := largestPipe; left > 0; {
		over, patience := c.over.Load(), lookEvery
		if over {
			patience = 0
		}
		switch ready, err := unix.Poll(pipe, int(patience.Milliseconds())); {
		case errors.Is(err, syscall.EINTR), ready == 0 && !over:
			continue
		case ready <= 0:
			return errors.Join(failure, err)
		}
		n, err := c.from.Read(buffer[:])
		if err != nil { // a pipe has none but its end
			break
		} else if failure == nil {
			_, failure = c.file.Write(buffer[:n])
		}
		if over {
			left -= n
		}
	}
	return failure
}

// finish is for once the command has ended. It does not wait for a child that still has the pipe.
func (c *capture) finish() error {
	if c == nil {
		return nil
	}
	if c.over.Store(true); c.copier.Stop() {
		c.copied <- c.copy()
	}
	return errors.Join(<-c.copied, c.from.Close(), c.file.Close())
}
