package runner

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/process"
	"kaldiq/queue/slurm/slurmtest"
)

// patience turns a hang into a failure.
const patience = time.Minute

// submission is a batch job that is run without Slurm, with the variables that Slurm would set.
type submission struct {
	*testing.T
	job    *queue.Job
	work   *folder.Work
	permit Permit
	env    []string
}

// TestMain lets the test program be its own runner.
func TestMain(m *testing.M) {
	Main()
	cache, err := os.MkdirTemp("", "kaldiq-test-")
	if err == nil {
		err = os.Setenv("XDG_CACHE_HOME", cache)
	}
	if err == nil {
		err = slurmtest.WriteProgram(cache+"/kaldiq"+proofFile, "")
	}
	if err == nil { // before any test forks, which would keep it open for writing
		_, err = installPrograms(&queue.Job{Dir: cache}, folder.Of(cache, "first"))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = os.RemoveAll(cache)
	os.Exit(status)
}

// newSubmission is one job that runs JOB=1:tasks in turn.
func newSubmission(t *testing.T, tasks queue.Task, command string) *submission {
	t.Helper()
	t.Parallel()
	dir := t.TempDir()
	s := &submission{
		T: t, work: folder.Of(dir+"/q", "call"),
		job:    &queue.Job{Dir: dir, Var: "JOB", Log: "log/JOB.log", Command: command, Tasks: queue.Range(1, tasks), Whole: queue.Span{First: 1, Last: tasks}},
		permit: Permit{Launch: 1, Tasks: queue.Range(1, tasks), Jobs: 1, Pack: int(tasks), FirstIndex: -1},
		env:    []string{"PATH=" + dir + "/bin:" + os.Getenv("PATH"), "SLURM_JOB_ID=7", "SLURMD_NODENAME=n1"},
	}
	s.write("q/call.work/pulse", "")
	for _, program := range []string{"scontrol", "scancel"} {
		s.write("bin/"+program, "#!/bin/sh\necho "+program+` "$@" >>`+dir+"/asked\n")
	}
	s.write("bin/squeue", "#!/bin/sh\n")
	return s
}

func (s *submission) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *submission) write(name, content string) {
	s.Helper()
	s.must(slurmtest.WriteProgram(s.job.Path(name), content))
}

func (s *submission) read(name string) string {
	content, _ := os.ReadFile(s.job.Path(name))
	return string(content)
}

// want checks a file against regular expressions. One that starts with ! must not match.
func (s *submission) want(name string, patterns ...string) {
	s.Helper()
	for _, pattern := range patterns {
		expression, negated := strings.CutPrefix(pattern, "!")
		if regexp.MustCompile("(?m)"+expression).MatchString(s.read(name)) == negated {
			s.Errorf("%s does not satisfy %q:\n%s", name, pattern, s.read(name))
		}
	}
}

func (s *submission) await(name string) {
	s.Helper()
	for began := time.Now(); s.read(name) == ""; time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > patience {
			s.Fatalf("still waiting for %s", name)
		}
	}
}

func (s *submission) wantDead(pidFile string) {
	s.Helper()
	var pid int
	if _, err := fmt.Sscan(s.read(pidFile), &pid); err != nil || process.Alive(pid) {
		s.Errorf("the process in %s lives: %d, %v", pidFile, pid, err)
	}
}

const notes = "q/call.work/slurm/1.out"

func (s *submission) start(env ...string) *exec.Cmd {
	s.Helper()
	s.must(installEntrance(s.job, s.work))
	s.must(s.work.Permit(1, s.prepare(), s.permit.Pack == 0))
	return s.startAsItIs(env...)
}

// prepare writes the batch script, and returns the permit.
func (s *submission) prepare() []byte {
	s.Helper()
	permit, script := NewSpec(s.job, s.work, Locate(s.job, s.work)).Batch(s.permit)
	s.write("script", script)
	return permit
}

