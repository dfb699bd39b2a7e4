package conf

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// shell reads the words in rules, as it does for slurm.pl.
const shell = "/bin/sh"

// setWords makes a command of a line of words.
const setWords = "set -- "

// Words turns a choice's rule into flags. The typed value stays text: one that
// could mean something to the shell goes in only after the shell is done.
func (c Choice) Words() ([]string, error) {
	words, err := fill(c.Rule.Body, c.Text)
	if err != nil {
		return nil, fmt.Errorf("%s: cannot apply %q to --%s %q: %w", c.Rule.Place(), c.Rule.Text, c.Name, c.Text, err)
	}
	return words, nil
}

// standIn holds a value's place. Its first character ends a variable's name, as in $USER$0.
const standIn = "%KALDIQ_TYPED_VALUE%"

func fill(body, value string) ([]string, error) {
	body = strings.ReplaceAll(body, "${0}", "$0")
	if body == "$0" { // the value is the flags themselves
		return Split(value)
	}
	plain := text.Plain(value)
	switch inSum, inCommand := usesOfValue(body); {
	case inSum && (!plain || !startsWithDigit(value)): // the shell would take a word for a variable, and so for 0
		return nil, errors.New("the rule computes with the value, which must be a plain number")
	case inCommand && !plain:
		return nil, errors.New("the rule hands the value to the shell, so it may have only letters, digits and _-+=.,:/@%")
	case plain:
		return Words(strings.ReplaceAll(body, "$0", value))
	}
	words, err := Words(strings.ReplaceAll(body, "$0", standIn))
	for i, word := range words {
		words[i] = strings.ReplaceAll(word, standIn, value)
	}
	return words, err
}

// usesOfValue reports whether $0 stands inside $((...)), and inside $(...) or ${...},
// where a stand-in would give a wrong answer.
func usesOfValue(body string) (inSum, inCommand bool) {
	line := setWords + body
	file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if err != nil {
		return false, false // Words reports it
	}
	for node := range syntax.Preorder(file) {
		inside := func() bool { return strings.Contains(line[node.Pos().Offset():node.End().Offset()], "$0") }
		switch node := node.(type) {
		case *syntax.ArithmExp:
			inSum = inSum || inside()
		case *syntax.CmdSubst:
			inCommand = inCommand || inside()
		case *syntax.ParamExp:
			inCommand = inCommand || !node.Short && inside()
		}
	}
	return inSum, inCommand
}

func startsWithDigit(s string) bool { return s != "" && s[0] >= '0' && s[0] <= '9' }

// Words splits and expands a line of shell words. It never matches file
// names: n[01-04] is a list of nodes.
func Words(line string) ([]string, error) {
	if words, ok := plainWords(line); ok {
		return words, nil
	}
	if start, err := lastCommand(setWords + line); err != nil {
		return nil, err
	} else if start != 0 {
		return nil, errors.New("it has a shell operator such as | ; or > outside quotes; put the word in quotes")
	}
	var stderr bytes.Buffer
	cmd := exec.Command(shell, "-fc", setWords+line+"\n"+`for word do printf '%s\0' "$word"; done`)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s (%w)", strings.TrimSpace(stderr.String()), err)
	}
	words := strings.Split(string(out), "\x00")
	return words[:len(words)-1], nil
}

// Split reads typed flags as a shell would, but runs nothing.
func Split(line string) ([]string, error) {
	return split(line, func(string) bool { return false })
}

// split leaves the variables that are deferred for a task to expand.
func split(line string, isDeferred func(name string) bool) ([]string, error) {
	var words []*syntax.Word
	for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(line)) {
		if err != nil {
			return nil, fmt.Errorf("%w; put a word with special characters in quotes, like --constraint='a|b'", err)
		}
		deferVariables(word.Parts, line, isDeferred)
		words = append(words, word)
	}
	// With no way to read folders or run commands, it matches no file names and refuses $(...).
	fields, err := expand.Fields(&expand.Config{Env: expand.ListEnviron(os.Environ()...), ProcSubst: refuseProcess}, words...)
	if err != nil {
		return nil, fmt.Errorf("%w; typed flags run no commands, so put it in single quotes", err)
	}
	return fields, nil
}

func deferVariables(parts []syntax.WordPart, line string, isDeferred func(name string) bool) {
	for i, part := range parts {
		switch part := part.(type) {
		case *syntax.DblQuoted:
			deferVariables(part.Parts, line, isDeferred)
		case *syntax.ParamExp:
			if part.Param != nil && isDeferred(part.Param.Value) {
				parts[i] = &syntax.SglQuoted{Value: queue.Deferred(line[part.Pos().Offset():part.End().Offset()])}
			}
		}
	}
}

func refuseProcess(*syntax.ProcSubst) (string, error) {
	return "", errors.New("unexpected process substitution")
}

// plainWords spares most calls a fork.
func plainWords(line string) ([]string, bool) {
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	for _, word := range words {
		if !text.Plain(word) {
			return nil, false
		}
	}
	return words, true
}

// lastCommand returns the offset of the words that line ends in, to which more
// could be appended, or -1 if it ends in something else, such as a redirection.
func lastCommand(line string) (int, error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if err != nil || len(file.Stmts) == 0 {
		return -1, err
	}
	last := file.Stmts[len(file.Stmts)-1]
	for {
		if last.Background || last.Semicolon.IsValid() || len(last.Redirs) > 0 {
			return -1, nil
		}
		switch cmd := last.Cmd.(type) {
		case *syntax.BinaryCmd:
			last = cmd.Y
		case *syntax.CallExpr:
			if len(cmd.Args) == 0 {
				return -1, nil
			}
			return int(cmd.Args[0].Pos().Offset()), nil //nolint:gosec // a config is at most 1 MB
		default:
			return -1, nil
		}
	}
}

// Submitter is the command line of a slurm.conf, ready for more flags.
type Submitter struct {
	// Shell, if set, is a shell that runs whatever precedes the program, such as "module load slurm &&".
	Shell []string
	// Words is the program, sbatch or a site's wrapper, and its flags.
	Words []string
}

// Submitter reads the command line.
func (r *Rules) Submitter() (Submitter, error) {
	line := r.Command.Body
	var s Submitter
	start, err := lastCommand(line)
	// What comes first may set the variables that the flags use, so one shell must read both.
	if start < 0 || start > 0 && strings.ContainsAny(line[start:], "$`") {
		start = len(line)
	}
	if start > 0 {
		s.Shell = []string{shell, "-c", line[:start] + ` "$@"`, shell}
	}
	if err == nil {
		s.Words, err = Words(line[start:])
	}
	if err == nil && len(s.Shell)+len(s.Words) == 0 {
		err = errors.New("it names no program")
	}
	if err != nil {
		return Submitter{}, fmt.Errorf("%s: cannot use %q: %w", r.Command.Place(), r.Command.Text, err)
	}
	return s, nil
}
