package local

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue/folder"
)

// capture copies a task's stdout to a file. It goes through a pipe, or a program
// that opens /dev/stdout would empty the file. A nil one leaves stdout in the log.
type capture struct {
	file, from, to *os.File
	copied         chan error
}

func newCapture(path string) (*capture, error) {
	file, err := folder.OpenPlain(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	from, to, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &capture{file, from, to, make(chan error, 1)}, nil
}

func (c *capture) writer(log *os.File) *os.File {
	if c == nil {
		return log
	}
	return c.to
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func (c *capture) started() {
	if c == nil {
		return
	}
	_ = c.to.Close()
	go func() {
		buffer, _ := buffers.Get().(*[64 << 10]byte)
		defer buffers.Put(buffer)
		var failure error
		for {
			n, err := c.from.Read(buffer[:])
			if n > 0 && failure == nil {
				_, failure = c.file.Write(buffer[:n])
			}
			if errors.Is(err, os.ErrDeadlineExceeded) {
				failure = cmp.Or(failure, c.drain(buffer[:]))
			}
			if err != nil {
				c.copied <- failure
				return
			}
		}
	}()
}

// drain copies what the pipe holds, which is at most a megabyte, without waiting for more.
func (c *capture) drain(buffer []byte) (failure error) {
	raw, err := c.from.SyscallConn()
	if err != nil {
		return err
	}
	return errors.Join(raw.Control(func(fd uintptr) {
		for left := 1 << 20; left > 0 && failure == nil; {
			n, _ := syscall.Read(int(fd), buffer)
			if n <= 0 {
				return
			}
			_, failure = c.file.Write(buffer[:n])
			left -= n
		}
	}), failure)
}

// finish is for once the command has ended. It does not wait for a child that still has the pipe.
func (c *capture) finish() error {
	if c == nil {
		return nil
	}
	_ = c.from.SetReadDeadline(time.Now()) // a pipe always takes one
	return errors.Join(<-c.copied, c.from.Close(), c.file.Close())
}
