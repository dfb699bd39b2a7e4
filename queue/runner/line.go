package runner

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue/folder"
)

// This file is how a client talks to a slot: orders go one way, and replies come the other, among Slurm's own words.

// Caller is what a task in a step inherits from its call.
type Caller struct {
	Env   []string
	Umask int
	// Limits has soft limits by resource.
	Limits map[int]uint64
}

// session gives a slot to a call.
type session struct {
	Spec
	Caller
}

// slotOrder is one line of JSON. Any line that comes in the middle of a task stops that, and ends the slot.
type slotOrder struct {
	// Session comes, encoded, with a call's first run.
	Session []byte
	Run     *Order
	// End gives the slot back. An order with neither this nor Run ends it.
	End bool
}

// Line is a call's connection to one slot.
type Line struct {
	spec            Spec
	orders, replies *os.File
	lines           *bufio.Reader
	// unsent is the session, until the first run.
	unsent []byte
}

// Call returns the line of a call to a slot that is free. The two files may be one.
func (s Spec) Call(caller Caller, orders, replies *os.File) *Line {
	return &Line{spec: s, orders: orders, replies: replies, lines: bufio.NewReader(replies), unsent: encode(session{s, caller})}
}

func (l *Line) send(order slotOrder) error { return json.NewEncoder(l.orders).Encode(order) }

// Run has the slot make a run, and returns its reply or why there is none, and what else was said before that.
// If ctx ends, it ends the task, and the slot is of no more use.
func (l *Line) Run(ctx context.Context, o Order) (heard Reply, notes string, _ error) {
	defer context.AfterFunc(ctx, func() {
		// One that has not begun may be suspended, and would never answer.
		patience := l.spec.Job.OwnGrace() + 4*time.Second
		if work := (folder.Work{Dir: l.spec.Work}); work.Revoke(o.RunID) {
			patience = 0
		}
		_, _ = l.orders.SetWriteDeadline(time.Now().Add(time.Second)), l.replies.SetReadDeadline(time.Now().Add(patience))
		_ = l.send(slotOrder{})
	})()
	_ = l.send(slotOrder{Session: l.unsent, Run: &o}) // if this fails, no answer comes
	l.unsent = nil
	for {
		line, err := l.lines.ReadString('\n')
		if heard = ParseReply(line); heard.Kind != "" {
			return heard, notes, nil
		}
		if len(notes) < 16<<10 && line != "\n" {
			notes += line
		}
		if err != nil {
			return heard, notes, err
		}
	}
}

// End gives the slot back, for another call.
func (l *Line) End() error { return l.send(slotOrder{End: true}) }

const replyPrefix = "kaldiq-slot:"

// ReplyKind is the first word of a reply.
type ReplyKind string

// Exited is written not by the slot, but by whoever waits for its srun.
const (
	Ready  ReplyKind = "ready"  // STEP
	Closed ReplyKind = "closed" // its holder is ending
	Done   ReplyKind = "done"   // CODE
	Exited ReplyKind = "exited" // CODE SIGNAL
)

// Reply is one line from a slot. One that is not a reply has no Kind.
type Reply struct {
	Kind         ReplyKind
	Step         string
	Code, Signal int
}

// ParseReply reads a line.
func ParseReply(line string) (r Reply) {
	fields := append(strings.Fields(line), "", "", "", "")
	if fields[0] != replyPrefix {
		return r
	}
	r.Kind, r.Step = ReplyKind(fields[1]), fields[2]
	r.Code, _ = strconv.Atoi(fields[2])
	r.Signal, _ = strconv.Atoi(fields[3])
	return r
}

// ExitLine is the reply that says how a slot's srun ended.
func ExitLine(code, signal int) string {
	return fmt.Sprintf("\n%s %s %d %d\n", replyPrefix, Exited, code, signal)
}
