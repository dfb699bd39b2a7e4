package mapping

import (
	"errors"
	"slices"
	"strings"

	"kaldiq/conf"
)

// Format says where items come from, and how they are split.
type Format struct {
	Nul, CSV, Header bool
	Separator        string
	Over             []Axis
	Shards           int
	// pasted is how earlier releases filled in a command: with cells untrimmed, and nothing quoted
	// for a script. It serves only to recognise the commands in their folders.
	pasted bool
}

func (f *Format) hasColumns() bool { return f.CSV || f.Separator != "" || f.Over != nil }

// split cuts a line at --colsep. A space stands for any run of blanks.
func (f *Format) split(line string) []string {
	if f.Separator == " " && !f.pasted {
		return strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	}
	cells := strings.Split(line, f.Separator)
	if !f.Nul && !f.pasted {
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
		}
	}
	return cells
}

// Options are map's own.
type Options struct {
	Format
	// Command is empty if each line is one.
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
