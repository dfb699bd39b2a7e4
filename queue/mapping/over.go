package mapping

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"

	"kaldiq/queue"
)

// Axis is one --over: a name and the values that it takes.
type Axis struct {
	Name   string
	Values []string
}

// AddAxis reads NAME=A,B. The list is a row of CSV, so a value with a comma goes in double quotes.
func (f *Format) AddAxis(typed string) error {
	name, list, found := strings.Cut(typed, "=")
	switch {
	case !found || name == "" || strings.ContainsAny(name, "{}#, \t\n"):
		return fmt.Errorf("%s is not a name and its values; write it like lr=0.1,0.01", show(typed))
	case list == "":
		return fmt.Errorf("%s has no values; is a variable unset?", name)
	case strings.ContainsAny(list, "\r\n"):
		return fmt.Errorf("the values of %s are on several lines; put commas between them, as seq -s , does", name)
	case slices.ContainsFunc(f.Over, func(a Axis) bool { return a.Name == name }):
		return fmt.Errorf("%s is given twice; put all its values in one list, like %[1]s=1,2", name)
	}
	cells := csv.NewReader(strings.NewReader(list))
	cells.LazyQuotes = true
	values, err := cells.Read()
	if err != nil {
		return err
	}
	f.Over = append(f.Over, Axis{name, values})
	items := 1
	for _, axis := range f.Over {
		if items *= len(axis.Values); items > queue.MaxTasks {
			return errors.New("the lists make more than 1,000,000 items; split the sweep")
		}
	}
	return nil
}

// readProduct makes an item of each combination, the last axis varying fastest.
func readProduct(o *Options, each func(item) error) error {
	names, items := make([]string, len(o.Over)), 1
	for i, axis := range o.Over {
		names[i], items = axis.Name, items*len(axis.Values)
	}
	l, err := newLayout(o, names)
	if err != nil {
		return err
	} else if l.width > len(names) {
		return fmt.Errorf("the command uses {%d}, but %s", l.width, describeColumns(names))
	}
	for n := range items {
		cells, rest := make([]string, len(names)), n
		for i, axis := range slices.Backward(o.Over) {
			cells[i], rest = axis.Values[rest%len(axis.Values)], rest/len(axis.Values)
		}
		if err := each(l.ofCells(cells)); err != nil {
			return err
		}
	}
	return nil
}
