package main

import (
	"strings"
	"testing"
)

func TestOutputThatCannotBeDeliveredFailsTheCallAndIsKept(t *testing.T) {
	r := offCluster(t).with("--follow", "true")
	r.shell(`$cmd /dev/stdout echo precious >/dev/full`).want(125, `no space left on device; it is kept in q/stdout\..*\.output`)
	r.match("what is kept", r.shell(`cat q/*.output/1`).want(0).stdout.String(), `^precious$`)
	r.shell(`$cmd log/x.log echo precious >/dev/full`).want(125, `the logs have it`)
	r.shell(`rm -r q; $cmd /dev/stdout seq 100000 | head -n 1; echo ${PIPESTATUS[0]} q/*.output`).want(0).wantOutput("1\n0 q/*.output\n")
}

func TestTheFollowerNoticesThatALogWasEmptied(t *testing.T) {
	r := offCluster(t)
	r.script("job", `echo one; `+r.gate()+` 1; seq 500 >/dev/stderr; until [[ -e seen ]]; do sleep 0.1; done; echo last`)
	call := r.start("--follow", "true", "log/x.log", "job")
	r.await("the first line", func() bool { return call.stdout.String() == "one\n" })
	r.write("open", "")
	r.await("the next", func() bool { return strings.HasSuffix(call.stdout.String(), "\n500\n") })
	r.write("seen", "")
	call.want(0).wantOutput("one\n" + r.spawn("seq", "500").want(0).stdout.String() + "last\n")
}

func TestAReaderThatPausesCostsNoDescriptors(t *testing.T) {
	r := offCluster(t)
	r.script("reader", `until [[ -e at.120 ]]; do sleep 0.1; done; wc -l`)
	r.shell(`ulimit -n 100; $cmd --max-jobs-run 8 --poll 50ms --follow true JOB=1:120 log/x.JOB.log seq 8000 \; sleep .2 \; touch at.JOB | reader`).
		want(0).wantOutput("960000\n")
}

func TestALocalCallEndsWhenItsFolderTakesNoNewFiles(t *testing.T) {
	r := offCluster(t)
	r.mustBePossible("root, for a mount of its own", "unshare", "--mount", "mount", "-t", "tmpfs", "none", r.dir)
	r.script("fill", `for i in {1..99}; do : >fs/fill$i || break; done 2>/dev/null; sleep 1; for i in {100..120}; do : >fs/fill$i || break; done 2>/dev/null`)
	r.script("cramped", `mkdir fs; mount -t tmpfs -o nr_inodes=60 none fs
		{ echo 1; until [[ -s out ]]; do sleep 0.1; done; fill; echo 2; } | kaldiq map --backend local --dir fs/m -- echo >out`)
	r.spawn("unshare", "--mount", "cramped").want(125, `cannot start a task.*(no space|disk)`)
}
