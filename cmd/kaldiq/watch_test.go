package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"kaldiq/queue/slurm/slurmtest"
)

func TestStatus(t *testing.T) {
	r := onSharedCluster(t)
	first := r.start("--time", "10", "--max-jobs-run", "1", "JOB=1:3", "exp/mono/log/acc.4.JOB.log", "echo", "epoch", "JOB", ";", r.gate(), "JOB")
	r.awaitFiles("at.1")
	r.await("Slurm's reason", func() bool {
		return strings.Contains(r.kaldiq("status", "--json").want(0).stdout.String(), `"reason":"JobArrayTaskLimit"`)
	})
	r.match("status", r.kaldiq("status", "--json").want(0).stdout.String(),
		`"experiment":"exp/mono","step":"acc","log":"exp/mono/log/acc.4.JOB.log"`, `"client_alive":true`, `"slurm_jobs":\["\d+"\],"nodes":\["n\d"\]`,
		`"pending":2,"running":1,"completed":0`, `"elapsed_seconds":\d+,"seconds_left":[3-6]\d\d,"last_line":"epoch 1"`)
	first.kill()
	before := r.shell(`cat exp/mono/q/*.jsonl`).want(0).stdout.String()
	r.match("status", r.kaldiq("status").want(0).stdout.String(), `^exp/mono: acc, 2 pending, 1 running$`, `gone; to take over: kaldiq attach --dir exp/mono/q$`, `!.{81}`)
	r.write("open", "")
	r.await("the job to end", func() bool { return len(r.liveJobs()) == 0 })
	watch := r.kaldiq("status", "--watch")
	r.await("the verdicts", func() bool { return strings.Contains(watch.stdout.String(), "acc, 3 completed") })
	r.wantEqual("the journal", r.shell(`cat exp/mono/q/*.jsonl`).want(0).stdout.String(), before)
	r.kaldiq("attach", "--dir", "exp/mono/q").want(0, `taking over`)
	watch.hear(`every call has ended`)
}

func TestStatusFits80ColumnsWithLongNames(t *testing.T) {
	r := offCluster(t)
	call := r.start("exp/"+strings.Repeat("asr_conformer_", 6)+"/log/train.log", r.gate(), "1")
	r.awaitFiles("at.1")
	r.match("status", r.kaldiq("status").want(0).stdout.String(), `conformer`, `!.{81}`)
	r.write("open", "")
	call.want(0, anything)
}

func TestStatusCountsATaskBetweenTwoRunsAsPending(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--continue", "1", "log/x.log", r.trainer(), "TERM", "2")
	r.awaitTraining()
	r.slurm("scontrol", "requeuehold", r.job())
	r.await("the task to be pending", func() bool {
		return strings.Contains(r.kaldiq("status", "--json").want(0).stdout.String(), `"pending":1,"running":0`)
	})
	r.kaldiq("cancel").want(0)
}

func TestStatusShowsAHeldAllocation(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--hold", "2m", "log/x.log", "true").want(0)
	r.match("status", r.kaldiq("status").want(0, anything).stdout.String(), `^held allocation \d+: running, 1 CPU on n\d`)
	r.match("cancel", r.kaldiq("cancel").want(0).stdout.String(), `cancelled held allocation`)
}

func TestStatusTellsATerminalWhyItIsSlow(t *testing.T) {
	slurmtest.Need(t, "script")
	r := onSharedCluster(t)
	r.start("--hold", "2m", "log/x.log", "true").want(0)
	r.script("squeue", `until [[ -e open ]]; do sleep 0.1; done; exec $real "$@"`)
	piped, terminal := r.kaldiq("status"), r.shell(`script -qec 'kaldiq status' /dev/null`)
	r.await("the hint", func() bool { return strings.Contains(terminal.stdout.String(), "waiting for Slurm") })
	r.write("open", "")
	r.match("the terminal", terminal.want(0).stdout.String(), `held allocation`)
	piped.want(0, `!waiting`)
	r.kaldiq("cancel").want(0)
}

