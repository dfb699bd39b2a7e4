package mapping

import (
	"errors"
	"slices"

	"kaldiq/conf"
)

// Format says where items come from, and how they are split.
type Format struct {
	Nul, CSV, Header bool
	Separator        string
	Over             []Axis
	Shards           int
}

func (f *Format) hasColumns() bool { return f.CSV || f.Separator != "" || f.Over != nil }

// Options are map's own.
type Options struct {
	Format
	Command []string
	// Placeholder, if set, is the only one in Command.
	Placeholder string
	// FromColumns has the options whose values have placeholders.
	FromColumns                  []conf.Value
	Tag, JSON, DryRun, KeepGoing bool
	Reduce                       string
	Dir                          string
}

// RefuseParallelSyntax is for when there is no input. With some, ::: is an argument like any other.
func (o *Options) RefuseParallelSyntax() error {
	if slices.Contains(o.Command, ":::") || slices.Contains(o.Command, "::::") {
		return errors.New("there is no input, and ::: is for GNU parallel; give the values with --over, like: kaldiq map --over n=1,2,3 -- echo {n}")
	}
	return nil
}
