package slurm

import (
	"fmt"
	"strings"
)

// Token marks our jobs. A call's token is a prefix of those of its submissions.
type Token string

const tokenPrefix = "kaldiq:"

// NewToken returns the token of the call or holder with this id.
func NewToken(id string) Token {
	return Token(tokenPrefix + id[strings.LastIndexByte(id, '.')+1:] + ":")
}

// Launch returns the token of one submission. Each try has its own, or a lookup
// might adopt the record that a refused one left.
func (t Token) Launch(n int) Token { return Token(fmt.Sprintf("%s%d:", t, n)) }

// ID is the random part of a token.
func (t Token) ID() string {
	id, _, _ := strings.Cut(strings.TrimPrefix(string(t), tokenPrefix), ":")
	return id
}

// inPath is the part of a job's output path that says as much as the token: ID.work/slurm/LAUNCH.
func (t Token) inPath() string {
	launch := strings.TrimPrefix(string(t), tokenPrefix+t.ID()+":")
	if launch == "" {
		return "." + t.ID()
	}
	return t.ID() + ".work/slurm/" + strings.TrimSuffix(launch, ":") + "."
}
