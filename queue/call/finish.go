package call

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/text"
)

// finish is the one way in which a client lets go of a call, whatever its mode. why is what stopped it early, if anything.
func (c *client) finish(ctx context.Context, why error) error {
	err := errors.Join(why, c.close())
	undelivered := c.recorder.follower.Close(ctx)
	switch {
	case errors.Is(err, folder.ErrReplaced):
		return errors.Join(fmt.Errorf("%w; kaldiq attach waits for it", err), c.owner.Release())
	case !c.Done() || errors.Is(err, ErrLeftRunning): // the next call that writes these logs will find the folder
		return errors.Join(err, c.leave())
	case c.Mode == backend.Driving && !c.journal.Used && (err != nil || c.Stopping()):
		// No log was touched, so the reports should go on showing the call that wrote them.
		return errors.Join(err, c.discard())
	case undelivered != nil && c.Job.Spool != "":
		err = errors.Join(err, fmt.Errorf("cannot write the output: %w; it is kept in %s", text.WithoutPath(undelivered), text.NearPath(c.work.Output())))
	case undelivered != nil && ctx.Err() == nil && !errors.Is(undelivered, syscall.EIO): // nobody misses a copy for a terminal that has closed
		err = errors.Join(err, fmt.Errorf("cannot write the output: %w; the logs have it", text.WithoutPath(undelivered)))
	}
	failed := c.end(c.Mode == backend.Driving && undelivered == nil)
	if failed != nil && c.Mode == backend.Driving {
		c.recorder.Say(failed.Error() + "; the verdict stands, but kaldiq's reports may lack this call")
		return err
	}
	return errors.Join(err, failed)
}

// leave lets go of a call that has not ended.
func (c *client) leave() error { return errors.Join(c.journal.Close(), c.owner.Leave()) }

// end leaves the journal, and any output that was not delivered. The results stay if that could not be written.
func (c *client) end(delivered bool) error {
	c.journal.End(time.Now())
	err := c.journal.Close()
	if err == nil && !delivered && c.Job.Spool != "" && c.Job.Log != os.DevNull && queue.Exists(c.Job.Spool) {
		err = os.Rename(c.Job.Spool, c.work.Output())
	}
	// NFS cannot remove a folder in which a file is open.
	if err = errors.Join(err, c.owner.Release()); err != nil {
		return err
	}
	return c.work.Delete()
}

// discard leaves nothing.
func (c *client) discard() error {
	_ = c.leave()                                        // what it could not write is about to go
	_ = os.Remove(journal.PrivatePath(c.work.Journal())) // few calls have one
	if err := os.Remove(c.work.Journal()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return c.work.Delete()
}
