package conf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFileSize bounds a config file; anything larger was named by mistake.
const MaxFileSize = 1_000_000

// userFile is a file in the user's config folder. It is "" if we may not search that, as HOME after su.
func userFile(name string) string {
	path := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), os.Getenv("HOME")+"/.config"), "kaldiq", name)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrPermission) {
		return ""
	}
	return path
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
	if content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content); err != nil {
		return "", fmt.Errorf("%s: %w; save it as UTF-8", path, err)
	}
	return string(content), nil
}

// withNewlines mends a file whose lines all end in a bare CR.
func withNewlines(content string) string {
	if strings.Contains(content, "\n") {
		return content
	}
	return strings.ReplaceAll(content, "\r", "\n")
}

// withPlainSpaces replaces the no-break spaces that come with text pasted from a web page.
func withPlainSpaces(content string) string { return strings.ReplaceAll(content, "\u00a0", " ") }
