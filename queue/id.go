package queue

import "math/rand/v2"

// RandomID makes a name unlike any other. It is no secret, and crypto/rand would cost every call its start-up.
func RandomID(length int) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyz234567"
	id := make([]byte, length)
	for i := range id {
		id[i] = alphabet[rand.N(len(alphabet))]
	}
	return string(id)
}