func TestFollow(t *testing.T) {
	for _, backend := range []string{"local", "slurm"} {
		t.Run(backend, func(t *testing.T) {
			r := onSharedCluster(t).with("--backend", backend)
			r.gate()
			r.write("log/x.log", "an earlier call's\n")
			r.script("job", `echo start; printf half; gate 1; echo ' a line' >&2; echo '# Accounting: time=1 threads=1'; ! mkdir tried 2>/dev/null`)
			one := r.start("--follow", "true", "--retries", "1", "log/x.log", "job")
			r.await("output while it runs", func() bool { return one.stdout.String() == "start\nhalf" })
			r.write("open", "")
			one.want(0, `retrying`).wantOutput(strings.Repeat("start\nhalf a line\n# Accounting: time=1 threads=1\n", 2))

			r.shell(`$cmd --follow true JOB=1:2 log/y.JOB.log printf a \; sleep 1.2 \; printf JOB | sort`).want(0).wantOutput("1: a1\n2: a2\n")
			r.shell(`$cmd --follow true log/z.log seq 1000000 | cmp - <(seq 1000000)`).want(0)
			r.shell(`$cmd --follow true log/z.log seq 100000 \; sleep 1.5 \; echo end | head -n 1; exit ${PIPESTATUS[0]}`).want(0).wantOutput("1\n")
			r.wantLog("log/z.log", 0, `^end$`)
			r.match("stdout", r.start("/dev/stdout", "echo", "seen").want(0).stdout.String(), `^seen$`)
		})
	}
}

func TestStdoutPlRunsHereAndFollows(t *testing.T) {
	r := onSharedCluster(t)
	r.spawn("stdout.pl", "--mem", "4G", "log/x.log", "echo", "hello").want(0).wantOutput("hello\n")
	r.wantLog("log/x.log", 0, `!Slurm job`)
}

func TestRerun(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `echo $1 >>runs; echo "$SLURM_MEM_PER_CPU $SLURM_JOB_NAME"; (($1 % 2 || SLURM_MEM_PER_CPU == 300))`)
	r.start("--mem", "100M", "--name", "mine", "JOB=1:4", "exp/log/x.JOB.log", "job", "JOB").want(1, `2 / 4 failed`)
	r.shell(`cd /; kaldiq rerun --dir `+r.dir+` exp --mem 300M`).want(0, `will run tasks 2,4 of exp/log/x.JOB.log, in `+r.dir+`:\n    job JOB\n\z`)
	r.wantRuns("1 2 2 3 4 4")
	r.wantLog("exp/log/x.4.log", 0, `^300 mine$`)
	r.kaldiq("rerun").want(0, `nothing to run again`)
	r.start("exp/log/y.log", "false").want(1, anything)
	r.shell(`cp -r exp copy; kaldiq rerun copy`).want(125, `moved or copied`)
}

func TestPickBelievesTheJournal(t *testing.T) {
	r := offCluster(t)
	r.script("job", `echo 1 >>runs; echo '# Ended (code 0) at some time'; [[ -e open ]] || gate 2`)
	r.gate()
	first := r.start("log/x.log", "job")
	r.awaitFiles("at.2")
	first.signal(syscall.SIGTERM).want(143, anything)
	r.shell(`sed -i '/^# kaldiq/,$d' log/x.log; touch q/*.jsonl open`).want(0) // as if it had lost its ending
	r.start("--pick", "failed", "log/x.log", "job").want(0)
	r.start("--pick", "failed", "log/x.log", "job").want(0)
	r.start("--pick", "failed", "log/x.log", "job", "--better").want(0, `the command has changed`)
	r.wantRuns("1 1 2")
	r.shell(`rm log/x.log; $cmd --pick failed log/x.log job`).want(0)
	r.wantRuns("1 1 1 2")
}

func TestANamedPipeIsNoLog(t *testing.T) {
	r := offCluster(t)
	r.shell(`mkfifo x.1.log y.2.log; $cmd JOB=1:2 x.JOB.log true`).want(125, `x.1.log: it is a named pipe`)
	r.start("JOB=1:2", "y.JOB.log", "true").want(1, `task 2 .*cannot write its log`)
}

func TestTraceShowsSlurmsCommands(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--trace", "trace", "log/x.log", "true").want(0)
	r.match("the trace", r.read("trace"), fmt.Sprintf(`s sbatch .*: ok\n    %s$`, r.job()), `s scontrol .*show job`)
	r.start("--trace", "no/such", "log/x.log", "true").want(125, `--trace: open no/such`)
}
