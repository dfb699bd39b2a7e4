package main

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"kaldiq/queue/process"
	"kaldiq/queue/slurm/slurmtest"
)

// These join the conformance suite: what a runner does, it does on every backend.
func init() { maps.Copy(conformance, runnerConformance) }

// parentOf is 0 for a process that has gone.
func parentOf(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return int(process.Figure(status, "PPid:"))
}

var runnerConformance = map[string]func(*recipe){
	"a stage that crashes fails its pipeline": func(r *recipe) {
		r.script("best-path", `ulimit -c 0; echo utt1 yes; kill -ABRT $$`)
		r.start("log/x.log", "best-path", "|", "sort", ">hyp").want(134, "exit status 134 \\(SIGABRT\\) in the pipeline's stage `best-path`")
		r.wantLog("log/x.log", 134, "^# kaldiq error: .*134.*`best-path`$")
		// With SIGPIPE ignored, yes would go on to report an error.
		r.write("harmless", `trap '' PIPE; $cmd log/x.log yes \| head -n 1 \&\& grep absent /dev/null \| wc -l \&\& { best-path \| cat \|\| true \; } \; grep SigIgn /proc/self/status`)
		r.shell(". ./harmless").want(0)
		r.wantLog("log/x.log", 0, `^y\n0\n`, `^SigIgn:\s+0+$`)
		r.shell(`echo 'best-path | sort' | `+r.mapCmd()).want(134, "stage `best-path`")
		r.start("--pipefail", "false", "log/x.log", "best-path", "|", "sort").want(0)
	},
	"a reducer fails by any stage but one that was cut off": func(r *recipe) {
		reduce := func(command string) *invocation {
			return r.shell(`echo 200000 | ` + r.mapCmd() + ` --reduce '` + command + `' -- seq`)
		}
		reduce(`sort -n | head -n 1`).want(0).wantOutput("1\n")
		reduce(`cat >/dev/null; exit 141`).want(141, `exit status 141`)
		reduce(`grep absent | wc -l`).want(1, "stage `grep absent`")
	},
	"a task is over when its output is whole": func(r *recipe) {
		r.script("slow", `exec > >(sort -n | (sleep 2; gzip >out.gz)); (exec sleep 200) & echo $! >pid.1; seq 50000; exit 3`)
		r.start("log/x.log", "slow").want(3, anything)
		r.shell(`zcat out.gz | wc -l`).want(0).wantOutput("50000\n")
		r.wantLog("log/x.log", 3, fmt.Sprintf(`^# kaldiq: ending process %d \(sleep\), which the command left running$`, r.pidOf(1)), `!gzip\)|sort\)`)
		r.script("sorted", `exec > >(sleep 0.5; sort -n); seq 50000`)
		r.shell(`seq 3 | ` + r.mapCmd() + ` --pack 3 -- sorted | wc -l`).want(0).wantOutput("150000\n")
	},
	"output that is still being written at the limit is a failure": func(r *recipe) {
		r.script("job", `echo > >(while :; do echo more; sleep 0.1; done)`)
		r.start("--task-timeout", "3s", "log/x.log", "job").want(124, `--task-timeout`)
	},
	"the death of either of our processes ends the attempt": func(r *recipe) {
		r.script("job", `exec 5>>lock.$1; flock -n 5 || : >overlap
			[[ -e pid.$1 ]] || { (setsid env -i sleep 200 &); echo $$ >pid.$1; sleep 200; }`)
		for depth := 1; depth <= 2; depth++ {
			call := r.start("--retries", "1", "log/x.log", "exec", "job", strconv.Itoa(depth))
			victim := r.pidOf(depth)
			for range depth {
				victim = parentOf(victim)
			}
			if err := syscall.Kill(victim, syscall.SIGKILL); err != nil || !strings.Contains(r.read("log/x.log"), "job") {
				r.Fatal(victim, err)
			}
			call.want(0, `retrying`)
		}
		r.wantEqual("attempts that overlapped", fmt.Sprint(r.glob("overlap")), "[]")
	},
	"a brief peak is measured": func(r *recipe) {
		r.start("log/x.log", "dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1", "iflag=fullblock").want(0)
		if megabytes := r.attempts()[0].PeakMemory.Megabytes(); megabytes < 200 || megabytes > 230 {
			r.Errorf("200 MB were measured as %d", megabytes)
		}
	},
}

func TestAnIdleWriterIsALeftover(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil).with("--backend", "local")
	r.start("log/x.log", "echo", ">", ">(exec", "sleep", "1000)", ";", "exit", "3").want(3, anything)
	r.wantLog("log/x.log", 3, `ending process \d+ \(sleep\)`)
}

func TestAPipeOfTheCallersMakesNoWriterOfADaemon(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil).with("--backend", "local", "--task-timeout", "20s")
	r.script("daemon", `echo $$ >pid.1; while :; do sleep 0.1; done`)
	r.shell(`$cmd log/x.log daemon \& 3< <(:)`).want(0)
	_ = syscall.Kill(r.pidOf(1), syscall.SIGKILL)
}

func TestOnlyAnOrderEndsATask(t *testing.T) {
	r := onSharedCluster(t)
	call := r.start("--grace", "1m", "--detach", "true", "log/x.log", r.gate(), "1")
	r.awaitTraining()
	call.signal(syscall.SIGKILL)
	r.shell(`cd q/*.work; mv pulse away; sleep 2; ln -s pulse pulse; sleep 2; rm pulse; mv away pulse`).want(0)
	r.write("open", "")
	r.spawn("kaldiq", "attach").want(0, anything)
	r.wantAttempts("1:completed")
}

func TestACallWhoseFolderHasGoneDoesNotDetach(t *testing.T) {
	r := onSharedCluster(t)
	call := r.start("--detach", "true", "log/x.log", r.gate(), "1")
	r.awaitTraining()
	call.signal(syscall.SIGSTOP) // so that it hears of both at once
	r.shell(`rm -r q`).want(0)
	call.signal(syscall.SIGTERM).signal(syscall.SIGCONT).want(143, `!detached`)
	r.awaitDeath(1)
}

func TestSharedPagesCountAsTheSiteCountsThem(t *testing.T) {
	t.Parallel()
	slurmtest.Need(t, "perl")
	measure := func(r *recipe) int64 {
		r.write("fork.pl", `vec($b, 100 << 20, 8) = 1; $b =~ tr/\0/x/; fork and fork and fork; sleep 4; 1 while wait > 0`)
		r.start("--mem", "2G", "log/x.log", "perl", "fork.pl").want(0)
		return r.attempts()[0].PeakMemory.Megabytes()
	}
	if megabytes := measure(newRecipe(t, nil).with("--backend", "local")); megabytes < 100 || megabytes > 250 {
		t.Errorf("here, four processes that share 100 MB were measured as %d", megabytes)
	}
	if megabytes := measure(newRecipe(t, slurmtest.Shared(t))); megabytes < 400 {
		t.Errorf("where Slurm kills by their sum, they were measured as %d", megabytes)
	}
}

func TestLocalTasksWaitForRoom(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil).with("--backend", "local", "--max-jobs-run", "40")
	r.shell(`ulimit -n 40; $cmd JOB=1:40 log/x.JOB.log sleep 0.3`).want(0)
	if os.Geteuid() != 0 {
		t.Skip("only root can become a user who has no other processes")
	}
	r.shell(`chmod 777 . .. && ulimit -u 60 && setpriv --reuid=54321 --regid=54321 --clear-groups $cmd JOB=1:40 own/x.JOB.log sleep 0.1 \| cat`).want(0)
}
