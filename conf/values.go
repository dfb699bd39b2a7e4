package conf

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
)

// This file reads the kinds of value that settings have.

func file(to *string, value string) error {
	if value == "" {
		return fmt.Errorf("%q is not a file; write it like conf/slurm.conf", value)
	}
	*to = value
	return nil
}

func choice[T ~string](to *T, value string, choices ...T) error {
	if slices.Contains(choices, T(value)) {
		*to = T(value)
		return nil
	}
	words := make([]string, len(choices))
	for i, word := range choices {
		words[i] = string(word)
	}
	return fmt.Errorf("%q is not one of %s", value, strings.Join(words, ", "))
}

func boolean(to *bool, value string) error {
	err := choice(&value, strings.ToLower(value), "true", "false")
	*to = value == "true"
	return err
}

func toggle(to *queue.Toggle, value string) error {
	return choice(to, strings.ToLower(value), queue.Auto, queue.On, queue.Off)
}

func count(to *int, value string, least int) error {
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || int(n) < least {
		return fmt.Errorf("%q is not a whole number from %d; write it like 4", value, least)
	}
	*to = int(n)
	return nil
}

func isOff(value string) bool { return value == "off" || value == "none" }

func size(to *queue.Size, value string) (err error) {
	*to = 0
	if !isOff(value) {
		*to, err = queue.ParseSize(value)
	}
	return err
}

func duration(to *time.Duration, value string, least time.Duration) error {
	d, ok := parseDuration(value)
	switch {
	case !ok:
		return fmt.Errorf("%q is not a duration; write it with a unit, like 90s, 15m or 2h", value)
	case d < least:
		return fmt.Errorf("%q is too short; write at least %v", value, least)
	}
	*to = d
	return nil
}

// ParseDuration reads a subcommand's DURATION as a setting's is read, except that it cannot be off.
func ParseDuration(value string) (d time.Duration, err error) {
	if isOff(value) {
		return 0, fmt.Errorf("%q is not a duration; write it with a unit, like 12h or 30d", value)
	}
	err = duration(&d, value, 0)
	return d, err
}

// parseDuration reads Go's form, days ("2d12h"), and Slurm's clock form where
// it is unambiguous ("1-12:00:00", "4:00:00"). A bare number is refused: it is
// seconds to timeout(1) and minutes to Slurm.
func parseDuration(value string) (time.Duration, bool) {
	if isOff(value) {
		return 0, true
	}
	if strings.Contains(value, ":") {
		value = regexp.MustCompile(`^(\d+-)?(\d+):(\d+):(\d+)$`).ReplaceAllString(value, "${1}${2}h${3}m${4}s")
		value = strings.Replace(value, "-", "d", 1)
	}
	days := uint64(0)
	if number, rest, found := strings.Cut(value, "d"); found {
		var err error
		if days, err = strconv.ParseUint(number, 10, 12); err != nil {
			return 0, false
		}
		value = "0s" + rest
	}
	d, err := time.ParseDuration(value)
	const longest = 20 * 365 * 24 * time.Hour // leaves room to double and add
	return d + time.Duration(days)*24*time.Hour, err == nil && d >= 0 && d < longest
}

func optionalFile(to *string, value string) error {
	*to = ""
	if isOff(value) {
		return nil
	}
	return file(to, value)
}

func program(to *queue.Wrapper, value string) (err error) {
	*to = nil
	if !isOff(value) {
		*to, err = split(value, isTaskVariable)
	}
	return err
}

// isTaskVariable reports whether a variable gets its value only once a task has its place.
func isTaskVariable(name string) bool {
	return name == "CUDA_VISIBLE_DEVICES" || name == "ROCR_VISIBLE_DEVICES" || name == "SLURMD_NODENAME" || strings.HasPrefix(name, "SLURM_")
}

func pack(to *int, value string) error {
	if value == "auto" {
		*to = queue.PackAuto
	} else if count(to, value, 1) != nil {
		return fmt.Errorf("%q is not auto or a whole number from 1; write it like 4", value)
	}
	return nil
}

func grace(to *time.Duration, value string) error {
	*to = 0
	if value == "auto" {
		return nil
	}
	err := duration(to, value, 0)
	*to = max(*to, time.Millisecond) // zero stands for auto
	return err
}

// longestWarning is what Slurm's --signal takes.
const longestWarning = 65535 * time.Second

func warning(to *queue.Warning, value string) error {
	*to = queue.Warning{}
	if isOff(value) {
		return nil
	}
	name, lead, _ := strings.Cut(value, "@")
	name = strings.TrimPrefix(strings.ToUpper(name), "SIG")
	if number, err := strconv.Atoi(name); err == nil {
		name = strings.TrimPrefix(unix.SignalName(syscall.Signal(number)), "SIG")
	}
	usable := []string{"USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "ALRM", "XCPU", "URG"}
	before, ok := parseDuration(lead)
	switch {
	case !ok || before < time.Second || before > longestWarning:
		return fmt.Errorf("%q is not a signal and a time from 1s to 18h; write it like USR1@5m", value)
	case !slices.Contains(usable, name):
		return fmt.Errorf("%q names no signal that a command can save on; use one of %s", value, strings.Join(usable, ", "))
	}
	*to = queue.Warning{Signal: name, Before: before}
	return nil
}
