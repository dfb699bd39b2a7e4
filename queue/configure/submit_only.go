package configure

import (
	"errors"
	"fmt"
	"slices"

	"kaldiq/conf"
	"kaldiq/queue"
)

// CanLeave reports whether the tasks would go on with nobody waiting for them.
func (s *Setup) CanLeave() bool { return s.Backend != conf.Local && s.Backend != conf.Step }

// Leave makes this a setup that only submits batch jobs.
func (s *Setup) Leave() {
	s.SubmitOnly, s.Hold, s.Settle = true, 0, 0
	if s.Detach == queue.Off {
		s.Detach = queue.Auto
	}
}

// applyWait refuses what cannot work once we have gone.
func (s *Setup) applyWait() error {
	if !s.SubmitOnly {
		return nil
	}
	if !s.CanLeave() {
		return fmt.Errorf("--wait false needs batch jobs, and the tasks of --backend %s end with kaldiq; leave out one of the two", s.Backend)
	}
	if _, typed := s.typed.Last("follow"); typed && s.Follow {
		return errors.New("with --wait false nobody is left to --follow; use kaldiq logs --follow afterwards")
	}
	if _, typed := s.typed.Last("fail-fast"); typed && s.FailFast {
		return errors.New("with --wait false nobody is left to --fail-fast; leave out one of the two")
	}
	s.Leave()
	s.Follow = false
	// The journal keeps what was typed for kaldiq rerun, which is to wait.
	s.typed.Values = slices.DeleteFunc(slices.Clone(s.typed.Values), func(v conf.Value) bool { return v.Name == conf.Wait })
	return nil
}
