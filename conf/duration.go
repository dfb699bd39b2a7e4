package conf

import (
	"fmt"
	"time"
)

// ParseDuration reads a subcommand's DURATION as a setting's is read, except that it cannot be off.
func ParseDuration(value string) (d time.Duration, err error) {
	if isOff(value) {
		return 0, fmt.Errorf("%q is not a duration; write it with a unit, like 12h or 30d", value)
	}
	err = duration(&d, value, 0)
	return d, err
}
