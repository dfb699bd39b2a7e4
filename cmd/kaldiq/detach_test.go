package main

import (
	"strings"
	"syscall"
	"testing"
)

// hangUp closes the terminal of a call, once Slurm has its job.
func (c *invocation) hangUp() {
	c.Helper()
	c.job()
	c.signal(syscall.SIGHUP).want(129, `detached from the call`)
}

func (r *recipe) awaitNoJobs() {
	r.Helper()
	r.await("the jobs to end", func() bool { return len(r.liveJobs()) == 0 })
}

func TestAHangUpLeavesJobsThatAPlainCallDoesNotCancel(t *testing.T) {
	r := onSharedCluster(t)
	args := []string{"log/train.log", r.gate(), "1"}
	first := r.start(args...)
	r.awaitFiles("at.1")
	first.hangUp()
	const waysOn = `a detached call is running and writes log/train.log too.*kaldiq attach.*--detach true.*kaldiq cancel`
	r.start(args...).want(125, waysOn)
	r.start("--detach", "true", "log/train.log", "true").want(125, waysOn)
	r.kaldiq("list", "--verify").want(0)
	r.write("open", "")
	r.awaitNoJobs()
	r.start(args...).want(0)
	r.wantRuns("1 1")
	r.wantAttempts("1:completed 1:completed")
}

func TestAClosedTerminalIsAHangUpForAMap(t *testing.T) {
	r := onSharedCluster(t)
	r.mustBePossible("script, for a terminal", "script", "-qc", "true", "/dev/null")
	r.script("job", r.gate()+` $1; echo "done $1"`)
	// This shell passes no SIGHUP on, so that the closed output is all that the map sees.
	r.script("typed", `trap '' HUP; kaldiq map --dir d --over n=1,2 -- job; echo $? >status`)
	terminal := r.spawn("script", "-qc", "typed", "/dev/null")
	r.awaitFiles("at.1", "at.2")
	terminal.kill()
	r.await("the map to leave", func() bool { return r.read("status") == "129\n" })
	r.write("open", "")
	r.start("map", "--dir", "d", "--pick", "failed", "--over", "n=1,2", "--", "job").want(0, anything).wantOutput("done 1\ndone 2\n")
	r.wantRuns("1 2")
}

func TestReportsTakeInTheResultsOfADetachedCall(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", r.gate()+` $1; [[ $1 == 1 || -e mended ]] || { echo "RuntimeError: overnight"; exit 3; }`)
	first := r.start("JOB=1:2", "log/x.JOB.log", "job", "JOB")
	r.awaitFiles("at.1", "at.2")
	first.hangUp()
	r.match("list", r.kaldiq("list", "--json").want(0, `no client is left`).stdout.String(), `"running":2`)
	r.write("open", "")
	r.awaitNoJobs()
	snapshot := func() string {
		return r.shell(`find q log -type f -printf '%p %s %T@\n' | sort`).want(0).stdout.String()
	}
	before := snapshot()
	for report, want := range map[string]string{
		"list": `"completed":1,"failed":1`, "status": `"completed":1,"failed":1`, "usage": `"unfinished_tasks":0,"attempts":2`,
		"failures": `"task":2.*"ended":\d+.*overnight`,
	} {
		r.match(report, r.kaldiq(report, "--json").want(0, `!warning`).stdout.String(), want)
	}
	r.wantEqual("the files", snapshot(), before)
	r.write("mended", "")
	r.kaldiq("rerun").want(0, `will run task 2 of`)
	r.wantRuns("1 2 2")
	r.match("list", r.kaldiq("list", "--json").want(0).stdout.String(), `"completed":2,"failed":0`)
}

func TestADeadCallLeavesALaterRunsLogsAlone(t *testing.T) {
	for _, settle := range []string{"list --verify", "attach", "cancel"} {
		t.Run(settle, func(t *testing.T) {
			r := offCluster(t)
			first := r.start("--max-jobs-run", "1", "JOB=1:3", "log/x.JOB.log", r.gate(), "JOB")
			r.awaitFiles("at.1")
			first.kill()
			r.awaitDeath(1)
			// These are run.pl's lines.
			r.shell(`sleep 1.1; for n in 1 2 3; do printf '# true\n# Started at %s\n#\n# Ended (code 0) at then\n' "$(date)" >log/x.$n.log; done; touch open`).want(0)
			before := r.shell(`head log/*`).want(0).stdout.String()
			<-r.kaldiq(strings.Fields(settle)...).done
			r.start("--pick", "failed", "JOB=1:3", "log/x.JOB.log", "gate", "JOB").want(0)
			r.shell(`head log/*`).want(0).wantOutput(before)
			r.wantRuns("1")
			r.wantAttempts("1:stopped 2:stopped 3:stopped")
		})
	}
}

func TestAColleagueWhoCannotWriteInQIsStillARival(t *testing.T) {
	r := offCluster(t)
	r.mustBePossible("root, to be two users", "setpriv", "--reuid", "5", "true")
	r.gate()
	r.script("as", `umask 022; KALDIQ_RUNTIME_DIR=$here/run.$1 exec setpriv --reuid $1 --regid 100 --clear-groups kaldiq --backend local "${@:2}"`)
	r.shell(`chmod 755 .. bin; chmod 777 .; install -d -m 2775 -g 100 exp exp/log; install -m 666 /dev/null runs`).want(0)
	for _, users := range []string{"5 6", "6 5", "7 6"} { // q/ is the first's
		one, other, _ := strings.Cut(users, " ")
		log := "exp/log/by" + one + ".log"
		first := r.spawn("as", one, log, "gate", one)
		r.awaitFiles("at." + one)
		r.spawn("as", other, log, "true").want(125, `another call .* is running`)
		first.signal(syscall.SIGTERM).want(143, anything)
	}
}
