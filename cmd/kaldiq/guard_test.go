package main

import "testing"

func TestAnExportedValueIsStoredForTheUserAlone(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `echo "$TOKEN" >>seen; `+r.gate()+` $1; (($1 == 1)) || [[ -e mended ]]`)
	first := r.start("--sbatch", "--export=ALL,TOKEN=s3cr3t", "--retries", "1", "JOB=1:2", "log/x.JOB.log", "job", "JOB")
	r.awaitFiles("at.1", "at.2")
	r.job()
	first.kill()
	r.shell(`find q log -type f -perm /044 -exec grep -l s3cr3t {} + || :`).want(0).wantOutput("")
	r.write("open", "")
	r.kaldiq("attach").want(1, `retrying task 2`)
	r.write("mended", "")
	r.kaldiq("rerun").want(0, anything)
	r.wantEqual("the values", r.read("seen"), "s3cr3t\ns3cr3t\ns3cr3t\ns3cr3t\n")
}

func TestNobodyElseMayWriteWhatWeRun(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `find d/q d/map.data/commands -type f -perm /022 ! -name '*.start' ! -name '*.out' ! -name '*.at' ! -name '*.claim' >>writable; false`)
	r.shell(`umask 002; kaldiq map --dir d --over n=1 -- job`).want(1, anything)
	r.wantEqual("what the group may write", r.read("writable"), "")
	r.shell(`stat -c %a d/q d/log/map.1.log`).want(0).wantOutput("775\n664\n")
	for _, file := range []string{"d/q/*.jsonl", "d/map.data/commands/0"} {
		r.shell(`chmod g+w `+file+`; kaldiq rerun; status=$?; chmod g-w `+file+`; exit $status`).want(125, `others may write`, `!will run`)
	}
}

// The last release left such journals under umask 002.
func TestACallWhoseJournalOthersMayWriteIsOnlyWaitedFor(t *testing.T) {
	r := onSharedCluster(t)
	first := r.start("--retries", "1", "log/x.log", r.gate(), "1", ";", "false")
	r.awaitFiles("at.1")
	first.hangUp()
	r.shell(`chmod g+w q/*.jsonl; touch open; kaldiq attach`).want(125, `left 1 of the tasks.*chmod go-w`)
	r.wantRuns("1")
	r.shell(`chmod g-w q/*.jsonl; kaldiq attach`).want(1, `attempt 2.*exit status 1`)
	r.wantRuns("1 1")
}
