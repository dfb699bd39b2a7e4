package mapping

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"kaldiq/queue/text"
)

// This file keeps a value text where its placeholder stands in a shell's -c script.

var shells = map[string]syntax.LangVariant{
	"sh": syntax.LangBash, "bash": syntax.LangBash, "dash": syntax.LangBash, "ash": syntax.LangBash,
	"ksh": syntax.LangBash, "mksh": syntax.LangMirBSDKorn, "zsh": syntax.LangZsh,
}

// findScripts returns the places of the words that a shell will run, even one behind env, srun or a container.
func findScripts(command []string) map[int]syntax.LangVariant {
	scripts := map[int]syntax.LangVariant{}
	for i, program := range command {
		if language, isShell := shells[path.Base(program)]; isShell {
			if at, found := scriptAmong(command[i+1:]); found {
				scripts[i+1+at] = language
			}
		}
	}
	return scripts
}

// scriptAmong finds a shell's first operand, if -c is among the options before it.
func scriptAmong(arguments []string) (at int, found bool) {
	for ; at < len(arguments); at++ {
		switch word := arguments[at]; {
		case word == "--" || word == "-":
			return at + 1, found
		case word == "--rcfile" || word == "--init-file":
			at++
		case strings.HasPrefix(word, "--"):
		case strings.HasPrefix(word, "-") || strings.HasPrefix(word, "+"):
			found = found || strings.Contains(word, "c")
			at += strings.Count(word, "o") + strings.Count(word, "O") // -euo pipefail
		default:
			return at, found
		}
	}
	return 0, false
}

// quoting is what surrounds a placeholder.
type quoting int

const (
	// notInScript leaves a value as it is.
	notInScript quoting = iota
	unquoted
	singleQuotes
	dollarQuotes
	doubleQuotes
	hereText
	literalHereText
	comment
	// unquotable is where only a plain value is safe: in a sum, after a backslash, or in a script that we cannot parse.
	unquotable
)

// spot is a placeholder's place in a script.
type spot struct {
	quoting
	// glued says that even a plain value would merge with its neighbour, as in $dir{} or {}>file.
	glued      bool
	backquoted bool
	// hereEnd is the line that ends a here-document.
	hereEnd string
}

// holds reports whether a value can be quoted for the spot.
func (s spot) holds(value string) bool {
	switch {
	case s.backquoted && strings.ContainsAny(value, "\\`\"$"): // backquotes take off a layer of backslashes, and shells differ on which
		return false
	case s.quoting == hereText || s.quoting == literalHereText:
		return value != s.hereEnd && !strings.Contains(value, "\n")
	}
	return s.quoting != unquotable || text.Plain(value)
}

