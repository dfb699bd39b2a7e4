// Package kaldi is Kaldi's calling convention for a $cmd:
//
//	[OPTIONS] [VAR=FROM[:TO]] [OPTIONS] LOG COMMAND...
package kaldi

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"kaldiq/conf"
	"kaldiq/queue"
)

// MaxCommand is the longest command, in bytes. Slurm limits a script to 4 MB, and quoting adds to it.
const MaxCommand = 1_000_000

// Options is what precedes the log.
type Options struct {
	// Values has the --options, and the Grid Engine habits that mean one of them.
	Values []conf.Value
	// Short has the other one-dash options, each followed by its value if it takes one.
	Short []string
	// Resources has the values of -l, which only Grid Engine understands.
	Resources []string
}

// Args is a parsed call.
type Args struct {
	Options
	Var     string
	Tasks   queue.TaskSet
	Log     string
	Command string
}

const usage = "the form is [OPTIONS] [JOB=1:N] LOG COMMAND..., like JOB=1:4 log/hello.JOB.log echo JOB"

// Parse reads the arguments of one call. With an error, it still returns the options that it has read.
func Parse(words []string) (Args, error) {
	args := Args{Tasks: queue.Range(1, 1)}
	for len(words) > 0 {
		var err error
		if strings.HasPrefix(words[0], "-") {
			words, err = args.Take(words)
		} else if variable, bounds, ok := cutRange(words[0]); ok {
			args.Var = variable
			args.Tasks, err = parseRange(words[0], bounds)
			words = words[1:]
		} else {
			break
		}
		if err != nil {
			return args, err
		}
	}
	switch {
	case len(words) == 0 || words[0] == "":
		return args, errors.New("the log file and the command are missing; " + usage)
	case len(words) == 1:
		return args, fmt.Errorf("the command is missing after the log file %q; %s", words[0], usage)
	}
	args.Log, args.Command = words[0], Join(words[1:])
	return args, args.check()
}

// Take reads the option that words starts with, and returns the words after it.
func (o *Options) Take(words []string) ([]string, error) {
	option, rest := words[0], words[1:]
	if name, value, ok := strings.Cut(option, "="); ok && strings.HasPrefix(name, "--") {
		option, rest = name, append([]string{value}, rest...)
	} else if hasJoinedValue(option) {
		option, rest = option[:2], append([]string{option[2:]}, rest...)
	}
	values := 1
	switch {
	case qsubFlags[option].bare:
		values = 0
	case option == "-pe":
		values = 2
	case option == "-" || option == "--":
		return nil, fmt.Errorf("%q is not an option; %s", option, usage)
	}
	if len(rest) < values {
		return nil, fmt.Errorf("%s needs a value; every option takes one, like --pipefail true", option)
	}
	switch {
	case option == "-V" || option == "-sync":
	case option == "-pe":
		o.Values = append(o.Values, conf.Value{Name: "num-threads", Text: rest[1]})
	case option == "-tc":
		o.Values = append(o.Values, conf.Value{Name: "max-jobs-run", Text: rest[0]})
	case option == "-l":
		o.Resources = append(o.Resources, rest[0])
	case strings.HasPrefix(option, "--"):
		o.Values = append(o.Values, conf.Value{Name: conf.Canonical(option[2:]), Text: rest[0]})
	default:
		o.Short = append(append(o.Short, option), rest[:values]...)
	}
	return rest[values:], nil
}

// hasJoinedValue tells -pshort, which is -p short, from an option whose whole name follows one dash.
func hasJoinedValue(option string) bool {
	const (
		lettersWithValue = "AaBbCcDdeFGiJLlMmNnopqStwx" // sbatch's, and -l
		sbatch           = "account array begin comment constraint cpus-per-task dependency exclude nodelist nodes ntasks partition qos"
	)
	if _, isQsubs := qsubFlags[option]; isQsubs || len(option) < 3 || !strings.Contains(lettersWithValue, option[1:2]) {
		return false
	}
	name := conf.Canonical(option[1:])
	return !slices.Contains(strings.Fields(sbatch), name) && !conf.IsSetting(name) && !conf.Builtin().Has(name)
}

