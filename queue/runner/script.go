package runner

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue/process"
)

// This file is what starts a runner. On a node that is bash with -p: it then takes no functions or
// options from the caller, and yet passes exported functions on, which /bin/sh would drop.

//go:embed find.bash
var findSource string

// script is the bash that becomes a runner.
func (p Programs) script(as role, argument string) string {
	var out strings.Builder
	fmt.Fprintf(&out, "kq_arguments=(%s %s %s) kq_work=%s\n", guardFlag, as, Quote(argument), Quote(p.Work))
	if as == inJob {
		// From 23.02, Slurm makes the folder of a job's output again after its call has removed it.
		fmt.Fprintf(&out, `if [[ ! -e $kq_work/pulse ]]; then
  command -p rm -f -- "${kq_arguments[2]}".*out; command -p rmdir -- "$kq_work/slurm" "$kq_work"
  exit %d
fi
`, NoPermit)
	}
	fmt.Fprintf(&out, "kq_machines=%s kq_proof=%s kq_beside=%s kq_places=(", Quote(strings.Join(p.Machines, " ")), Quote(p.Proof), Quote(p.Beside))
	for _, place := range p.Places {
		out.WriteString(" " + Quote(place))
	}
	out.WriteString(" )\n")
	for line := range strings.Lines(findSource) {
		if code := strings.TrimSpace(line); code != "" && code[0] != '#' {
			out.WriteString(line)
		}
	}
	return out.String()
}

// SlotCommand is what srun runs. holderDir is empty in the user's own allocation; idle is how long a holder is to stay after it.
func (p Programs) SlotCommand(holderDir string, idle time.Duration) []string {
	seconds, script := strconv.Itoa(int((idle+time.Second-1)/time.Second)), ""
	if holderDir != "" {
		// The holder must not end under us. It closes and then looks for marks; we mark and then look whether it has closed, so one of us sees the other.
		script = fmt.Sprintf(`{ echo %s >%s/busy.$$ && [[ ! -e %[2]s/closed ]]; } 2>/dev/null || { echo %s %s >&2; exit 1; }`+"\n", seconds, Quote(holderDir), replyPrefix, Closed)
	}
	return []string{Bash, "--norc", "-p", "-c", script + p.script(inSlot, seconds)}
}

// LocalCommand starts a slot on this machine, which wants a socket as its stdin.
func (s Spec) LocalCommand() (process.Command, error) {
	self, err := process.Self()
	return process.Command{Path: self, Argv: []string{"kaldiq", guardFlag, string(onHost), s.Work, unlimited}, OwnSession: true}, err
}

// removeIfCopy removes the program if find.bash has copied it to the node.
func removeIfCopy(program string) {
	if strings.HasPrefix(filepath.Base(program), "kaldiq-copy.") {
		_ = os.Remove(program) // at worst it stays in a temporary folder
	}
}

// Quote makes s one bash word on one line. sbatch refuses a script with CR LF
// in it, and obeys a line that starts with #PBS even inside quotes.
func Quote(s string) string { return "'" + escapes.Replace(s) + "'" }

var escapes = strings.NewReplacer("'", `'\''`, "\n", `'$'\n''`, "\r", `'$'\r''`)