// escapes has what must be written otherwise in each kind of text.
var escapes = map[quoting]*strings.Replacer{
	singleQuotes: strings.NewReplacer(`'`, `'\''`),
	dollarQuotes: strings.NewReplacer(`\`, `\\`, `'`, `\x27`),
	doubleQuotes: strings.NewReplacer(`\`, `\\`, `$`, `\$`, "`", "\\`", `"`, `\"`),
	hereText:     strings.NewReplacer(`\`, `\\`, `$`, `\$`, "`", "\\`"),
	comment:      strings.NewReplacer("\n", " "),
}

func (s spot) quote(value string) string {
	switch escape := escapes[s.quoting]; {
	case s.quoting == unquoted && s.glued && text.Plain(value):
		return "'" + value + "'"
	case s.quoting == unquoted:
		return text.Quote(value)
	case s.quoting == doubleQuotes && s.glued:
		return `""` + escape.Replace(value)
	case escape != nil:
		return escape.Replace(value)
	}
	return value
}

// standIn has a placeholder's place while the script is parsed. It is a name, and so valid wherever a value is.
const standIn = "KALDIQ_VALUE"

var (
	endsInVariable = regexp.MustCompile(`\$\w+$`)
	endsInEscape   = regexp.MustCompile(`(^|[^\\])(\\\\)*[\\$]$`)
)

// locate gives each placeholder of a script its spot. A script that is only a placeholder is a command, and has none.
func (w word) locate(language syntax.LangVariant) {
	var source strings.Builder
	offsets := make([]int, len(w))
	for i, p := range w {
		offsets[i] = source.Len()
		if p.kind == literal {
			source.WriteString(p.text)
		} else {
			source.WriteString(standIn)
		}
	}
	script := source.String()
	if strings.TrimSpace(script) == standIn {
		return
	}
	file, err := syntax.NewParser(syntax.Variant(language), syntax.KeepComments(true)).Parse(strings.NewReader(script), "")
	for i := range w {
		if w[i].kind == literal || w[i].kind == taskNumber {
			continue
		}
		s := spot{quoting: unquotable}
		if err == nil {
			s = spotAt(file, offsets[i])
		}
		before, after := script[:offsets[i]], script[offsets[i]+len(standIn):]
		s.glued = endsInVariable.MatchString(before) || s.quoting == unquoted && strings.IndexAny(after, "<>") == 0
		if endsInEscape.MatchString(before) && slices.Contains([]quoting{unquoted, dollarQuotes, doubleQuotes, hereText}, s.quoting) {
			s.quoting = unquotable
		}
		w[i].spot = s
	}
}

// spotAt goes through the nodes that have an offset in them, from the outermost.
func spotAt(file *syntax.File, offset int) spot {
	has := func(node syntax.Node) bool {
		return int(node.Pos().Offset()) <= offset && offset < int(node.End().Offset()) //nolint:gosec // an argument is at most 128 KB
	}
	s := spot{quoting: unquoted}
	for node := range syntax.Preorder(file) {
		if redirect, ok := node.(*syntax.Redirect); ok {
			if redirect.Hdoc != nil && has(redirect.Hdoc) {
				s = s.inHereDocument(redirect.Word)
			}
		} else if has(node) {
			s = s.inside(node)
		}
	}
	return s
}

func (s spot) inside(node syntax.Node) spot {
	switch node := node.(type) {
	case *syntax.CmdSubst:
		s.quoting, s.backquoted = unquoted, s.backquoted || node.Backquotes
	case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
		s.quoting = unquotable
	case *syntax.ParamExp:
		// Inside "${name:-...}", shells differ on what quotes mean.
		if !node.Short && (s.quoting != unquoted || node.Index != nil || node.Slice != nil) {
			s.quoting = unquotable
		}
	case *syntax.Comment:
		s.quoting = comment
	case *syntax.DblQuoted:
		if s.quoting == unquoted {
			s.quoting = doubleQuotes
		}
	case *syntax.SglQuoted:
		if s.quoting == unquoted && node.Dollar {
			s.quoting = dollarQuotes
		} else if s.quoting == unquoted {
			s.quoting = singleQuotes
		}
	}
	return s
}

// inHereDocument goes by the word that ends it: with any quoting in that, the text is literal.
func (s spot) inHereDocument(end *syntax.Word) spot {
	var typed strings.Builder
	_ = syntax.NewPrinter().Print(&typed, end) // a Builder takes anything
	s.quoting, s.hereEnd = hereText, strings.Trim(typed.String(), `'"\`)
	if s.hereEnd != typed.String() {
		s.quoting = literalHereText
	}
	return s
}

// refuseUnquotable makes sure that none of an item's values would become code.
func (it item) refuseUnquotable() error {
	for _, w := range it.words {
		for _, p := range w {
			if p.spot.quoting == notInScript {
				continue
			}
			for _, value := range p.values(1, it) {
				if !p.spot.holds(value) {
					return fmt.Errorf(`%s cannot be quoted for its place in the script; give it as an argument, like: sh -c 'wc "$1"' - {}`, show(value))
				}
			}
		}
	}
	return nil
}

// refuseUnfinished is for a line that is a command. Each is a task of its own, so none can go on in the next.
func refuseUnfinished(line string) error {
	_, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 || syntax.IsIncomplete(err) {
		return fmt.Errorf("%s is not a whole command; each line is a task of its own, so write it on one", show(line))
	}
	return nil
}
