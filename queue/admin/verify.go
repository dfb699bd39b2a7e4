// Package admin is the commands that act on many stored calls at once: status, list --verify, cancel and rerun.
package admin

import (
	"context"
	"errors"
	"fmt"

	"kaldiq/queue"
	"kaldiq/queue/call"
	"kaldiq/queue/report"
	"kaldiq/queue/slurm"
)

// VerifyAll settles, as far as Slurm's answers allow, the user's calls among these journals whose clients have died.
func VerifyAll(ctx context.Context, cluster *slurm.Client, journals []report.Journal) error {
	return errors.Join(eachAtOnce(len(journals), func(i int) error {
		s, _ := call.OpenUnended(journals[i].Path) // the report warns of a journal that cannot be read
		if s == nil || !s.Ours {
			return nil
		}
		if err := s.Verify(ctx, cluster); err != nil {
			return fmt.Errorf("cannot verify %s: %w", journals[i].Path, err)
		}
		return nil
	})...)
}

// eachAtOnce lets calls wait together, for a dead client on another host or for the same answer from Slurm.
func eachAtOnce(n int, do func(i int) error) []error {
	failures := make([]error, n)
	queue.InParallel(n, 64, func(i int) { failures[i] = do(i) })
	return failures
}