func (s *submission) startAsItIs(env ...string) *exec.Cmd {
	s.Helper()
	s.write(notes, "")
	output, err := os.OpenFile(s.job.Path(notes), os.O_WRONLY|os.O_APPEND, 0)
	s.must(err)
	defer output.Close()
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	s.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, s.job.Path("script"))
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", slices.Concat(s.env, env), output, output
	cmd.SysProcAttr, cmd.Cancel = &syscall.SysProcAttr{Setpgid: true}, func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	s.must(cmd.Start())
	return cmd
}

func (s *submission) wait(cmd *exec.Cmd, status int) {
	s.Helper()
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != status {
		s.Fatalf("got %v, want status %d\n%s%s", cmd.ProcessState, status, s.read(notes), s.read("log/1.log"))
	}
}

// run also checks that the runner had nothing to complain of.
func (s *submission) run(status int, env ...string) {
	s.Helper()
	s.wait(s.start(env...), status)
	s.want(notes, `\A\z`)
}

func (s *submission) result(task queue.Task) queue.Result {
	return s.work.Read(queue.RunID{Task: task, Launch: 1}, true)
}

func (s *submission) wantResult(task queue.Task, holds func(queue.Result) bool) {
	s.Helper()
	if result := s.result(task); !holds(result) {
		s.Errorf("task %d: %+v\n%s", task, result, s.read(s.job.LogOf(task)))
	}
}

// kill does what Slurm does to end a job.
func (s *submission) kill(cmd *exec.Cmd, why string) {
	s.Helper()
	s.write(notes, "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT noon "+why+" ***\n")
	s.must(syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM))
}

func TestAPackRunsEachTaskAndLogsIt(t *testing.T) {
	s := newSubmission(t, 3, "printf 'task JOB of '$SLURM_ARRAY_TASK_COUNT\nexit $((JOB == 2 ? 4 : 0))")
	s.run(0)
	s.want("log/1.log", `\A# Running on n1 as Slurm job 7\n# Started at .+\n# printf .*\n# exit .*\ntask 1 of 3\n# Accounting: time=\d+ threads=1\n# Ended \(code 0\).*\n# Finished .* status 0\n\z`)
	s.want("log/2.log", `^# kaldiq error: exit status 4$`)
	s.wantResult(1, func(r queue.Result) bool {
		return r.Clean() && r.Passed && r.CPU != nil && r.Node == "n1" && r.Job == "7"
	})
	s.wantResult(2, func(r queue.Result) bool { return r.Ended && r.Code == 4 })
	s.wantResult(3, queue.Result.Clean)
}

func TestAnElementTakesItsShare(t *testing.T) {
	s := newSubmission(t, 9, "echo JOB >>runs")
	s.permit = Permit{Launch: 1, Tasks: queue.TaskSet{{First: 1, Last: 2}, {First: 4, Last: 5}, {First: 7, Last: 9}}, Jobs: 3, Pack: 3, FirstIndex: 1}
	for _, index := range []string{"2", "3"} {
		s.run(0, "SLURM_ARRAY_JOB_ID=5", "SLURM_ARRAY_TASK_ID="+index)
	}
	s.want("runs", `\A5\n7\n8\n9\n\z`)
}

func TestThePoolsJobsRunEachTaskOnce(t *testing.T) {
	const tasks = 40
	s := newSubmission(t, tasks, "echo JOB >>runs")
	s.permit.Pack, s.permit.Jobs, s.permit.FirstIndex = 0, 5, 1
	first := s.start("SLURM_ARRAY_JOB_ID=5", "SLURM_ARRAY_TASK_ID=1")
	s.await("runs")
	second := s.startAsItIs("SLURM_ARRAY_JOB_ID=5", "SLURM_ARRAY_TASK_ID=2")
	s.wait(first, 0)
	s.wait(second, 0)
	if runs := strings.Fields(s.read("runs")); len(runs) != tasks || len(slices.Compact(slices.Sorted(slices.Values(runs)))) != tasks {
		t.Errorf("ran %v", runs)
	}
	s.want("asked", `\Ascancel --state=PENDING .* 5_\[[23]-5\]\n\z`)
}

