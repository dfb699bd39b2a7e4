package conf

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/BurntSushi/toml"

	"kaldiq/queue/text"
)

// Defaults returns the settings that hold when nothing is configured.
func Defaults() Settings {
	var s Settings
	for _, option := range Options {
		if option.Default != "" {
			_ = option.set(&s, option.Default) // a test checks that each default is valid
		}
	}
	return s
}

// IsSetting reports whether name is one of kaldiq's own options.
func IsSetting(name string) bool {
	_, ok := Lookup(name)
	return ok
}

// Set gives a setting a value.
func (s *Settings) Set(name, value string) error {
	option, ok := Lookup(name)
	if !ok {
		return unknownSetting(name)
	}
	return option.set(s, value)
}

func unknownSetting(name string) error {
	return fmt.Errorf("unknown setting %q%s", name, text.DidYouMean("%s", Canonical(name), optionNames()))
}

// Load applies, lowest first: the user's kaldiq.toml, conf/kaldiq.toml and the environment.
func (s *Settings) Load() error {
	for _, path := range []string{userFile("kaldiq.toml"), "conf/kaldiq.toml"} {
		content, err := readFile(path)
		if isAbsent(err) {
			continue
		}
		if err != nil {
			return err
		}
		if err := s.applyTOML(content); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	for _, option := range Options {
		name := variableOf(option.Name)
		if value := os.Getenv(name); value != "" && option.Name != Wait {
			if option.Name == "sbatch" {
				s.Sbatch = nil
			}
			if err := option.set(s, value); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func variableOf(setting string) string {
	return "KALDIQ_" + strings.ToUpper(strings.ReplaceAll(setting, "-", "_"))
}

// MisspeltVariables warns of each variable that looks meant for a setting, and is none.
func MisspeltVariables() (warnings []string) {
	for _, pair := range os.Environ() {
		variable, value, _ := strings.Cut(pair, "=")
		rest, ours := strings.CutPrefix(variable, "KALDIQ_")
		name := Canonical(strings.ToLower(rest))
		if !ours || value == "" || IsSetting(name) && variable == variableOf(name) && name != Wait {
			continue
		}
		ignored := "warning: " + variable + " is no setting, and is ignored"
		switch nearest := text.Nearest(name, optionNames()); {
		case Builtin().Has(name), name == Wait:
			warnings = append(warnings, fmt.Sprintf("%s; use --%s", ignored, name))
		case nearest != "" && text.Differ(name, nearest) <= 2 && len(name) > 3:
			warnings = append(warnings, fmt.Sprintf("%s (did you mean %s?)", ignored, variableOf(nearest)))
		}
	}
	return warnings
}

// tomlValue is a TOML value as it would be typed on the command line; only sbatch and wrapper may have several.
type tomlValue []string

// UnmarshalTOML implements toml.Unmarshaler.
func (v *tomlValue) UnmarshalTOML(value any) error {
	switch value := value.(type) {
	case string:
		*v = append(*v, value)
	case bool, int64:
		*v = append(*v, fmt.Sprint(value))
	case float64:
		*v = append(*v, strconv.FormatFloat(value, 'f', -1, 64))
	case time.Time: // TOML reads 04:00:00 as a time of day
		return errors.New("a duration needs quotes")
	case []any:
		for _, item := range value {
			if err := v.UnmarshalTOML(item); err != nil {
				return err
			}
		}
	default:
		return errors.New("settings stand at the top level, with no [section]")
	}
	return nil
}

func (s *Settings) applyTOML(content string) error {
	content = withPlainSpaces(withNewlines(content))
	var values map[string]tomlValue
	meta, err := toml.Decode(content, &values)
	if err != nil {
		return fmt.Errorf(`%s; each line is like retries = 2, or with quotes, hold = "60s"`, strings.TrimPrefix(err.Error(), "toml: "))
	}
	for _, key := range meta.Keys() {
		name := key[0]
		switch {
		case !IsSetting(name):
			return fmt.Errorf("%s%w", lineOf(content, name), unknownKey(name))
		case name == Wait:
			return fmt.Errorf("%swait is taken from the command line alone; remove it, and type --wait false", lineOf(content, name))
		case name == "sbatch":
			s.Sbatch, values[name] = nil, joinValues(values[name])
		case name == "wrapper" && len(values[name]) != 1:
			values[name] = tomlValue{text.QuoteAll(values[name])}
		case len(values[name]) != 1:
			return fmt.Errorf("%s%s takes one value, not a list", lineOf(content, name), name)
		}
		for _, value := range values[name] {
			if err := s.Set(name, value); err != nil {
				return fmt.Errorf("%s%s: %w", lineOf(content, name), name, err)
			}
		}
	}
	return nil
}

// joinValues takes an item that is no flag as one word of the flag before it: ["--account", "x"].
func joinValues(items []string) (lines []string) {
	for _, item := range items {
		switch last := len(lines) - 1; {
		case last < 0 || strings.ContainsAny(lines[last], "= ") || item == "" || item[0] == '-':
			lines = append(lines, item)
		case strings.ContainsAny(item[:1], `$"' `): // it is written for the shell
			lines[last] += " " + item
		default:
			lines[last] += " " + text.Quote(item)
		}
	}
	return lines
}

func unknownKey(name string) error {
	if Builtin().Has(Canonical(name)) {
		return fmt.Errorf("%q is not a setting; put a line such as \"default %s=...\" in conf/slurm.conf", name, name)
	}
	return unknownSetting(name)
}

// lineOf finds a key's line, which the TOML library keeps to itself.
func lineOf(content, key string) string {
	for i, line := range strings.Split(content, "\n") {
		if name, _, _ := strings.Cut(line, "="); strings.Trim(name, " \t\"'") == key {
			return fmt.Sprintf("line %d: ", i+1)
		}
	}
	return ""
}
