package mapping

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kaldiq/queue"
)

// Axis is one --over: a name and the values that it takes.
type Axis struct {
	Name   string
	Values []string
}

// AddAxis reads NAME=A,B.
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
	values, err := readList(list)
	if err != nil {
		return err
	}
	f.Over = append(f.Over, Axis{name, values})
	items := 1
	for _, axis := range f.Over {
		if items *= len(axis.Values); items > queue.MaxTasks {
			return errLargeGrid
		}
	}
	return nil
}

var errLargeGrid = errors.New("the lists make more than 1,000,000 items; split the sweep")

// quotedValue is a value as CSV would quote it, with the comma that follows.
var quotedValue = regexp.MustCompile(`^ *"((?:[^"]|"")*)" *(,|$)`)

// readList splits at the commas that are in neither quotes nor brackets, and spells out ranges.
func readList(list string) (values []string, err error) {
	for more := true; more; {
		if quoted := quotedValue.FindStringSubmatch(list); quoted != nil {
			values = append(values, strings.ReplaceAll(quoted[1], `""`, `"`))
			list, more = list[len(quoted[0]):], quoted[2] != ""
			continue
		}
		end, closed := endOfValue(list)
		value := strings.TrimSpace(list[:end])
		switch {
		case !closed:
			return nil, fmt.Errorf(`%s has a bracket that is never closed; if that is meant, put the value in double quotes, like 'x="(",b'`, show(value))
		case strings.HasPrefix(value, "range(") && strings.HasSuffix(value, ")"):
			if values, err = appendRange(values, value); err != nil {
				return nil, err
			}
		default:
			values = append(values, value)
		}
		list, more = strings.CutPrefix(list[end:], ",")
	}
	return values, nil
}

// endOfValue finds the first comma outside brackets. Within them, a string may hold any.
func endOfValue(list string) (end int, closed bool) {
	depth, inString := 0, false
	for i, c := range list {
		switch {
		case c == '"' && depth > 0:
			inString = !inString
		case inString:
		case strings.ContainsRune("([{", c):
			depth++
		case strings.ContainsRune(")]}", c):
			depth = max(depth-1, 0)
		case c == ',' && depth == 0:
			return i, true
		}
	}
	return len(list), depth == 0
}

// appendRange reads Python's range(TO) or range(FROM,TO[,STEP]).
func appendRange(values []string, typed string) ([]string, error) {
	var bounds []int64
	for field := range strings.SplitSeq(typed[len("range("):len(typed)-len(")")], ",") {
		n, err := strconv.ParseInt(strings.TrimSpace(field), 10, 62) // which leaves room to add a step
		if err != nil || len(bounds) == 3 {
			return nil, fmt.Errorf("%s is not range(FROM,TO) or range(FROM,TO,STEP), of whole numbers; list other values, like 0.1,0.2", show(typed))
		}
		bounds = append(bounds, n)
	}
	if len(bounds) == 1 {
		bounds = []int64{0, bounds[0]}
	}
	if len(bounds) == 2 {
		bounds = append(bounds, 1)
	}
	from, to, step := bounds[0], bounds[1], bounds[2]
	isInside := func(n int64) bool { return step > 0 && n < to || step < 0 && n > to }
	if !isInside(from) {
		return nil, fmt.Errorf("%s has no values; as in Python, it stops before its end, and its step is not 0", typed)
	}
	for n := from; isInside(n); n += step {
		if len(values) >= queue.MaxTasks {
			return nil, errLargeGrid
		}
		values = append(values, strconv.FormatInt(n, 10))
	}
	return values, nil
}

// readProduct makes an item of each combination, the last axis varying fastest.
func (r *reader) readProduct() (err error) {
	names, items := make([]string, len(r.Over)), 1
	for i, axis := range r.Over {
		names[i], items = axis.Name, items*len(axis.Values)
	}
	if r.layout, err = newLayout(r.Options, names); err != nil {
		return err
	}
	for n := range items {
		cells, rest := make([]string, len(names)), n
		for i, axis := range slices.Backward(r.Over) {
			cells[i], rest = axis.Values[rest%len(axis.Values)], rest/len(axis.Values)
		}
		if err := r.give(r.layout.ofCells(cells)); err != nil {
			return err
		}
	}
	return nil
}