// The kernel's files are played by plain ones, since only the VM has cgroups, and only of version 2.
func TestACgroupsKillsAndMemoryAreRead(t *testing.T) {
	for name, test := range map[string]struct{ line, dir, events, stat string }{
		"version 1": {"4:cpu,memory:/slurm/job_1/step_batch", "memory/slurm/job_1/step_batch/", "memory.oom_control", "rss 1\ntotal_cache 900\ntotal_rss 30\ntotal_shmem 4\n"},
		"version 2": {"0::/job_1/step_batch/task_0", "job_1/step_batch/task_0/", "memory.events", "anon 30\nfile 900\nanon_thp 8\nshmem 4\n"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSubmission(t, 1, "")
			s.write("own", "9:pids:/user\n"+test.line+"\n")
			s.write(test.dir+test.events, "oom_kill_disable 0\noom_kill 2\n")
			s.write(test.dir+"memory.stat", test.stat)
			c := findCgroup(s.job.Path("own"), s.job.Dir)
			before := c.hasKilled()
			s.write(test.dir+test.events, "oom_kill_disable 0\noom_kill 3\n")
			if before || !c.hasKilled() || c.hasKilled() || cgroupMemory(c.dir) != 34 || !strings.HasSuffix(c.job, "/job_1") {
				t.Errorf("%+v has %d bytes", c, cgroupMemory(c.dir))
			}
		})
	}
}

func TestATaskOutsideItsFolderDoesNotRun(t *testing.T) {
	s := newSubmission(t, 1, "")
	dir := s.job.Dir
	s.job.Command, s.job.Dir = "echo ran >"+s.job.Path("runs"), dir+"/nowhere"
	permit, _ := NewSpec(s.job, s.work, Programs{}).Batch(s.permit)
	s.job.Dir = dir
	s.prepare()
	s.must(s.work.Permit(1, permit, false))
	s.wait(s.startAsItIs(), 1)
	s.want("runs", `\A\z`)
	s.wantResult(1, func(r queue.Result) bool { return !r.Clean() && r.Fault == queue.NoFolder })
}

func TestAPermitThatOthersMayWriteIsNotRun(t *testing.T) {
	s := newSubmission(t, 1, "echo ran >runs")
	s.must(s.work.Permit(1, s.prepare(), false))
	s.must(os.Chmod(s.work.Stem(1)+".permit", 0o664))
	s.wait(s.startAsItIs(), 1)
	s.want("runs", `\A\z`)
	s.want(notes, `not yours alone`)
}

func TestAPackGoesOnPastTasksThatAreStopped(t *testing.T) {
	s := newSubmission(t, 3, "echo JOB >>runs; [ JOB != 1 ] || sleep 100")
	second := queue.RunID{Task: 2, Launch: 1}
	s.work.AskToStop(second)
	s.work.Revoke(second)
	cmd := s.start()
	s.await("runs")
	s.work.AskToStop(queue.RunID{Task: 1, Launch: 1})
	s.wait(cmd, 0)
	s.want("runs", `\A1\n3\n\z`)
	s.wantResult(1, func(r queue.Result) bool { return r.Terminated && r.Passed })
}

func TestARevokedRunDoesNothing(t *testing.T) {
	s := newSubmission(t, 2, "true")
	if !s.work.Revoke(queue.RunID{Task: 2, Launch: 1}) {
		t.Fatal("a run that has not begun can be revoked")
	}
	s.wait(s.start(), 1)
	if s.work.Revoke(queue.RunID{Task: 1, Launch: 1}) || s.result(2).Began || s.read("log/2.log") != "" {
		t.Error("a run was both revoked and begun")
	}
}

func TestAJobNeedsItsPermitAndItsClaim(t *testing.T) {
	s := newSubmission(t, 1, "echo ran >runs")
	s.prepare()
	s.wait(s.startAsItIs(), NoPermit)
	s.work.Claim(1, "6")
	s.run(1)
	s.want("runs", `\A\z`)
}

