package slurm

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"kaldiq/queue/slurm/slurmtest"
)

// stage is a folder with stand-ins for squeue and scontrol. Each notes that it ran, and prints the file of its name.
type stage struct {
	*testing.T
	dir string
}

func newStage(t *testing.T, release string) stage {
	s := stage{t, t.TempDir()}
	t.Setenv("KALDIQ_RUNTIME_DIR", s.dir+"/private")
	for _, program := range []string{"squeue", "scontrol"} {
		s.write(program, fmt.Sprintf("#!/bin/sh\n[ $1 = --version ] && echo slurm %s && exit\necho %s >>'%s/asked'\nexec /bin/cat \"$0.says\"\n", release, program, s.dir))
	}
	s.write("squeue.says", squeueRow("77|1|RUNNING")+squeueRow("78|1|PENDING"))
	s.write("scontrol.says", shown{ids: "JobId=77 ArrayJobId=77 ArrayTaskId=1"}.in(2205))
	return s
}

func (s stage) write(name, content string) {
	if err := slurmtest.WriteProgram(s.dir+"/"+name, content); err != nil {
		s.Fatal(err)
	}
}

func (s stage) client(pid int) *Client {
	c := New(Options{Env: []string{"PATH=" + s.dir}, QueriesPerMinute: 600})
	c.budget().pid = pid
	return c
}

func (s stage) wantAsked(want string) {
	s.Helper()
	asked, _ := os.ReadFile(s.dir + "/asked")
	if got := strings.Join(strings.Fields(string(asked)), " "); got != want {
		s.Errorf("asked %q, want %q", got, want)
	}
	s.write("asked", "")
}

func about(job string, after time.Time, indices ...int) Poll {
	return Poll{Jobs: []Watched{{JobID{ID: job}, indices}}, After: after, Urgent: true}
}

func TestCallsThatWaitTogetherShareOneAnswer(t *testing.T) {
	s := newStage(t, "24.11.5")
	one, other, began := s.client(os.Getpid()), s.client(os.Getppid()), time.Now()
	wantState := func(answer Answer, want string) {
		t.Helper()
		if record := answer.Jobs[0].ByIndex[1]; record == nil || record.State != want {
			t.Errorf("got %+v, want %s", answer, want)
		}
	}
	wantState(one.Poll(t.Context(), about("77", began, 1)), "RUNNING")
	s.wantAsked("scontrol")
	wantState(other.Poll(t.Context(), about("78", began, 1)), "PENDING")
	wantState(one.Poll(t.Context(), about("77", began, 1)), "RUNNING")
	s.wantAsked("squeue")

	// That answer is from before this job was submitted, and would show it as gone.
	s.write("squeue.says", squeueRow("79|1|PENDING"))
	wantState(one.Poll(t.Context(), about("79", time.Now(), 1)), "PENDING")
	s.wantAsked("squeue")
}

func TestWhatSqueueLeavesOutIsGoneOnlyWhereItHidesNothing(t *testing.T) {
	for _, c := range []struct{ release, job, asked string }{
		{"24.11.5", "77", "squeue"}, {"21.08.8", "77", "squeue scontrol"}, {"24.11.5", "67108865", "squeue scontrol"},
	} {
		s, poll := newStage(t, c.release), about(c.job, time.Now(), 1, 2)
		poll.Many = true
		if got := s.client(os.Getpid()).Poll(t.Context(), poll).Jobs[0]; !got.Complete || got.ByIndex[2] != nil {
			t.Errorf("%+v: got %+v", c, got)
		}
		s.wantAsked(c.asked)
	}
}

func TestAFailedQueryProvesNothingAndIsNotShared(t *testing.T) {
	s, began := newStage(t, "24.11.5"), time.Now()
	s.write("squeue", "#!/bin/sh\necho 'squeue: error: Socket timed out on send/recv operation' >&2; exit 1")
	poll := about("77", began, 1)
	poll.Many = true
	for range 2 {
		if got := s.client(os.Getpid()).Poll(t.Context(), poll).Jobs[0]; got.Complete || KindOf(got.Err) != Unanswered {
			t.Errorf("got %+v", got)
		}
	}
}
