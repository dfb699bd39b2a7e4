package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"kaldiq/queue/journal"
	"kaldiq/queue/process"
	"kaldiq/queue/slurm/slurmtest"
)

// patience turns a hang into a failure. No test is about speed.
var patience = 3 * time.Minute

// recipe is a folder from which a test calls kaldiq, as a user would.
type recipe struct {
	*testing.T
	dir     string
	env     []string
	cluster *slurmtest.Cluster
	// cmd is what a call starts with, like a recipe's $cmd.
	cmd []string
	// extraPatience is for commands that take minutes on a busy machine.
	extraPatience time.Duration
}

// newRecipe makes a folder. With a cluster, the test fails if it leaves a job there.
func newRecipe(t *testing.T, cluster *slurmtest.Cluster) *recipe {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	r := &recipe{T: t, dir: dir, cluster: cluster, cmd: []string{"kaldiq"}, env: []string{"PATH=" + dir + "/bin:" + binDir + ":" + plainDir}}
	if cluster != nil {
		r.env = append(cluster.Env(), "PATH="+dir+"/bin:"+binDir+":"+os.Getenv("PATH"))
		t.Cleanup(func() {
			if !t.Failed() {
				r.await("no job to be left", func() bool { return len(r.liveJobs()) == 0 })
			}
			for _, job := range r.liveJobs() {
				_, _ = cluster.Output("scancel", job)
			}
		})
	}
	r.env = append(r.env, "XDG_CONFIG_HOME="+dir+"/no-config", "KALDIQ_RUNTIME_DIR="+runtimeDir(t))
	return r
}

// runtimeDir names a private folder for one test, with a path that is short enough for a socket's.
// Whoever calls kaldiq first makes it, and so owns it.
func runtimeDir(tb testing.TB) string {
	tb.Helper()
	dir := "/tmp/kaldiq-test-" + strings.ToLower(rand.Text()[:10])
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func onSharedCluster(t *testing.T) *recipe {
	t.Helper()
	t.Parallel()
	return newRecipe(t, slurmtest.Shared(t))
}

func onOwnCluster(t *testing.T, settings ...string) *recipe {
	t.Helper()
	t.Parallel()
	return newRecipe(t, slurmtest.Start(t, settings...))
}

// preemption is the settings of a cluster whose partition "urgent" takes n1 from other jobs, followed by more.
func preemption(mode string, more ...string) []string {
	return append([]string{"PreemptType=preempt/partition_prio", "PreemptMode=" + mode, "PartitionName=urgent Nodes=n1 PriorityTier=9"}, more...)
}

// slurm runs one of Slurm's real commands.
func (r *recipe) slurm(program string, args ...string) string {
	r.Helper()
	return strings.TrimSpace(r.cluster.Run(r, program, args...))
}

// liveJobs lists the jobs that were submitted from this folder.
func (r *recipe) liveJobs() (jobs []string) {
	for line := range strings.Lines(r.slurm("squeue", "-h", "-o", "%F %Z")) {
		if id, dir, _ := strings.Cut(strings.TrimSpace(line), " "); strings.HasPrefix(dir+"/", r.dir+"/") && !slices.Contains(jobs, id) {
			jobs = append(jobs, id)
		}
	}
	return jobs
}

func (r *recipe) write(name, content string) {
	r.Helper()
	if err := slurmtest.WriteProgram(filepath.Join(r.dir, name), content); err != nil {
		r.Fatal(err)
	}
}

// script writes a program that is first on PATH. In it, $real is the one that it hides.
func (r *recipe) script(name, body string) {
	r.Helper()
	hidden, _ := exec.LookPath(name)
	r.write("bin/"+name, fmt.Sprintf("#!/bin/bash\nreal=%s here=%s\n%s\n", hidden, r.dir, body))
}

func (r *recipe) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(r.dir, name))
	return string(content)
}

func (r *recipe) glob(pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(r.dir, pattern))
	return paths
}

func (r *recipe) await(what string, done func() bool) {
	r.Helper()
	for began := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Since(began) > patience {
			r.Fatalf("still waiting for %s", what)
		}
	}
}

func (r *recipe) awaitFiles(names ...string) {
	r.Helper()
	for _, name := range names {
		r.await(name, func() bool { return len(r.glob(name)) > 0 })
	}
}

// gate is a command that notes its process, and runs until the test writes "open".
func (r *recipe) gate() string {
	r.script("gate", `echo $$ >pid.$1; echo $1 >>runs; : >at.$1; until [[ -e open ]]; do sleep 0.1; done`)
	return "gate"
}

func (r *recipe) pidOf(task int) (pid int) {
	r.Helper()
	r.await("a pid", func() bool {
		_, err := fmt.Sscan(r.read(fmt.Sprint("pid.", task)), &pid)
		return err == nil
	})
	return pid
}

func (r *recipe) awaitDeath(task int) {
	r.Helper()
	r.await(fmt.Sprint("task ", task, " to die"), func() bool { return !process.Alive(r.pidOf(task)) })
}

// records returns the records of every journal in q/, the oldest call first.
func (r *recipe) records() (records []journal.Record) {
	var readers []*journal.Reader
	for _, path := range r.glob("q/*.jsonl") {
		if reader, err := journal.Open(path); err == nil {
			defer reader.Close()
			readers = append(readers, reader)
		}
	}
	slices.SortFunc(readers, func(a, b *journal.Reader) int { return a.Call.Began.Time().Compare(b.Call.Began.Time()) })
	for _, reader := range readers {
		_ = reader.Scan(func(record journal.Record) { records = append(records, record) })
	}
	return records
}