func TestBashsErrorsNameTheCommandsOwnLine(t *testing.T) {
	s := newSubmission(t, 1, "true\nno-such-program")
	s.run(127)
	plain, _ := exec.Command(Bash, "-c", s.job.Command, "bash").CombinedOutput() // bash 4 counts from 0
	s.want("log/1.log", "^"+regexp.QuoteMeta(string(plain)), `^bash: line [12]: `)
}

func TestWhatBashInheritsDoesNotChangeTheRunner(t *testing.T) {
	s := newSubmission(t, 2, `false; mine; command env >env; : >env.2; : >env.2`)
	s.write("path.sh", "export SOURCED=yes")
	s.run(0, "SHELLOPTS=errexit:nounset:noclobber:noglob", "POSIXLY_CORRECT=1", "TMOUT=1", "FUNCNEST=2", "CDPATH=/", "LC_ALL=C.UTF-8", "IFS=1",
		"kq_task=9", "BASH_FUNC_mine%%=() { echo my function; }", "BASH_FUNC_printf%%=() { return 3; }", "BASH_FUNC_echo%%=() { builtin echo \"$@\" too; }")
	s.wantResult(2, queue.Result.Clean)
	s.want("log/2.log", `^my function too$`, `status 0\n\z`)
	s.want("env", `^POSIXLY_CORRECT=1$`, `^TMOUT=1$`, `^LC_ALL=C.UTF-8$`, `^SOURCED=yes$`, `!^__kaldiq`, `^kq_task=9$`)
}

func TestACommandStartsWithNothingOfTheRunners(t *testing.T) {
	s := newSubmission(t, 2, `ls /proc/self/fd | xargs echo; grep SigIgn /proc/self/status; echo "arguments: $#"`)
	inherited, err := exec.Command(Bash, "-c", "ls /proc/self/fd | xargs echo").Output()
	s.must(err)
	s.run(0)
	s.want("log/2.log", "^"+string(inherited), `^SigIgn:\s+0+[01]$`, `^arguments: 0$`) // nohup ignores signal 1
}

func TestPathSh(t *testing.T) {
	for name, test := range map[string]struct {
		pathSh, output string
		fault          queue.Fault
	}{
		"sets a variable":         {`X=set`, `^set$`, ""},
		"is strict":               {`set -euo pipefail; X=strict`, `^strict$`, ""},
		"exits":                   {`exit 0`, `!^$`, queue.PathShExited},
		"starts the script again": {`[ -n "$X" ] || exec env X=inside bash "$0" "$@"`, `^inside$`, ""},
		"does so with no exec":    {`[ -n "$X" ] || { X=inside bash "$0"; exit; }`, `^inside$`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSubmission(t, 2, `echo "$X" >JOB.out`)
			s.write("path.sh", test.pathSh)
			s.run(0)
			s.wantResult(2, func(r queue.Result) bool { return r.Ended && r.Fault == test.fault })
			if test.fault == "" {
				s.want("2.out", test.output)
			}
		})
	}
}

func TestALongCommand(t *testing.T) {
	s := newSubmission(t, 1, "echo "+strings.Repeat("x", 200_000)+" | wc -c")
	s.run(0)
	s.want("log/1.log", `^200001$`)
}

func TestATablesTasksHaveTheirOwnFiles(t *testing.T) {
	s := newSubmission(t, 3, "")
	s.job.Files = queue.Files{CommandTable: s.job.Path("table"), Stdin: s.job.Path("in"), Stdout: s.job.Path("out") + "/"}
	s.write("table/0", "sh -c 'echo a; cat >/dev/stdout'\x00eval true\x00sh -c 'kill -PIPE $$'\x00")
	s.write("in", "b\n")
	s.write("out/1", "old")
	s.run(141)
	s.want("out/1", `\Aa\nb\n\z`)
	s.wantResult(2, func(r queue.Result) bool { return r.Code == 127 })
}

