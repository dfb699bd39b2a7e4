package runner

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/private"
)

// This file is how we talk to a slot: orders go to its stdin, and replies come on its stderr, among Slurm's own words.

// SlotCommand is what srun runs. holderDir is empty in the user's own allocation; idle is how long a holder is to stay after it.
func SlotCommand(holderDir string, idle time.Duration) []string {
	script := withCode(fmt.Sprintf("reply=%s holder=%s idle=%d\n", replyPrefix, Quote(holderDir), (idle+time.Second-1)/time.Second), slotSource)
	return []string{Bash, "--norc", "-p", "-c", script}
}

// Caller is what a task inherits from its call.
type Caller struct {
	Env   []string
	Umask int
	// Limits has soft limits by ulimit's letter, in its units.
	Limits map[string]string
}

// Session is the order that gives a slot to a call. It has a key for what tasks inherit, a script
// that starts a runner with that, which one that has the same key skips, and the call's settings.
func Session(job *queue.Job, work *folder.Work, caller Caller) string {
	var script, oddNames strings.Builder
	fmt.Fprintf(&script, "umask %03o\nunset LC_ALL\n{ export _", caller.Umask)
	for _, pair := range caller.Env {
		// Such as an exported function, which bash can pass on and cannot set.
		if name, _, _ := strings.Cut(pair, "="); !isName(name) {
			oddNames.WriteString(" " + Quote(pair))
		} else {
			script.WriteString(" " + Quote(pair))
		}
	}
	script.WriteString("\neval \"$kq_step_environment\"\n")
	for _, letter := range slices.Sorted(maps.Keys(caller.Limits)) {
		fmt.Fprintf(&script, "ulimit -S -%s %s || ulimit -S -%[1]s hard\n", letter, caller.Limits[letter])
	}
	script.WriteString("} 2>/dev/null\nexec ")
	if oddNames.Len() > 0 {
		script.WriteString("/usr/bin/env --" + oddNames.String() + " ")
	}
	key := private.Key(append([]string{script.String()}, runnerSources...)...)
	// Bash would keep a script open, and NFS cannot remove a folder in which a file is.
	fmt.Fprintf(&script, `%s --norc -p -c '. "$0"' %s --serve %s`, Bash, Quote(work.Runner()), key)
	return "call " + key + "\n" + withLength(script.String()) + withLength(settingsOf(job, work))
}

func withLength(text string) string { return strconv.Itoa(len(text)) + "\n" + text }

func isName(name string) bool {
	return name != "" && (name[0] < '0' || name[0] > '9') && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z')
	})
}

// Run is the order for one task. limit is its --time, which a shared step cannot have Slurm enforce.
func Run(id queue.RunID, threads int, limit time.Duration) string {
	return fmt.Sprintf("run %d %d %d %d\n", id.Task, id.Launch, max(threads, 1), milliseconds(limit))
}

// These end a session: Stop in the middle of a task, and with it the slot.
const (
	End  = "end\n"
	Stop = "stop\n"
)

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
