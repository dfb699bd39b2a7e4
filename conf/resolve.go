package conf

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"kaldiq/queue/text"
)

// Value is an option as it was typed.
type Value struct {
	Name string
	Text string
}

// Choice is an option's value, and the rule that turns it into flags.
type Choice struct {
	Value
	Rule Rule
	// ByDefault says that a default line gave the value.
	ByDefault bool
}

// Choices is a call's options that rules cover, in the order of their flags.
type Choices []Choice

// Get returns an option's value.
func (c Choices) Get(name string) (string, bool) {
	i := slices.IndexFunc(c, func(choice Choice) bool { return choice.Name == name })
	if i < 0 {
		return "", false
	}
	return c[i].Text, true
}

// owns reports whether an option goes to the rules. They come first, so that
// an existing config keeps its meaning when kaldiq gains an option.
func (r *Rules) owns(name string) bool {
	return name != "config" && name != "max-jobs-run" && (r.Has(name) || Builtin().Has(name))
}

// Resolve sorts the typed options into choices of rules and settings, which it applies to s.
func (r *Rules) Resolve(typed []Value, s *Settings) (Choices, error) {
	var choices Choices
	var own []Value
	for _, value := range typed {
		value.Name = Canonical(value.Name)
		switch {
		case r.owns(value.Name):
			choices = slices.DeleteFunc(choices, func(c Choice) bool { return c.Name == value.Name })
			choices = append(choices, Choice{Value: value})
		case IsSetting(value.Name):
			own = append(own, value)
		default:
			return nil, r.unknown(value)
		}
	}
	if err := s.ApplyTyped(own); err != nil {
		return nil, err
	}
	for _, line := range r.Defaults {
		if _, isSet := choices.Get(line.Name); isSet {
			continue // as in slurm.pl, the first default wins
		}
		if r.owns(line.Name) {
			choices = append(choices, Choice{Value: Value{line.Name, line.Value}, Rule: line, ByDefault: true})
		} else if err := r.applyDefault(line, s); err != nil {
			return nil, err
		}
	}
	for i, choice := range choices {
		rule, ok := r.match(choice.Name, choice.Text)
		if !ok {
			return nil, r.noRuleFor(choice)
		}
		choices[i].Rule = rule
	}
	slices.SortStableFunc(choices, func(a, b Choice) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Rule.Line, b.Rule.Line))
	})
	return choices, nil
}

// rank orders flags, of which sbatch keeps the last. Typed options beat
// defaults, and a plain --time or --mem beats one that another rule brings along.
func (c Choice) rank() int {
	rank := 0
	if !c.ByDefault {
		rank += 4
	}
	if c.Name == "time" || c.Name == "mem" || c.Name == "num-threads" {
		rank += 2
	}
	if c.Rule.IsBuiltin() {
		rank++
	}
	return rank
}

// ApplyTyped applies settings from the command line, which beat all others.
func (s *Settings) ApplyTyped(values []Value) error {
	typed := map[string]bool{}
	for _, value := range values {
		name, limit := Canonical(value.Name), s.MaxRunning
		if name == "sbatch" && !typed[name] {
			s.Sbatch = nil
		}
		if err := s.Set(name, value.Text); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
		if name == "max-jobs-run" && typed[name] {
			s.MaxRunning = min(s.MaxRunning, limit)
		}
		typed[name] = true
	}
	return nil
}

// applyDefault handles a default line for an option that has no rule.
// slurm.pl honours max_jobs_run there, where 0 is no limit, and skips config.
func (r *Rules) applyDefault(line Rule, s *Settings) error {
	switch {
	case line.Name == "config", line.Name == "max-jobs-run" && (s.MaxRunning > 0 || line.Value == "0"):
		return nil
	case line.Name == "max-jobs-run":
		if err := s.Set(line.Name, line.Value); err != nil {
			return fmt.Errorf("%s: %w", line.Place(), err)
		}
		return nil
	case IsSetting(line.Name):
		return fmt.Errorf("%s: %s is a setting; move it to conf/kaldiq.toml", line.Place(), line.Name)
	}
	return fmt.Errorf("%s: a default for %q, which has no option line%s", line.Place(), line.Name,
		text.DidYouMean("%s", line.Name, r.allNames()))
}

func (r *Rules) allNames() []string {
	return slices.Concat(r.Names(), Builtin().Names(), optionNames())
}

func (r *Rules) unknown(value Value) error {
	where, name := r.Path, strings.ReplaceAll(value.Name, "-", "_")
	if r == Builtin() {
		where = "conf/slurm.conf"
	}
	return fmt.Errorf("unknown option --%s%s; add a rule such as \"option %s=* --%s $0\" to %s, or pass sbatch's own flags with --sbatch",
		value.Name, text.DidYouMean("--%s", value.Name, r.allNames()), name, value.Name, where)
}

func (r *Rules) noRuleFor(choice Choice) error {
	var known []string
	for _, rule := range r.Options {
		if rule.Name == choice.Name {
			known = append(known, fmt.Sprintf("%s (line %d)", rule.Value, rule.Line))
		}
	}
	where := cmp.Or(r.Path, "the rules")
	if choice.ByDefault {
		where = choice.Rule.Place()
	}
	return fmt.Errorf("%s: no rule for --%s %q; there are rules for %s", where, choice.Name, choice.Text, strings.Join(known, ", "))
}

// otherNames are what people call the options that have built-in rules.
var otherNames = map[string]string{"memory": "mem", "threads": "num-threads", "nodes": "num-nodes"}

// Misspelt warns of each option that went to a built-in rule, though the file has a line that looks meant for it.
func (r *Rules) Misspelt(choices Choices) (warnings []string) {
	for _, choice := range choices {
		i := slices.IndexFunc(r.Options, func(rule Rule) bool {
			name := strings.ToLower(strings.Trim(rule.Name, "-"))
			return otherNames[name] == choice.Name || text.Differ(name, choice.Name) <= 1
		})
		if i >= 0 && choice.Rule.IsBuiltin() && r != Builtin() {
			warnings = append(warnings, fmt.Sprintf("warning: %s is no rule for --%s, so the built-in one is used; for that, start it \"option %s=\"",
				r.Options[i].Place(), choice.Name, strings.ReplaceAll(choice.Name, "-", "_")))
		}
	}
	return warnings
}