// saver notes that it is ready, and takes a while to save on the signal.
func saver(signal string, seconds float64) string {
	return fmt.Sprintf(`bash -c 'trap "sleep %v; echo saved; exit 0" %s; echo $$ >ready; while :; do sleep 0.05; done'`, seconds, signal)
}

func TestATimeoutEndsOneTask(t *testing.T) {
	s := newSubmission(t, 2, `[ JOB = 2 ] || { trap '' TERM; setsid sleep 100 & echo $! >child; wait; }`)
	s.job.TaskTimeout, s.job.Grace = 2*time.Second, 100*time.Millisecond
	s.run(0)
	s.wantResult(1, func(r queue.Result) bool { return r.Ended && r.Limit == queue.TaskTimeout && r.Peak > 0 })
	s.wantResult(2, queue.Result.Clean)
	s.wantDead("child")
}

func TestWhenSlurmEndsATaskItHasAllOfSlurmsGrace(t *testing.T) {
	s := newSubmission(t, 2, saver("TERM", 4)) // kaldiq's own is 3 s
	cmd := s.start()
	s.await("ready")
	s.kill(cmd, "")
	s.wait(cmd, 143)
	s.want("log/1.log", `^saved$`, `status 143\n\z`)
	s.wantResult(1, func(r queue.Result) bool { return r.Ended && r.Terminated && !r.Passed })
	s.want("log/2.log", `\A\z`)
}

func TestAWarningReachesOnlyThoseThatHandleIt(t *testing.T) {
	for name, change := range map[string]func(*queue.Job){
		"plain":       func(*queue.Job) {},
		"wrapped":     func(j *queue.Job) { j.Wrapper = []string{"sh", "-c", `"$@"; exit`, "sh"} },
		"with stdout": func(j *queue.Job) { j.Stdout = j.Path("out") },
	} {
		for handled, command := range map[bool]string{true: saver("USR1", 0) + " | cat >&2", false: "echo $$ >ready; sleep 3"} {
			t.Run(fmt.Sprint(name, " ", handled), func(t *testing.T) {
				s := newSubmission(t, 1, "true")
				s.write("job", command)
				s.job.Command, s.job.Signal, s.job.Warn = "bash job", "USR1", queue.Warning{Signal: "USR1", Before: time.Minute}
				change(s.job)
				cmd := s.start()
				s.await("ready")
				s.must(cmd.Process.Signal(syscall.SIGUSR1))
				s.wait(cmd, 0)
				s.wantResult(1, func(r queue.Result) bool { return r.Ended && r.Code == 0 && r.Warned == handled })
				s.want("log/1.log", map[bool]string{true: `^saved$`, false: `!signal`}[handled])
			})
		}
	}
}

func TestAWarningToEveryProcessCountsThoughTheGuardIsSlow(t *testing.T) {
	s := newSubmission(t, 1, "exec "+saver("USR1", 0.2))
	s.job.Signal, s.job.Warn = "USR1", queue.Warning{Signal: "USR1", Before: time.Minute}
	cmd := s.start()
	s.await("ready")
	s.must(cmd.Process.Signal(syscall.SIGSTOP))
	s.must(syscall.Kill(-cmd.Process.Pid, syscall.SIGUSR1))
	for !s.result(1).Ended && process.Alive(cmd.Process.Pid) {
		time.Sleep(10 * time.Millisecond)
	}
	s.must(cmd.Process.Signal(syscall.SIGCONT))
	s.wait(cmd, 0)
	s.wantResult(1, func(r queue.Result) bool { return r.Ended && r.Code == 0 && r.Warned })
}

