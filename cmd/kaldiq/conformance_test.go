package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"kaldiq/queue/process"
	"kaldiq/queue/slurm/slurmtest"
)

// TestConformance holds every backend to the same behaviour.
func TestConformance(t *testing.T) {
	t.Parallel()
	backends := map[string]func(*testing.T) func(*testing.T) *recipe{
		"local": func(*testing.T) func(*testing.T) *recipe {
			return func(t *testing.T) *recipe { return newRecipe(t, nil).with("--backend", "local", "--max-jobs-run", "8") }
		},
		"slurm": func(t *testing.T) func(*testing.T) *recipe {
			cluster := slurmtest.Shared(t)
			return func(t *testing.T) *recipe { return newRecipe(t, cluster).with("--backend", "slurm") }
		},
		"step": func(t *testing.T) func(*testing.T) *recipe {
			cluster := slurmtest.Start(t)
			return func(t *testing.T) *recipe { return newRecipe(t, cluster).inAllocation("-N2", "--ntasks-per-node=2") }
		},
		"hold": func(t *testing.T) func(*testing.T) *recipe {
			cluster := slurmtest.Start(t)
			return func(t *testing.T) *recipe { return newRecipe(t, cluster).holding() }
		},
	}
	for backend, prepare := range backends {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			open := prepare(t)
			// A few at a time, so that none has to wait for the cluster's CPUs.
			room := make(chan struct{}, 5)
			for name, test := range conformance {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					room <- struct{}{}
					t.Cleanup(func() { <-room })
					test(open(t))
				})
			}
		})
	}
}

func (r *recipe) with(options ...string) *recipe {
	r.cmd = append(r.cmd, options...)
	return r
}

func (r *recipe) isLocal() bool { return r.cluster == nil }

// inAllocation makes calls run as steps of a new allocation.
func (r *recipe) inAllocation(flags ...string) *recipe {
	r.Helper()
	granted := r.spawn(append([]string{"salloc", "--no-shell"}, flags...)...).want(0, "Granted")
	job := regexp.MustCompile(`Granted job allocation (\d+)`).FindStringSubmatch(granted.stderr.String())[1]
	r.Cleanup(func() { r.slurm("scancel", job) })
	r.env = append(r.env, "SLURM_JOB_ID="+job)
	return r.with("--backend", "step")
}

// holding makes calls use --hold, until the test ends.
func (r *recipe) holding() *recipe {
	r.Cleanup(func() { r.spawn("kaldiq", "cancel").want(0, anything) })
	return r.with("--hold", "5m")
}

// map's options come after its name.
func (r *recipe) mapCmd() string { return "kaldiq map " + strings.Join(r.cmd[1:], " ") }

