package runner

import (
	"bufio"
	"context"
	"encoding/base64"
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

// The first word of each order. A stop comes in the middle of a task, and ends the slot too.
const callOrder, runOrder, endOrder, stopOrder = "call", "run", "end", "stop"

const orderFormat = "%d %d %d %d %d"

func (o *Order) parse(text string) error {
	_, err := fmt.Sscanf(text, orderFormat, &o.Task, &o.Launch, &o.Threads, &o.GPUs, &o.Limit)
	return err
}

// Line is a call's connection to one slot.
type Line struct {
	spec            Spec
	orders, replies *os.File
	lines           *bufio.Reader
	// unsent goes before the first run.
	unsent string
}

// Call returns the line of a call to a slot that is free. The two files may be one.
func (s Spec) Call(caller Caller, orders, replies *os.File) *Line {
	unsent := callOrder + " " + base64.StdEncoding.EncodeToString(encode(session{s, caller})) + "\n"
	return &Line{spec: s, orders: orders, replies: replies, lines: bufio.NewReader(replies), unsent: unsent}
}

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
		_, _ = l.orders.WriteString(stopOrder + "\n")
	})()
	// If this fails, no answer comes.
	_, _ = fmt.Fprintf(l.orders, "%s%s "+orderFormat+"\n", l.unsent, runOrder, o.Task, o.Launch, o.Threads, o.GPUs, o.Limit)
	for l.unsent = ""; ; {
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
func (l *Line) End() error {
	_, err := l.orders.WriteString(endOrder + "\n")
	return err
}

const replyPrefix = "kaldiq-slot:"

// ReplyKind is the first word of a reply.
type ReplyKind string

// Exited is written not by the slot, but by whoever waits for its srun.
const (
	Ready  ReplyKind = "ready"  // STEP
	Closed ReplyKind = "closed" // its holder is ending
	Done   ReplyKind = "done"   // CODE
	Last   ReplyKind = "last"   // CODE, and the slot ends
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
