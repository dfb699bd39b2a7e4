package slurm

import (
	"reflect"
	"testing"
	"time"

	"kaldiq/queue"
)

const shownAccounts = `Current Association Manager state
User Records
UserName=ann(1000) DefAccount=shut DefWckey= AdminLevel=None
Association Records
ClusterName=lab Account=lab UserName= Partition= GrpSubmitJobs=N(0) MaxSubmitJobs= MaxWallPJ=99
ClusterName=lab Account=lab UserName=ann(1000) Partition= GrpSubmitJobs=N(0) MaxSubmitJobs=10(0) MaxWallPJ=
ClusterName=lab Account=lab UserName=ann(1000) Partition=gpu GrpSubmitJobs=N(0) MaxSubmitJobs=0(0) MaxWallPJ=1
ClusterName=lab Account=shut UserName=ann(1000) Partition= GrpSubmitJobs=N(0) MaxSubmitJobs=0(0) MaxWallPJ=10
ClusterName=lab Account=other UserName=bob(11000) Partition= MaxSubmitJobs=0(0)
QOS Records
QOS=brief(2) GrpSubmitJobs=N(0) MaxWallPJ=30 PreemptMode=REQUEUE Priority=0 Account Limits=No Accounts User Limits=No Users
QOS=closed(3) GrpSubmitJobs=0(0) MaxWallPJ= PreemptMode=OFF Priority=0 Account Limits=No Accounts User Limits=No Users
`

func TestParseAccounts(t *testing.T) {
	want := Accounts{
		DefaultAccount: "shut",
		associations:   map[string]limits{"lab": {}, "shut": {maxWall: 10 * time.Minute, noJobs: true}},
		qos:            map[string]limits{"brief": {maxWall: 30 * time.Minute, preemptMode: "REQUEUE"}, "closed": {noJobs: true, preemptMode: "OFF"}},
	}
	if got := parseAccounts(shownAccounts, 1000); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

const shownSteps = `77|2|
77.batch|1|cpu=00:09:00,mem=9G
77.0|2|cpu=00:01:05,energy=0,mem=4G,vmem=9G
77.1|1|cpu=1-00:00:00,mem=300M
`

func TestParseStepUsage(t *testing.T) {
	if peak, cpu := parseStepUsage(shownSteps); peak != 2*queue.GiB || cpu != 24*time.Hour+65*time.Second {
		t.Errorf("got %v and %v", peak, cpu)
	}
}

func FuzzParseSite(f *testing.F) {
	f.Add(shownAccounts + shownSteps + "QOS=a(1) MaxWallPJ=-1\nMaxArraySize = 5\nPartitionName=a MaxTime=5 QoS=a\na|1|2|3|gpu:1\n")
	f.Fuzz(func(t *testing.T, output string) {
		config, _ := parseConfig(output)
		site := Site{config, parsePartitions(output, output), parseAccounts(output, 1000)}
		if most, shorter := site.MostTime("a", "brief", ""), site.ShorterThan(time.Hour, "a"); most < 0 || shorter < 0 || shorter >= time.Hour {
			t.Fatalf("at most %v, and %v is shorter than an hour", most, shorter)
		}
		if peak, _ := parseStepUsage(output); peak < 0 {
			t.Fatalf("a peak of %d", peak)
		}
	})
}
