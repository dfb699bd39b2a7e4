package queue

import "strings"

// Toggle is the value of a setting that is auto, true or false. The zero value counts as Off.
type Toggle string

// The values of a Toggle.
const (
	Auto Toggle = "auto"
	On   Toggle = "true"
	Off  Toggle = "false"
)

// MarshalJSON writes On and Off as the booleans that journals have always had for them.
func (t Toggle) MarshalJSON() ([]byte, error) {
	switch t {
	case Auto:
		return []byte(`"auto"`), nil
	case On:
		return []byte(On), nil
	default:
		return []byte(Off), nil
	}
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Toggle) UnmarshalJSON(value []byte) error {
	*t = Toggle(strings.Trim(string(value), `"`))
	return nil
}
