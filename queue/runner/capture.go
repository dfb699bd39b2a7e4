package runner

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"kaldiq/queue/folder"
)

// pipe is one that a task writes to.
type pipe struct{ from, to *os.File }

func newPipe() (*pipe, error) {
	from, to, err := os.Pipe()
	return &pipe{from, to}, err
}

// largestPipe is all that a process can have left in one.
const largestPipe = 1 << 20

// drain takes what is in the pipe. It does not wait for a child that still has the other end.
func (p *pipe) drain(to io.Writer) error {
	raw, err := p.from.SyscallConn()
	if err != nil {
		return err
	}
	buffer := make([]byte, 4<<10)
	return errors.Join(raw.Control(func(fd uintptr) {
		for left := largestPipe; left > 0 && err == nil; {
			n, _ := syscall.Read(int(fd), buffer)
			if n <= 0 {
				return
			}
			_, err = to.Write(buffer[:n])
			left -= n
		}
	}), err)
}

// capture copies a task's stdout to a file. It goes through a pipe, or a program
// that opens /dev/stdout would empty the file. A nil one leaves stdout in the log.
type capture struct {
	*pipe
	file   *os.File
	copied chan error
}

func newCapture(path string) (*capture, error) {
	file, err := folder.OpenPlain(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	c := &capture{file: file, copied: make(chan error, 1)}
	if c.pipe, err = newPipe(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	go func() { c.copied <- c.copy() }()
	return c, nil
}

// copy returns at the pipe's end, or at finish's deadline.
func (c *capture) copy() error {
	_, err := io.Copy(c.file, c.from)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return c.drain(c.file)
	}
	_, _ = io.Copy(io.Discard, c.from) // after a failure, the command is not left waiting
	return err
}

// finish is for once the task is over.
func (c *capture) finish() error {
	if c == nil {
		return nil
	}
	err := c.from.SetReadDeadline(time.Now())
	return errors.Join(err, <-c.copied, c.from.Close(), c.file.Close())
}
