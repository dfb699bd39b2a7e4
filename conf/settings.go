package conf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"

	"kaldiq/queue/text"
)

// MaxFileSize bounds a config file; anything larger was named by mistake.
const MaxFileSize = 1_000_000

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
	_, ok := lookup(name)
	return ok
}

// Set gives a setting a value.
func (s *Settings) Set(name, value string) error {
	option, ok := lookup(name)
	if !ok {
		return fmt.Errorf("unknown setting %q%s", name, didYouMean("", name, optionNames()))
	}
	return option.set(s, value)
}

func didYouMean(prefix, word string, candidates []string) string {
	if nearest := text.Nearest(Canonical(word), candidates); nearest != "" {
		return fmt.Sprintf(" (did you mean %s%s?)", prefix, nearest)
	}
	return ""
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
		name := "KALDIQ_" + strings.ToUpper(strings.ReplaceAll(option.Name, "-", "_"))
		if value := os.Getenv(name); value != "" {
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

// tomlValue is a TOML value as it would be typed on the command line; only sbatch may have several.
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
	case []any:
		for _, item := range value {
			if err := v.UnmarshalTOML(item); err != nil {
				return err
			}
		}
	default:
		return errors.New(`settings stand at the top level, with no [section], like retries = 2 or hold = "60s"`)
	}
	return nil
}

func (s *Settings) applyTOML(content string) error {
	var values map[string]tomlValue
	meta, err := toml.Decode(content, &values)
	if err != nil {
		return fmt.Errorf(`%s; text and durations need quotes, like hold = "60s"`, strings.TrimPrefix(err.Error(), "toml: "))
	}
	for _, key := range meta.Keys() {
		name := key[0]
		if Canonical(name) == "sbatch" {
			s.Sbatch = nil
		} else if len(values[name]) != 1 && IsSetting(name) {
			return fmt.Errorf("%s%s takes one value, not a list", lineOf(content, name), name)
		}
		for _, value := range values[name] {
			if err := s.Set(name, value); err != nil {
				return fmt.Errorf("%s%w", lineOf(content, name), explainKey(name, err))
			}
		}
	}
	return nil
}

func explainKey(name string, err error) error {
	switch {
	case IsSetting(name):
		return fmt.Errorf("%s: %w", name, err)
	case slices.Contains(Builtin().Names(), Canonical(name)):
		return fmt.Errorf("%q is not a setting; put a line such as \"default %s=...\" in conf/slurm.conf", name, name)
	}
	return err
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

// userFile is a file in the user's config folder, or "" if there is no such folder.
func userFile(name string) string {
	if dir := os.Getenv("XDG_CONFIG_HOME"); dir != "" {
		return filepath.Join(dir, "kaldiq", name)
	}
	if home := os.Getenv("HOME"); home != "" {
		return filepath.Join(home, ".config", "kaldiq", name)
	}
	return ""
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// readFile returns a config file as UTF-8 without a byte-order mark.
func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the config: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if err != nil {
		return "", fmt.Errorf("cannot read the config: %w", err)
	}
	if len(content) > MaxFileSize {
		return "", fmt.Errorf("%s is over 1 MB, too large for a config; is it the right file?", path)
	}
	// Windows editors write UTF-16 when told to save as "Unicode".
	if bytes.HasPrefix(content, []byte{0xff, 0xfe}) || bytes.HasPrefix(content, []byte{0xfe, 0xff}) {
		if content, err = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Bytes(content); err != nil {
			return "", fmt.Errorf("%s: %w; save it as UTF-8", path, err)
		}
	}
	return strings.TrimPrefix(string(content), "\ufeff"), nil
}
