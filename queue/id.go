package queue

import (
	"crypto/rand"
	"strings"
)

// RandomID makes a name unlike any other, of up to 26 letters and digits.
func RandomID(length int) string { return strings.ToLower(rand.Text()[:length]) }
