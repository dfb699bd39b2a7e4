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

	"kaldiq/queue/text"
)

// shell reads the words in rules, as it does for slurm.pl.
const shell = "/bin/sh"

// Words turns a choice's rule into flags. The typed value stays text: one that
// could mean something to the shell goes in only after the shell is done.
func (c Choice) Words() ([]string, error) {
	const standIn = "KALDIQ_TYPED_VALUE"
	inPlace := text.Plain(c.Text)
	body := strings.ReplaceAll(c.Rule.Body, "$0", standIn)
	hidden := !inPlace && body != c.Rule.Body
	if inPlace {
		body = strings.ReplaceAll(c.Rule.Body, "$0", c.Text)
	}
	words, err := Words(body)
	needsNumber := strings.Contains(c.Rule.Body, "$((") && strings.Contains(c.Rule.Body, "$0")
	if err == nil && (hidden && !strings.Contains(strings.Join(words, " "), standIn) || needsNumber && !startsWithDigit(c.Text)) {
		err = errors.New("the rule computes with the value, which must be a plain number")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: cannot apply %q to --%s %q: %w", c.Rule.Place(), c.Rule.Text, c.Name, c.Text, err)
	}
	for i, word := range words {
		words[i] = strings.ReplaceAll(word, standIn, c.Text)
	}
	return words, nil
}

func startsWithDigit(s string) bool { return s != "" && s[0] >= '0' && s[0] <= '9' }

// Words splits and expands a line of shell words. It never matches file
// names: n[01-04] is a list of nodes.
func Words(line string) ([]string, error) {
	if words, ok := plainWords(line); ok {
		return words, nil
	}
	const lead = "set -- "
	if start, err := lastCommand(lead + line); err != nil {
		return nil, err
	} else if start != 0 {
		return nil, errors.New("it has a shell operator such as | ; or > outside quotes; put the word in quotes")
	}
	var stderr bytes.Buffer
	cmd := exec.Command(shell, "-fc", lead+line+"\n"+`for word do printf '%s\0' "$word"; done`)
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
	if words, ok := plainWords(line); ok {
		return words, nil
	}
	var words []*syntax.Word
	for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(line)) {
		if err != nil {
			return nil, fmt.Errorf("%w; put a word with special characters in quotes, like --constraint='a|b'", err)
		}
		words = append(words, word)
	}
	// With no way to read folders or run commands, it matches no file names and refuses $(...).
	fields, err := expand.Fields(&expand.Config{Env: expand.ListEnviron(os.Environ()...), ProcSubst: refuseProcess}, words...)
	if err != nil {
		return nil, fmt.Errorf("%w; typed flags run no commands, so put it in single quotes", err)
	}
	return fields, nil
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
	if words, ok := plainWords(line); ok && !strings.Contains(words[0], "=") {
		return Submitter{Words: words}, nil
	}
	var s Submitter
	start, err := lastCommand(line)
	if start < 0 {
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
