package runner

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"kaldiq/queue"
)

// Slurm signals a step's processes one by one, so a script may have outlived its worker and exited 0 before the runner's turn.
func TestASlotVouchesForItsLastTaskUnlessItIsKilled(t *testing.T) {
	for name, killed := range map[string]bool{"its client dies": false, "its step is cancelled": true} {
		t.Run(name, func(t *testing.T) {
			s := newSubmission(t, 1, "true")
			spec := NewSpec(s.job, s.work, Locate(s.job, s.work))
			stdin, orders, err := os.Pipe()
			s.must(err)
			defer orders.Close()
			replies, stderr, err := os.Pipe()
			s.must(err)
			defer replies.Close()
			argv := spec.Programs.SlotCommand("", 0)
			slot := exec.Command(argv[0], argv[1:]...)
			slot.Stdin, slot.Stderr, slot.SysProcAttr = stdin, stderr, &syscall.SysProcAttr{Setpgid: true}
			s.must(slot.Start())
			_, _ = stdin.Close(), stderr.Close()

			line := spec.Call(Caller{Umask: 0o022}, orders, replies)
			_, err = line.lines.ReadString(':') // of its Ready
			s.must(err)
			if heard, notes, err := line.Run(s.Context(), Order{RunID: queue.RunID{Task: 1, Launch: 1}}); heard.Kind != Done {
				t.Fatalf("got %+v, %q, %v", heard, notes, err)
			}
			if killed {
				s.must(syscall.Kill(-slot.Process.Pid, syscall.SIGTERM))
			} else {
				s.must(orders.Close())
			}
			s.wait(slot, 1)
			s.wantResult(1, func(r queue.Result) bool { return r.Ended && r.Unconfirmed == killed })
		})
	}
}