func TestAJobAsksToContinueAndGoesOnWhereItWas(t *testing.T) {
	s := newSubmission(t, 3, `echo JOB >>runs; [ JOB != 2 ] || [ -e ready ] || `+saver("TERM", 0))
	s.job.Continue, s.permit.Continuations = 1, 1
	cmd := s.start()
	s.await("ready")
	s.kill(cmd, "DUE TO TIME LIMIT")
	s.wait(cmd, 143)
	s.want("asked", `\Ascontrol requeue 7\n\z`)
	s.wantResult(2, func(r queue.Result) bool { return r.Continued == queue.TimeLimit })
	s.run(0, "SLURM_RESTART_COUNT=1")
	s.want("runs", `\A1\n2\n2\n3\n\z`)
	s.want("log/2.log.1", `^saved$`)
	s.want("log/2.log", `status 0\n\z`)
}

func TestARequeueKeepsALogThatHasLostItsHeader(t *testing.T) {
	s := newSubmission(t, 1, `echo run $SLURM_RESTART_COUNT >/dev/stderr; [ -e ready ] || `+saver("TERM", 0))
	cmd := s.start()
	s.await("ready")
	s.kill(cmd, "DUE TO JOB REQUEUE")
	s.wait(cmd, 143)
	s.run(0, "SLURM_RESTART_COUNT=1")
	s.want("log/1.log.1", `\Arun\n(?s:.*)^saved$`)
}

func TestACancelledJobDoesNotAskToContinue(t *testing.T) {
	s := newSubmission(t, 1, saver("TERM", 0))
	s.job.Continue, s.permit.Continuations = 1, 1
	cmd := s.start()
	s.await("ready")
	s.kill(cmd, "")
	s.wait(cmd, 143)
	s.want("asked", `\A\z`)
}

const (
	wholeStart = "node=n1\njob=7_1\nstarted=100.5\n0m0.001s 0m0.002s\n0m0,000s 0m0,000s\npeak=2048\n"
	wholeEnd   = "0m0.001s 0m0.002s\n1m1,500s 0m0,500s\npassed=1\ncode=0\nterminated=\noom=0\nfault=\nfinished=101\nend\n"
)

func readResult(t *testing.T, dir, start, end string) queue.Result {
	t.Helper()
	for name, content := range map[string]string{"/1.1.0.start": start, "/1.1.0.end": end} {
		if err := os.WriteFile(dir+name, []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return (&folder.Work{Dir: dir}).Read(queue.RunID{Task: 1, Launch: 1}, true)
}

func TestOnlyAWholeResultCounts(t *testing.T) {
	dir := t.TempDir()
	if result := readResult(t, dir, wholeStart, wholeEnd); !result.Clean() || result.CPU.Seconds() != 62 || result.Peak != 2*queue.MiB || result.Node != "n1" {
		t.Errorf("%+v", result)
	}
	for cut := range len(wholeEnd) {
		if readResult(t, dir, wholeStart, wholeEnd[:cut]).Ended {
			t.Errorf("%q counts as ended", wholeEnd[:cut])
		}
	}
}

func FuzzReadResult(f *testing.F) {
	f.Add(wholeStart, wholeEnd)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, start, end string) {
		if readResult(t, dir, start, end).Ended && !strings.Contains(start+"\n"+end, "\nend\n") {
			t.Errorf("ended without its marker: %q, %q", start, end)
		}
	})
}

// Slurm signals all of a job's processes, so a busy node can leave the runner with a signal and a dead child at once.
func TestASignalAsTheCommandEndsLosesNoStatus(t *testing.T) {
	for name, warning := range map[string]string{"expected": "USR1", "unexpected": ""} {
		t.Run(name, func(t *testing.T) {
			// The runner gets no CPU between the signal and the end.
			s := newSubmission(t, 1, `trap : USR1; sleep 0.3; runner=$(<runner) cpus=$(taskset -pc $$)
				for pid in $runner $PPID $$; do taskset -pc "${cpus##*[ ,-]}" $pid; done
				chrt --idle -p 0 $runner && sleep 0.1 && kill -USR1 $runner && exit 3`)
			s.job.Signal = warning
			cmd := s.start()
			s.write("runner", fmt.Sprint(cmd.Process.Pid))
			_ = cmd.Wait()
			s.wantResult(1, func(r queue.Result) bool { return r.Ended && r.Code == 3 })
		})
	}
}
