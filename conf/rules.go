package conf

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"sync"

	"kaldiq/queue/text"
)

//go:embed slurm.conf
var builtinText string

const builtinPath = "built-in rules"

// Rules is a slurm.conf.
type Rules struct {
	Path     string
	Command  Rule
	Options  []Rule // the "option" lines, in file order
	Defaults []Rule
}

// Rule is one line of a slurm.conf. Its body is left as text until it is used,
// so that an odd line that nobody uses does no harm.
type Rule struct {
	Path string
	Line int
	Text string // the line without its comment
	Name string // canonical
	// Value is "*" for any value.
	Value string
	Body  string
}

// Place names the rule's file and line.
func (r Rule) Place() string { return fmt.Sprintf("%s:%d", r.Path, r.Line) }

func (r Rule) String() string { return r.Place() + ": " + r.Text }

// IsBuiltin reports whether the rule is kaldiq's own.
func (r Rule) IsBuiltin() bool { return r.Path == builtinPath }

// Builtin returns the rules that hold where there is no file.
var Builtin = sync.OnceValue(func() *Rules {
	rules, _ := ParseRules(builtinPath, builtinText) // a test checks that they parse
	return rules
})

// LoadRules reads the file that the user named, or else the first that exists
// of conf/slurm.conf, the user's own slurm.conf and the built-in rules.
func LoadRules(named string) (*Rules, error) {
	paths := []string{"conf/slurm.conf", userFile("slurm.conf")}
	if named != "" {
		paths = []string{named}
	}
	for _, path := range paths {
		content, err := readFile(path)
		if named == "" && isAbsent(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		return ParseRules(path, content)
	}
	return Builtin(), nil
}

// ParseRules accepts every file that slurm.pl does, and some that it does not:
// indented lines, tabs, and any kind of line ending.
func ParseRules(path, content string) (*Rules, error) {
	rules := &Rules{Path: path}
	for i, line := range strings.Split(withNewlines(content), "\n") {
		// As in slurm.pl, a comment starts at any "#", even one in quotes.
		line, _, _ = strings.Cut(line, "#")
		rule := Rule{Path: path, Line: i + 1, Text: strings.Trim(withPlainSpaces(line), blanks)}
		if rule.Text == "" {
			continue
		}
		err := rules.add(rule)
		// To slurm.pl a no-break space is a letter, and may be all there is of a name or a value.
		if err != nil && rules.add(Rule{Path: path, Line: rule.Line, Text: strings.Trim(line, blanks)}) != nil {
			return nil, fmt.Errorf("%s: cannot read %q: %w", rule.Place(), text.Shorten(rule.Text, 120), err)
		}
	}
	if rules.Command.Line == 0 {
		return nil, fmt.Errorf("%s has no command line; add one, such as \"command sbatch\"", path)
	}
	return rules, nil
}

const blanks = " \t\r\f\v"

// cutWord splits s at its first blank.
func cutWord(s string) (word, rest string) {
	if i := strings.IndexAny(s, blanks); i >= 0 {
		return s[:i], strings.TrimLeft(s[i:], blanks)
	}
	return s, ""
}

func (r *Rules) add(rule Rule) error {
	keyword, rest := cutWord(rule.Text)
	switch keyword {
	case "command":
		rule.Body = rest // if it is empty, a later line may still replace it
		r.Command = rule
	case "option":
		name, after, found := strings.Cut(rest, "=")
		rule.Name = Canonical(strings.Trim(name, blanks))
		rule.Value, rule.Body = cutWord(after)
		// slurm.pl takes blanks for a name, so only "option =1" lacks one.
		if !found || rule.Value == "" || strings.HasPrefix(rule.Text, "option =") {
			return lineError("option NAME=VALUE FLAGS")
		}
		r.Options = append(r.Options, rule)
	case "default":
		// As in slurm.pl, the name runs to the last "=" that has a value after it.
		pair, _ := cutWord(rest)
		split := strings.LastIndex(pair[:max(len(pair)-1, 0)], "=")
		if split < 1 {
			return lineError("default NAME=VALUE")
		}
		rule.Name, rule.Value = Canonical(pair[:split]), pair[split+1:]
		r.Defaults = append(r.Defaults, rule)
	default:
		return fmt.Errorf("a line starts with command, option or default%s", text.DidYouMean("%s", keyword, []string{"command", "option", "default"}))
	}
	return nil
}

func lineError(form string) error {
	return fmt.Errorf("write it as %q, with no spaces around any =", form)
}

// Has reports whether any option line is for name.
func (r *Rules) Has(name string) bool {
	return slices.ContainsFunc(r.Options, func(rule Rule) bool { return rule.Name == name })
}

// Names lists the options that have rules.
func (r *Rules) Names() []string {
	var names []string
	for _, rule := range r.Options {
		names = append(names, rule.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// match finds the rule for a value: an exact one beats "*", and a later line
// beats an earlier. The built-in rules stand in for an option that has none.
func (r *Rules) match(name, value string) (Rule, bool) {
	options := r.Options
	if !r.Has(name) {
		options = Builtin().Options
	}
	for _, wanted := range []string{value, "*"} {
		for _, rule := range slices.Backward(options) {
			if rule.Name == name && rule.Value == wanted {
				return rule, true
			}
		}
	}
	return Rule{}, false
}

// Choose finds the rule for one option's value.
func (r *Rules) Choose(name, value string) (Choice, error) {
	choice := Choice{Value: Value{name, value}}
	rule, found := r.match(name, value)
	if !found {
		return choice, r.noRuleFor(choice)
	}
	choice.Rule = rule
	return choice, nil
}

// Effective lists the option lines that some call can reach, with the built-in ones that stand in.
func (r *Rules) Effective() (rules []Rule) {
	for _, rule := range slices.Concat(r.Options, Builtin().Options) {
		if reached, _ := r.match(rule.Name, rule.Value); reached == rule && r.owns(rule.Name) && !slices.Contains(rules, rule) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// MemoryPerCPU reports whether --mem means memory for each thread here.
func (r *Rules) MemoryPerCPU() bool {
	rule, _ := r.match("mem", "*")
	return strings.Contains(rule.Body, "--mem-per-cpu")
}
