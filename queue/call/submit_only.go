package call

import (
	"context"
	"fmt"
	"time"

	"kaldiq/queue/backend"
)

// errSubmitted has the loop leave its jobs running, as it does after a hang-up.
var errSubmitted = fmt.Errorf("all is submitted, as if %w", ErrHangUp)

// submitOnly is the backend of --wait false. It ends the loop's context once Slurm has every task.
type submitOnly struct {
	backend.Backend
	client *client
	leave  context.CancelCauseFunc
}

// Advance implements backend.Backend.
func (s submitOnly) Advance(c *backend.Call) (time.Time, error) {
	due, err := s.Backend.Advance(c)
	switch {
	case err != nil || c.Stopping() || c.Done() || s.client.expectsMore || !s.client.arrays.AllAccepted():
	case c.Staged().All == 0:
		s.leave(errSubmitted)
	case c.Job.MaxRunning > 0 && s.client.arrays.Occupied() >= c.Job.MaxRunning:
		c.Notice("submit-only", "--max-jobs-run leaves no room for the last tasks yet; waiting to submit them")
	}
	return due, err
}