// TakeAll reads words that must all be options.
func (o *Options) TakeAll(words []string) (err error) {
	for len(words) > 0 && err == nil {
		if !strings.HasPrefix(words[0], "-") {
			return fmt.Errorf("%q is not an option; write options like --mem 32G", words[0])
		}
		words, err = o.Take(words)
	}
	return err
}

// Last returns the last value typed for an option.
func (o *Options) Last(name string) (value string, found bool) {
	for _, v := range o.Values {
		if v.Name == name {
			value, found = v.Text, true
		}
	}
	return value, found
}

// cutRange recognises JOB=1:4, and also a botched range such as JOB=1: from an
// unset $nj, or JOB=2,5, which would otherwise become the name of a log.
func cutRange(word string) (variable, bounds string, ok bool) {
	const wordCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
	variable, bounds, ok = strings.Cut(word, "=")
	looksLikeRange := strings.Trim(strings.ReplaceAll(bounds, "..", ""), "0123456789-,") == "" ||
		strings.Contains(bounds, ":") && !strings.Contains(bounds, "/") && !strings.HasSuffix(bounds, ".log")
	return variable, bounds, ok && variable != "" && strings.Trim(variable, wordCharacters) == "" && looksLikeRange
}

func parseRange(word, bounds string) (queue.TaskSet, error) {
	from, to, hasEnd := strings.Cut(bounds, ":")
	if !hasEnd {
		to = from
	}
	first, errFirst := strconv.ParseUint(from, 10, 31)
	last, errLast := strconv.ParseUint(to, 10, 31)
	err := errors.Join(errFirst, errLast)
	switch {
	case strings.Contains(bounds, ","):
		return nil, fmt.Errorf("bad range %q: it is one run of numbers, like JOB=2:5; kaldiq rerun runs just the tasks that failed, and kaldiq map --over takes any list", word)
	case errors.Is(err, strconv.ErrSyntax):
		return nil, fmt.Errorf("bad range %q; write it like JOB=1:40 (is a variable such as $nj unset?)", word)
	case first == 0:
		return nil, fmt.Errorf("bad range %q: tasks are numbered from 1, like JOB=1:40", word)
	case first > last:
		return nil, fmt.Errorf("bad range %q: it ends before it starts; write it like JOB=1:40", word)
	case last-first >= queue.MaxTasks:
		return nil, fmt.Errorf("range %q has more than 1,000,000 tasks; split it into several calls", word)
	case err != nil:
		return nil, fmt.Errorf("bad range %q: task numbers go up to 2147483647", word)
	}
	return queue.Range(queue.Task(first), queue.Task(last)), nil
}

func (a Args) check() error {
	if len(a.Command) > MaxCommand {
		return errors.New("the command is over 1 MB; put its long arguments in a file")
	}
	job := queue.Job{Log: a.Log}
	if a.Tasks.Len() > 1 && !job.LogIsDevice() && !strings.Contains(filepath.Clean(a.Log), a.Var) {
		return fmt.Errorf("%d tasks would write to just one log file, %s; put %s in its name", a.Tasks.Len(), a.Log, a.Var)
	}
	if job.LogIsDevice() {
		return nil
	}
	return refuseProgramAsLog(a.Log, a.Command)
}

// Join makes one line of bash from a command's words, by Kaldi's rule: a word
// without whitespace is left for bash to read, which is how \| makes a pipe.
func Join(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		// Perl's $ matches before a final newline, so run.pl leaves such a word bare too.
		bare := strings.TrimSuffix(word, "\n")
		switch {
		case bare != "" && !strings.ContainsAny(bare, " \t\n\r\f\v"):
			quoted[i] = word
		case strings.Contains(word, `"`):
			quoted[i] = "'" + word + "'"
		default:
			quoted[i] = `"` + word + `"`
		}
	}
	return strings.Join(quoted, " ")
}