var conformance = map[string]func(*recipe){
	"an array succeeds quietly, and leaves only logs and a journal": func(r *recipe) {
		r.start("--num-threads", "2", "LMWT=7:9", "log/x.LMWT.log", "echo", "'LMWT  a'", "b LMWT", "|", "tr", "ab", "AB", ">", "out.LMWT").want(0).wantOutput("")
		r.wantEqual("output", r.read("out.8"), "'8  A' B 8\n")
		r.wantLog("log/x.9.log", 0, `threads=2$`, `^# echo "'9  a'" "b 9" \| tr`)
		r.wantAttempts("7:completed 8:completed 9:completed")
		r.wantEqual("files in q", fmt.Sprint(len(r.glob("q/*"))), "1")
	},
	"only the exit status decides": func(r *recipe) {
		r.script("job", `case $1 in 1) echo retried with status 503;; 2) printf 'done with status 0'; exit 3;; 3) exit 5;; esac`)
		r.start("JOB=1:3", "log/x.JOB.log", "job", "JOB").want(3,
			`^kaldiq: 2 / 3 failed, log is in log/x\.\*\.log$`, `task 2 \(.*node \S+\): exit status 3; log: log/x.2.log`, `^    done with status 0$`)
		r.wantLog("log/x.1.log", 0)
		r.wantLog("log/x.2.log", 3, `^done with status 0$`)
		r.start("--exit-status", "kaldi", "log/one.log", "job", "3").want(1, `^kaldiq: job failed, log is in log/one.log$`)
	},
	"a substitution runs once, and stdin is left alone": func(r *recipe) {
		r.shell(`printf 'a\nb\n' | while read -r x; do $cmd log/$x.log echo '$(echo 1 >>runs)' \; cat || exit; done`).want(0)
		r.wantRuns("1 1")
		r.wantLog("log/a.log", 0, `!^b$`)
	},
	"no variable of the caller's is taken for the runner's own": func(r *recipe) {
		// Every word of the runner's bash, in case it names a variable.
		sources, _ := filepath.Abs("../../queue/runner")
		r.shell(`cat '` + sources + `'/{find.bash,script.go,command.go,pipeline.go} | grep -o '\b[a-z][a-z0-9_]*' | grep -v ^kq_ | sed 's/$/=mine/' | sort -u >all; grep -x stage=mine all`).want(0)
		r.write("lost", `grep -vxFf <(env) all; true`)
		r.shell(`export $(<all); $cmd --pack 2 --max-jobs-run 1 JOB=1:2 log/x.JOB.log bash lost \>\>changed && echo 1 | ` + r.mapCmd() + ` -- bash lost >>changed`).want(0)
		r.wantEqual("the variables that changed", r.read("changed"), "")
	},
	"odd paths": func(r *recipe) {
		r.write("my é 100%j/keep", "")
		r.shell(`cd my*; $cmd JOB=1:2 "l%a g/it's.JOB.log" pwd; kaldiq cancel >/dev/null 2>&1`).want(0)
		r.wantLog("my é 100%j/l%a g/it's.2.log", 0, `/my é 100%j$`)
	},
	"a log for each folder, or none": func(r *recipe) {
		r.start("JOB=1:2", "exp/JOB/log/x.log", "true").want(0)
		r.wantLog("exp/2/log/x.log", 0)
		r.start("JOB=1:2", "/dev/null", "exit", "JOB").want(1, `2 / 2 failed`)
	},
	"path.sh and the environment": func(r *recipe) {
		r.write("path.sh", "export SOURCED=yes\n")
		r.env = append(r.env, "CUDA_VISIBLE_DEVICES=NoDevFiles", "MINE=kept")
		r.start("log/x.log", "echo", "${SOURCED-no}/$MINE/${CUDA_VISIBLE_DEVICES-unset}").want(0)
		r.wantLog("log/x.log", 0, map[bool]string{true: `^no/kept/unset$`, false: `^yes/kept/unset$`}[r.isLocal()])
		if r.write("path.sh", "exit 0\n"); !r.isLocal() {
			r.start("log/x.log", "true").want(1, `path.sh exited \(status 0\) before the command ran`)
		}
	},
	"pipefail": func(r *recipe) {
		r.start("log/x.log", "false", "|", "true").want(0)
		r.start("--pipefail", "true", "log/x.log", "false", "|", "true").want(1, "job failed")
	},
	"a killed command": func(r *recipe) {
		r.script("job", `kill -$1 $$`)
		r.start("log/x.log", "job", "SEGV").want(139, `exit status 139 \(SIGSEGV\)`)
		r.start("log/x.log", "job", "KILL").want(137, `killed, possibly out of memory`)
		r.wantLog("log/x.log", 137, `possibly out of memory`)
	},
	"a killed script, with an old log that says success": func(r *recipe) {
		r.start("log/x.log", "true").want(0)
		call := r.start("log/x.log", "printf", "half", ";", "echo", "$$", ">pid.9", ";", r.gate(), "1")
		r.awaitFiles("at.1")
		if err := syscall.Kill(r.pidOf(9), syscall.SIGKILL); err != nil {
			r.Fatal(err)
		}
		call.want(137, `killed, possibly out of memory`)
		r.wantLog("log/x.log", 137, `^half(Terminated)?$`)
		r.write("open", "") // the test cluster cannot follow an orphan
	},
	"max-jobs-run is the smallest given": func(r *recipe) {
		r.script("job", `mkdir busy.$1; ls -d busy.* | wc -l >>widths; sleep 0.3; rmdir busy.$1`)
		r.start("--max-jobs-run", "2", "-tc", "5", "JOB=1:6", "log/x.JOB.log", "job", "JOB").want(0)
		r.match("widths", r.read("widths"), `\A( *[12]\n){6}\z`)
	},
	"a failure is told at once": func(r *recipe) {
		call := r.start("JOB=1:2", "log/x.JOB.log", "test", "JOB", "=", "2", "&&", r.gate(), "JOB")
		call.hear(`task 1 .* failed, and the others run on: exit status 1; log: log/x.1.log`)
		r.write("open", "")
		call.want(1, `1 / 2 failed`)
	},
	"fail-fast": func(r *recipe) {
		r.script("job", `if (($1 == 1)); then exec gate 1; fi; until [[ -e at.1 ]]; do sleep 0.1; done; exit 7`)
		r.gate()
		r.start("--fail-fast", "true", "JOB=1:2", "log/x.JOB.log", "job", "JOB").want(7, `1 / 2 failed`, `1 / 2 stopped: cancelled by --fail-fast`)
		r.awaitDeath(1)
		r.wantAttempts("1:stopped 2:exit")
	},
	"a signal ends the tasks, also one that exits 0": func(r *recipe) {
		r.script("job", `trap 'sleep 0.5; echo bye; exit 0' TERM; echo $$ >pid.$1; while :; do sleep 0.1; done`)
		for signal, status := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143, syscall.SIGHUP: 129, syscall.SIGQUIT: 131} {
			if signal == syscall.SIGHUP {
				r.env = append(r.env, "KALDIQ_DETACH=false")
			}
			call := r.start("JOB="+strconv.Itoa(status), "log/x.JOB.log", "job", "JOB")
			r.pidOf(status)
			call.signal(signal).want(status, `1 / 1 stopped: interrupted by SIG`)
			r.awaitDeath(status)
			r.wantLog(fmt.Sprintf("log/x.%d.log", status), 1, `^bye$`, `error: stopped: interrupted by SIG`)
		}
		r.wantEqual("work folders", fmt.Sprint(r.glob("q/*.work")), "[]")
	},
	"task-timeout ends the whole tree": func(r *recipe) {
		r.script("job", `(($1 == 1)) && exit; trap '' TERM; (setsid gate 3 &); gate 2`)
		r.gate()
		r.env = append(r.env, "SHELLOPTS=noglob")
		r.start("--task-timeout", "2s", "JOB=1:2", "log/x.JOB.log", "job", "JOB").want(124, `1 / 2 failed`, `out of time \(--task-timeout 2s\)`)
		r.awaitDeath(2)
		r.awaitDeath(3)
		r.wantLog("log/x.2.log", 124)
	},
	"retries run only what failed": func(r *recipe) {
		r.script("job", `echo $1 >>runs; echo try >>tries.$1; n=$(wc -l <tries.$1); echo "attempt" $n; ((n >= $1))`)
		r.start("--retries", "2", "JOB=1:4", "log/x.JOB.log", "job", "JOB").want(1, `1 / 4 failed`,
			`^kaldiq: retrying task 2 .*: exit status 1; that attempt's log is log/x.2.log.1$`, `!retrying task 1`)
		r.wantRuns("1 2 2 3 3 3 4 4 4")
		r.wantLog("log/x.3.log.2", 1, `^attempt 2$`)
		r.wantLog("log/x.3.log", 0, `^attempt 3$`)
		r.wantAttempts("1:completed 2:exit 2:completed 3:exit 3:exit 3:completed 4:exit 4:exit 4:exit")
	},
	"a retry does not wait for the rest": func(r *recipe) {
		r.script("job", `echo $1 >>order; if (($1 == 1)); then ! mkdir tried; else sleep 2; fi`)
		r.start("--max-jobs-run", "1", "--retries", "1", "JOB=1:4", "log/x.JOB.log", "job", "JOB").want(0, `retrying task 1`)
		r.match("order", r.read("order"), `\A1\n(2\n)?1\n(2\n)?3\n4\n\z`)
	},
	"a pack's tasks are apart": func(r *recipe) {
		r.start("--pack", "3", "JOB=1:7", "log/x.JOB.log", "echo", "JOB", "${x-clean}", "$PWD", ";", "x=1", ";", "cd", "/", ";", "exit", "$((JOB==2?9:0))").want(9, `1 / 7 failed`)
		r.wantLog("log/x.2.log", 9)
		r.wantLog("log/x.3.log", 0, `^3 clean `+regexp.QuoteMeta(r.dir)+`$`)
		r.wantAttempts("1:completed 2:exit 3:completed 4:completed 5:completed 6:completed 7:completed")
	},
	"pick": func(r *recipe) {
		r.write("log/x.1.log", "# Ended (code 0) at some time\n")
		r.write("log/x.2.log", "# Ended (code 4) at some time\n")
		r.write("log/x.3.log", "# Finished at some time with status 0\n")
		r.write("log/x.4.log", "# Started\n")
		args := []string{"JOB=1:5", "log/x.JOB.log", "echo", "JOB", ">>runs"}
		r.start(append([]string{"--pick", "incomplete"}, args...)...).want(4, `1 / 5 failed`, `task 2: failed in an earlier call`)
		r.wantRuns("4 5")
		r.start(append([]string{"--pick", "failed"}, args...)...).want(0)
		r.start(append([]string{"--pick", "failed"}, args...)...).want(0)
		r.wantRuns("2 4 5")
	},
	"pick after a stop runs all that the stop kept from finishing": func(r *recipe) {
		r.start("JOB=1:3", "log/x.JOB.log", "echo", "old").want(0)
		call := r.start("--max-jobs-run", "1", "JOB=1:3", "log/x.JOB.log", r.gate(), "JOB")
		r.awaitFiles("at.1")
		call.signal(syscall.SIGINT).want(130, `3 / 3 stopped`)
		r.start("--pick", "incomplete", "JOB=1:3", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0)
		r.wantRuns("1 1 2 3")
	},
	"each task has its own number and process": func(r *recipe) {
		r.start("--max-jobs-run", "1", "JOB=5000:5002", "log/x.JOB.log", "echo", "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT", ">out.$$").want(0)
		if r.wantEqual("files", fmt.Sprint(len(r.glob("out.*"))), "3"); !r.isLocal() {
			r.shell("sort out.*").want(0).wantOutput("5000/3\n5001/3\n5002/3\n")
		}
	},
	"a live call keeps its logs, and a dead one loses them": func(r *recipe) {
		first := r.start("JOB=1:2", "log/x.JOB.log", r.gate(), "JOB")
		r.awaitFiles("at.1", "at.2")
		r.start("log/x.2.log", "true").want(125, `another call \(process \d+ on .+\) is running and writes log/x.2.log too`)
		r.start("JOB=3", "log/x.JOB.log", "true").want(0)
		first.signal(syscall.SIGKILL).want(-1)
		r.start("N=2:3", "log/x.N.log", "echo", "new").want(0, anything)
		for _, task := range []int{1, 2} {
			if process.Alive(r.pidOf(task)) {
				r.Errorf("the dead call's task %d is still running", task)
			}
		}
		r.wantLog("log/x.2.log", 0, `^new$`)
		r.match("list", r.spawn("kaldiq", "list", "--json").want(0).stdout.String(), `"completed":2,"failed":0,"killed":0,"interrupted":1,"total":3`)
	},
	"kaldiq cancel": func(r *recipe) {
		doomed := r.start("--max-jobs-run", "1", "JOB=1:3", "a/log/x.JOB.log", r.gate(), "JOB")
		r.awaitFiles("at.1")
		spared := r.start("b/log/x.log", "gate", "9")
		r.awaitFiles("at.9")
		r.match("stdout", r.spawn("kaldiq", "cancel", "^a$").want(0, anything).stdout.String(), `^a: cancelled the call of process \d+$`, `!^b`)
		doomed.want(1, `3 / 3 stopped: cancelled by kaldiq cancel`)
		r.write("open", "")
		spared.want(0)
		r.wantRuns("1 9")
	},
	"usage is measured": func(r *recipe) {
		// The 2 s begin once both have their memory, which on a busy machine takes as long.
		r.script("job", `dd if=/dev/urandom bs=30M count=1 iflag=fullblock status=none |
			{ read -r _; : >full.$$; until set -- full.*; (($# == 2)); do sleep 0.1; done; sleep 2; }`)
		r.start("log/x.log", "job", "|", "(", "job", ")").want(0)
		attempt := r.attempts()[0]
		if megabytes := attempt.PeakMemory.Megabytes(); megabytes < 58 || megabytes > 100 || *attempt.CPUSeconds < 0.02 || attempt.Ended-attempt.Started < 1 {
			r.Errorf("two processes of 30 MB for 2 s were measured as %d MB, %v s of CPU, %v s", megabytes, *attempt.CPUSeconds, attempt.Ended-attempt.Started)
		}
	},
	"map": func(r *recipe) {
		r.script("job", `sleep 0.$((6 - $1)); printf $1; echo ":$2" >/dev/stdout; echo noise >&2`)
		items := []string{"a b", "$(touch x)", "JOB TASK {#}", "-n", "'"}
		r.write("path.sh", "cd /\n")
		r.write("items", strings.Join(items, "\n"))
		var want strings.Builder
		for i, item := range items {
			fmt.Fprintf(&want, "%d:%s\n", i+1, item)
		}
		r.shell(r.mapCmd() + ` --pack 2 --dir kept -- job {#} {} <items`).want(0).wantOutput(want.String())
		r.shell(`seq 100 | ` + r.mapCmd() + ` --shards 3 --dir kept --reduce 'sort -n | uniq -c | xargs' --reduce-opts '--mem 100M' -- awk '{ print $1 % 2 }'`).want(0).wantOutput("50 0 50 1\n")
	},
}