func (r *recipe) attempts() (attempts []journal.Attempt) {
	for _, record := range r.records() {
		if record.Attempt != nil {
			attempts = append(attempts, *record.Attempt)
		}
	}
	return attempts
}

// wantAttempts compares with a sorted list such as "1:completed 2:exit 2:completed".
func (r *recipe) wantAttempts(want string) {
	r.Helper()
	attempts := r.attempts()
	slices.SortStableFunc(attempts, func(a, b journal.Attempt) int { return int(a.Task - b.Task) })
	var got []string
	for _, attempt := range attempts {
		how := string(attempt.Cause)
		if how == "" {
			how = string(attempt.State)
		}
		got = append(got, fmt.Sprintf("%d:%s", attempt.Task, how))
	}
	r.wantEqual("attempts", strings.Join(got, " "), want)
}

func (r *recipe) submissions() (queued []journal.Queued) {
	for _, record := range r.records() {
		if record.Queued != nil {
			queued = append(queued, *record.Queued)
		}
	}
	return queued
}

// job waits for the first submission, and returns its id.
func (r *recipe) job() string {
	r.Helper()
	r.await("a submission", func() bool { return len(r.submissions()) > 0 })
	return r.submissions()[0].Job
}

func (r *recipe) wantEqual(what, got, want string) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// wantRuns checks which tasks have added their number to "runs", and so that none did twice.
func (r *recipe) wantRuns(want string) {
	r.Helper()
	runs := strings.Fields(r.read("runs"))
	slices.SortFunc(runs, func(a, b string) int { return strings.Compare(fmt.Sprintf("%9s", a), fmt.Sprintf("%9s", b)) })
	r.wantEqual("runs", strings.Join(runs, " "), want)
}

// match checks text against regular expressions. One that starts with ! must not match.
func (r *recipe) match(what, text string, patterns ...string) {
	r.Helper()
	for _, pattern := range patterns {
		expression, negated := strings.CutPrefix(pattern, "!")
		if regexp.MustCompile("(?m)"+expression).MatchString(text) == negated {
			r.Errorf("%s does not satisfy %q:\n%s", what, pattern, text)
		}
	}
}

// wantLog checks a log's closing lines, which Kaldi's tools parse, and then the patterns.
func (r *recipe) wantLog(name string, status int, patterns ...string) {
	r.Helper()
	log, complaint := r.read(name), `!(?i)error`
	if status != 0 {
		complaint = `^# kaldiq error: .+\n# Accounting`
	}
	r.match(name, log, append(patterns, complaint, `\A# Running on .+\n# Started at .+\n# `, `!(?s)Accounting.*Accounting`, fmt.Sprintf(
		`^# Accounting: time=\d+ threads=\d+\n# Ended \(code %d\) at .+, elapsed time \d+ seconds\n# Finished at .+ with status %[1]d\n\z`, status))...)
}

// lockedBuffer can be read while a process writes to it.
type lockedBuffer struct {
	mu      sync.Mutex
	content bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.content.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.content.String()
}

// invocation is a running command.
type invocation struct {
	*recipe
	process        *exec.Cmd
	stdout, stderr lockedBuffer
	done           chan struct{}
	status         int
}

// start runs $cmd with these arguments.
func (r *recipe) start(args ...string) *invocation { return r.spawn(slices.Concat(r.cmd, args)...) }

// shell runs a line of bash, in which $cmd is set.
func (r *recipe) shell(line string) *invocation {
	return r.spawn("cmd="+strings.Join(r.cmd, " "), "bash", "-c", line)
}

func (r *recipe) spawn(argv ...string) *invocation {
	r.Helper()
	c := &invocation{recipe: r, process: exec.Command("env", argv...), done: make(chan struct{})}
	c.process.Dir, c.process.Env, c.process.Stdout, c.process.Stderr = r.dir, r.env, &c.stdout, &c.stderr
	c.process.SysProcAttr, c.process.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	if err := c.process.Start(); err != nil {
		r.Fatal(err)
	}
	go func() {
		_ = c.process.Wait()
		c.status = c.process.ProcessState.ExitCode()
		close(c.done)
	}()
	r.Cleanup(func() {
		if c.running() {
			_ = syscall.Kill(-c.process.Process.Pid, syscall.SIGKILL)
			<-c.done
		}
	})
	return c
}

func (c *invocation) running() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

func (c *invocation) signal(signal syscall.Signal) *invocation {
	c.Helper()
	if err := c.process.Process.Signal(signal); err != nil {
		c.Fatalf("%v; its stderr:\n%s", err, &c.stderr)
	}
	return c
}

// hear waits until the call has said something.
func (c *invocation) hear(pattern string) {
	c.Helper()
	said := regexp.MustCompile(pattern)
	c.await(pattern, func() bool { return !c.running() || said.MatchString(c.stderr.String()) })
	c.match("stderr", c.stderr.String(), pattern)
}

// want waits for the end, and checks the exit status and stderr, which with no pattern must be empty.
func (c *invocation) want(status int, patterns ...string) *invocation {
	c.Helper()
	select {
	case <-c.done:
	case <-time.After(patience + c.extraPatience):
		c.Fatalf("%q hangs; its stderr:\n%s", c.process.Args[1:], &c.stderr)
	}
	if c.status != status {
		c.Fatalf("%q: exit status %d, want %d; its stderr:\n%s", c.process.Args[1:], c.status, status, &c.stderr)
	}
	if len(patterns) == 0 {
		patterns = []string{`\A\z`}
	}
	c.match("stderr", c.stderr.String(), patterns...)
	return c
}

func (c *invocation) wantOutput(want string) {
	c.Helper()
	c.wantEqual("stdout", c.stdout.String(), want)
}

// anything is a pattern for a stderr that does not matter.
const anything = `\A`
