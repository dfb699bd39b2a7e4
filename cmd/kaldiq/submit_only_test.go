package main

import (
	"slices"
	"testing"
)

func TestASweepCanBeLeftAndAddedTo(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `[[ $1 != 2 || -e mended ]] || exit 3; `+r.gate()+` $1; echo "done $1"`)
	sweep := func(more ...string) *invocation {
		return r.kaldiq(slices.Concat([]string{"map", "--dir", "d", "--pick", "failed", "--hold", "60s"}, more, []string{"--", "job", "{n}"})...)
	}
	sweep("--wait", "false", "--over", "n=1,2").want(0, `2 tasks under way`, `kaldiq tasks --dir d`, `kaldiq attach --dir d`).wantOutput("")
	r.awaitFiles("at.1")
	r.await("the failure", func() bool { return r.kaldiq("failures", "--json").want(0, anything).stdout.String() != "" })
	r.write("mended", "")
	r.kaldiq("map", "--dir", "d", "--pick", "failed", "--over", "n=1", "--", "other").want(125, `the command has changed.*kaldiq cancel`)

	// From a stream, and with requests that differ.
	r.shell(`printf 'n,mem\n3,100M\n2,\n1,\n' | kaldiq map --wait false --dir d --pick failed --csv --header --mem {mem} -- job {n}`).want(0, `3 tasks under way`)
	r.awaitFiles("at.2", "at.3")

	waiting := sweep("--over", "n=4,3,2,1")
	r.awaitFiles("at.4")
	r.write("open", "")
	waiting.want(0, anything).wantOutput("done 4\ndone 3\ndone 2\ndone 1\n")
	r.wantRuns("1 2 3 4")
	r.match("list", r.kaldiq("list", "--json").want(0).stdout.String(), `"completed":4,.*"total":4`)
}

func TestRetriesAndReduceWaitForAttach(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", r.gate()+` $1; [[ $1 == 1 ]] || ! mkdir tried 2>/dev/null || exit 3; echo $1`)
	r.kaldiq("map", "--wait", "false", "--dir", "d", "--retries", "1", "--tag", "--reduce", "xargs", "--over", "n=2,1", "--", "job").
		want(0, `--reduce waits for: kaldiq attach`, `make the retries: kaldiq attach`)
	r.write("open", "")
	r.awaitNoJobs()
	r.shell(`cd d && kaldiq attach`).want(0, anything).wantOutput("n=2 2 n=1 1\n")
	r.kaldiq("attach").want(0, `nothing to attach to`).wantOutput("")
}

func TestOnlyTheTypedCallDoesNotWait(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", r.gate()+` $1; test -e mended`)
	args := []string{"--wait", "false", "--pick", "failed", "--pack", "auto", "JOB=1:2", "log/x.JOB.log", "job", "JOB"}
	r.start(args...).want(0, `2 tasks under way`)
	r.start(args...).want(0, `2 tasks under way`)
	r.write("open", "")
	r.kaldiq("attach").want(1, `2 / 2 failed`)
	r.kaldiq("rerun").want(1, `2 / 2 failed`)
	r.shell(`KALDIQ_WAIT=false $cmd log/y.log false`).want(1, `KALDIQ_WAIT .* is ignored; use --wait`, `exit status 1`)
	r.wantRuns("1 1 2 2")
}
