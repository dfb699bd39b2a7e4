package excerpt

import (
	"regexp"
	"slices"
	"strings"

	"kaldiq/queue/text"
)

// This file is a distributed training, in which one rank's failure makes all the others and their launchers fail too.

// startsRootCause knows the part of torchrun's summary that has the first of its ranks to fail. Each node has a torchrun.
func startsRootCause(line string) bool {
	return strings.HasSuffix(line, "Root Cause (first observed failure):")
}

func endOfRootCause(lines []string, i int) int {
	const longest = 200 // it may quote a traceback
	return skipWhile(lines[:min(i+longest, len(lines))], i+1, func(line string) bool { return !strings.HasSuffix(line, "=====") })
}

var rankField = regexp.MustCompile(`rank +: (\d+) \(local_rank`)

// withoutAftermath drops the errors that only follow from another's, unless there is no other.
func withoutAftermath(lines []string, blocks []block) []block {
	textOf := func(b block) string { return strings.Join(lines[b.start:b.end], "\n") }
	bystanders := map[string]bool{}
	causes := slices.DeleteFunc(slices.Clone(blocks), func(b block) bool {
		said := textOf(b)
		if rank := rankField.FindStringSubmatch(said); rank != nil && startsRootCause(lines[b.start]) {
			return bystanders[rank[1]] || strings.Contains(said, "exitcode  : -15 ")
		}
		if _, rest, labelled := strings.Cut(lines[b.start], "[rank"); labelled && text.ContainsAny(said, lostPeer...) {
			rank, _, _ := strings.Cut(rest, "]")
			bystanders[rank] = true
			return true
		}
		return text.ContainsAny(said, launcherErrors...)
	})
	if len(causes) == 0 {
		return blocks
	}
	return causes
}

// What a rank says when another has gone, and a torchrun when its ranks or another torchrun have.
var (
	lostPeer       = []string{"Connection closed by peer", "Connection reset by peer", "remote process exited"}
	launcherErrors = []string{"errors.ChildFailedError", "api.SignalException", "RendezvousConnectionError"}
)
