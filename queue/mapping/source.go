package mapping

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"kaldiq/queue/configure"
)

// source reads the input on a goroutine of its own, since nothing can interrupt a read from a pipe.
type source struct {
	items chan item
	// err is why the input ended early. It is set before items is closed.
	err error
	// ended says that the receiver has seen that.
	ended bool
	// isStream says that the input may be slow or endless. Any other has been checked whole before its first item comes.
	isStream bool
}

// failure is what was wrong with the input, as far as it has been received.
func (s *source) failure() error {
	if !s.ended || errors.Is(s.err, context.Canceled) {
		return nil
	}
	return s.err
}

func (m *Map) startSource(ctx context.Context, parts *shards) *source {
	info, err := m.Input.Stat()
	isFile := err == nil && info.Mode().IsRegular()
	s := &source{items: make(chan item, 64), isStream: !isFile && m.Over == nil && m.Shards == 0}
	check := optionChecker(m.Tasks)
	send := func(it item) error {
		if err := check(it); err != nil {
			return err
		}
		select {
		case s.items <- it:
			return nil
		case <-ctx.Done():
			return context.Canceled
		}
	}
	go func() {
		defer close(s.items)
		switch {
		case m.Shards > 0:
			s.err = parts.read(&m.Options, m.Input, send)
		case s.isStream:
			s.err = readItems(&m.Options, m.Input, m.Display.Say, send)
		default:
			if s.err = m.checkWhole(check); s.err == nil {
				s.err = readItems(&m.Options, m.Input, func(string) {}, send)
			}
		}
	}()
	return s
}

// checkWhole reads to the end, and leaves the input where it is.
func (m *Map) checkWhole(check func(item) error) error {
	start, _ := m.Input.Seek(0, io.SeekCurrent) // a file can tell, and --over reads nothing
	return readItems(&m.Options, io.NewSectionReader(m.Input, start, math.MaxInt64), m.Display.Say, check)
}

// optionChecker returns a function that refuses an item whose columns give a bad option.
func optionChecker(setup configure.Setup) func(item) error {
	good := map[string]bool{}
	return func(it item) error {
		options := it.optionsOf(1)
		key := fmt.Sprintf("%q", options)
		if options == nil || good[key] {
			return nil
		}
		if _, err := setup.With(options); err != nil {
			return fmt.Errorf("for %s, %w", show(it.label), err)
		}
		good[key] = true
		return nil
	}
}

// scratch names a folder for shards that no other map has.
func (m *Map) scratch(f *workFolder) string {
	if m.DryRun {
		return os.TempDir() + "/kaldiq-map-" + randomName()
	}
	return f.data() + "." + randomName()
}
