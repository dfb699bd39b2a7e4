package slurm

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"kaldiq/queue"
)

var releases = []Release{1905, 2002, 2011, 2108, 2205, 2302, 2311, 2405, 2411, 2505, 2511, 2605}

const testToken Token = "kaldiq:abcd2345:"

// shown is a job for scontrol to show. By default it is job 77 of ours, and runs.
type shown struct{ ids, name, state, dir, comment string }

// in writes the record as "scontrol -o show job" does in a release.
func (s shown) in(release Release) string {
	name, comment := cmp.Or(s.name, "acc"), cmp.Or(s.comment, string(testToken.Launch(1)))
	tres, submitLine := "TRES=cpu=4,mem=15.62G,node=1", ""
	if release >= 2302 {
		tres = "ReqTRES=cpu=3,mem=12000M,node=1 AllocTRES=cpu=4,mem=15.62G,node=1"
	}
	if release == 2011 {
		tres += " NtasksPerTRES:0"
	}
	if release >= 2511 {
		submitLine = fmt.Sprintf(" SubmitLine=sbatch --job-name=%s --comment=%s --parsable", name, comment)
	}
	return fmt.Sprintf("%s JobName=%s UserId=ann(1000) GroupId=domain users(513) MCS_label=N/A Priority=4294 Nice=0 Account=(null) QOS=normal "+
		"JobState=%s Reason=None Dependency=(null) Requeue=1 Restarts=2 BatchFlag=1 Reboot=0 ExitCode=3:0 RunTime=00:01:05 "+
		"TimeLimit=1-00:00:00 TimeMin=N/A Partition=shared AllocNode:Sid=login:41 ReqNodeList=(null) ExcNodeList=n9 NodeList=n1 "+
		"BatchHost=n1 NumNodes=1 NumCPUs=4 CPUs/Task=3 ReqB:S:C:T=0:0:*:* %s MinCPUsNode=3 MinMemoryCPU=4000M "+
		"Command=(null)%s WorkDir=%s Comment=%s StdErr=/r/out StdIn=/dev/null StdOut=/r/out Power= \n",
		cmp.Or(s.ids, "JobId=77"), name, cmp.Or(s.state, "RUNNING"), tres, submitLine, cmp.Or(s.dir, "/r"), comment)
}

var running = Record{
	Job: "77", State: "RUNNING", Reason: "None", Restarts: 2, Code: 3, Node: "n1", RunTime: 65 * time.Second,
	Granted:   queue.Grant{CPUs: 4, Memory: 16000 * queue.MiB, Time: 24 * time.Hour},
	Partition: "shared", QOS: "normal", Account: "(null)", Nodes: 1,
}

func TestScontrolTextStaysText(t *testing.T) {
	const pairs = "x UserId=a(1) JobState=COMPLETED ExitCode=0:0 Partition=p Command=c"
	forged := "x\n" + strings.TrimSpace(shown{state: "COMPLETED"}.in(2205))
	for _, c := range []struct {
		why string
		job shown
		who Identity
	}{
		{"nothing odd", shown{}, Identity{Name: "acc"}},
		{"a state in our name", shown{name: "x JobState=COMPLETED"}, Identity{Name: "x JobState=COMPLETED"}},
		{"an array in our name", shown{name: "x ArrayJobId=5"}, Identity{Name: "x ArrayJobId=5"}},
		{"pairs in a name that we do not know", shown{name: pairs}, Identity{}},
		{"pairs in the folder", shown{dir: pairs}, Identity{}},
		{"a newline in the name", shown{name: "a\nb"}, Identity{}},
		{"a long folder", shown{dir: strings.Repeat("/a", 50_000)}, Identity{}},
		{"a record in our name", shown{name: forged}, Identity{Name: forged}},
		{"a record in the folder", shown{dir: forged}, Identity{Name: "acc", Texts: []string{forged}}},
		{"a record in the comment", shown{comment: forged}, Identity{Name: "acc", Texts: []string{"--comment=" + forged}}},
	} {
		for _, release := range releases {
			c.who.Token = testToken
			if got := parseScontrol(c.job.in(release), "77", c.who); !reflect.DeepEqual(got, []Record{running}) {
				t.Errorf("%s, in %d: got %+v", c.why, release, got)
				break
			}
		}
	}
}

func TestScontrolTellsOurJobFromAnother(t *testing.T) {
	for _, c := range []struct {
		why  string
		job  shown
		ours bool
	}{
		{"the site rewrote the name", shown{name: "site"}, true},
		{"the site rewrote the comment", shown{comment: "billed"}, true},
		{"our id was reused", shown{name: "other", comment: "theirs"}, false},
		{"reused by a call of the same name", shown{comment: "kaldiq:zzzz7777:1:"}, false},
		{"a longer id", shown{ids: "JobId=770"}, false},
		{"an element of another array", shown{ids: "JobId=77 ArrayJobId=70 ArrayTaskId=1"}, false},
	} {
		if got := parseScontrol("Welcome!\n"+c.job.in(2205), "77", Identity{Token: testToken, Name: "acc"}); (len(got) == 1) != c.ours {
			t.Errorf("%s: got %+v", c.why, got)
		}
	}
}

func TestScontrolFields(t *testing.T) {
	for _, c := range []struct {
		old, now string
		change   func(*Record)
	}{
		{"Priority=4294", "Priority=0", func(r *Record) { r.Held = true }},
		{"Reason=None", "Reason=launch_failed_requeued_held", func(r *Record) { r.Reason = "launch failed requeued held" }},
		{"Reason=None", "Reason=None FailedNode=n7", func(r *Record) { r.Node = "n7" }},
		{"NodeList=n1 BatchHost=n1", "NodeList= BatchHost=n3", func(r *Record) { r.Node = "n3" }},
		{"NodeList=n1 BatchHost=n1", "NodeList=(null)", func(r *Record) { r.Node = "" }},
		{"TimeMin=N/A", "PreemptTime=None", func(*Record) {}},
		{"TimeMin=N/A", "PreemptTime=2026-01-02T03:04:05", func(r *Record) { r.Preempted = true }},
		{"ExitCode=3:0", "DerivedExitCode=1:0 ExitCode=0:125", func(r *Record) { r.Code, r.Signal = 0, 125 }},
		{"TimeLimit=1-00:00:00", "TimeLimit=UNLIMITED", func(r *Record) { r.Granted.Time = 0 }},
		{"TimeLimit=1-00:00:00", "TimeLimit=Partition_Limit", func(r *Record) { r.Granted.Time = 0 }},
		{"MinMemoryCPU=4000M", "MinMemoryNode=1.50G", func(r *Record) { r.Granted.Memory = 1536 * queue.MiB }},
		{"15.62G,node=1 MinCPUsNode=3 MinMemoryCPU=4000M", "64G MinMemoryNode=0", func(r *Record) { r.Granted.Memory = 64 * queue.GiB }},
	} {
		want := running
		c.change(&want)
		if got := parseScontrol(strings.Replace(shown{}.in(2605), c.old, c.now, 1), "77", Identity{}); !reflect.DeepEqual(got, []Record{want}) {
			t.Errorf("%s: got %+v", c.now, got)
		}
	}
}

func TestScontrolArrays(t *testing.T) {
	for _, c := range []struct {
		folded  string
		pending []int
		partial bool
	}{
		{"3", []int{3}, false},
		{"0,3,5-7", []int{0, 3, 5, 6, 7}, false},
		{"3-13:2", []int{3, 5, 7, 9, 11, 13}, false},
		{"3-5%2 ArrayTaskThrottle=2", []int{3, 4, 5}, false},
		{"7%10 ArrayTaskThrottle=10", []int{7}, false},
		{"4294967294", nil, false},
		{"3,4,...", []int{3, 4}, true},
		{"3,4,5...%2", []int{3, 4}, true}, // cut in the middle of a number
		{"3-4000000", nil, true},
		{"3-9:0", nil, true},
	} {
		// Element 1 has been purged.
		output := shown{ids: "JobId=77 ArrayJobId=77 ArrayTaskId=" + c.folded, state: "PENDING"}.in(2205) +
			shown{ids: "JobId=79 ArrayJobId=77 ArrayTaskId=2"}.in(2205)
		found, partial := byIndex(parseScontrol(output, "77", Identity{Token: testToken, Name: "acc"}))
		got, want := map[int]string{}, map[int]string{2: "RUNNING"}
		for index, record := range found {
			got[index] = record.State
		}
		for _, index := range c.pending {
			want[index] = "PENDING"
		}
		if !reflect.DeepEqual(got, want) || partial != c.partial {
			t.Errorf("%s: got %v, partial %v", c.folded, got, partial)
		}
	}
}

func TestByIndexPrefersTheCopyThatRuns(t *testing.T) {
	for _, records := range [][]Record{{{State: "REVOKED"}, running}, {running, {State: "REVOKED"}}} {
		if found, _ := byIndex(records); found[-1].State != "RUNNING" {
			t.Errorf("%+v: got %+v", records, found[-1])
		}
	}
}

// squeueRow pads and cuts cells as squeue does.
func squeueRow(cells string) string {
	var row strings.Builder
	for i, cell := range strings.Split(cells, "|") {
		fmt.Fprintf(&row, "%-*.*s", squeueColumns[i].width, squeueColumns[i].width, cell)
	}
	return row.String() + "\n"
}

func anyJob(string) bool { return true }

func TestSqueue(t *testing.T) {
	output := "CLUSTER: east\n" +
		squeueRow("77|3|RUNNING|0|1|4294|1:00:00|1:05|N/A|cpu=4,mem=16000M,node=1,billing=4,gres/gpu=1,gres/gpu:a100_80gb=1|n1|None") +
		squeueRow("4294967293|N/A|PENDING||0|0|5:00|0:00|N/A|||ReqNodeNotAvail, May be reserved") + "\n"
	want := []Record{
		{Job: "77", Indices: []int{3}, State: "RUNNING", Reason: "None", Restarts: 1, Node: "n1", RunTime: 65 * time.Second, Granted: queue.Grant{CPUs: 4, Memory: 16000 * queue.MiB, Time: time.Hour}},
		{Job: "4294967293", State: "PENDING", Reason: "ReqNodeNotAvail, May be reserved", Held: true, Granted: queue.Grant{Time: 5 * time.Minute}},
	}
	if got := parseSqueue(output, anyJob); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestOnlyARunThatWasPickedIsPreempted(t *testing.T) {
	const picked = "2026-01-02T03:04:05"
	for _, c := range []struct {
		restarts, preemptTime string
		want                  queue.Cause
	}{{"0", picked, queue.Preempted}, {"1", picked, queue.Preempted}, {"0", "N/A", queue.Preempted}, {"1", "N/A", queue.NoCause}} {
		record := parseSqueue(squeueRow("77|1|PREEMPTED|0|"+c.restarts+"||||||||"+c.preemptTime), anyJob)[0]
		if got := record.Status(); got.Phase != queue.Over || got.Cause != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestSqueueExitCodes(t *testing.T) {
	for cell, want := range map[string][2]int{
		// Up to 22.05, the raw wait status.
		"0": {0, 0}, "256": {1, 0}, "65280": {255, 0}, "15": {0, 15}, "139": {0, 11}, "253": {0, 125}, "4021": {0, 53}, "-2": {0, 0},
		// From 23.02.
		"": {0, 0}, "3:0": {3, 0}, "0:125": {0, 125},
	} {
		if got := parseSqueue(squeueRow("77|1|FAILED|"+cell), anyJob)[0]; [2]int{got.Code, got.Signal} != want {
			t.Errorf("%q: got %d:%d, want %v", cell, got.Code, got.Signal, want)
		}
	}
}

func checkRecords(t *testing.T, records []Record) {
	t.Helper()
	for _, r := range records {
		if r.State == "" || len(r.Indices) > 1<<17 || slices.ContainsFunc(r.Indices, func(i int) bool { return i < 0 }) {
			t.Fatalf("got %+v", r)
		}
		if s := r.Status(); s.Phase == queue.Gone || s.Phase == queue.Over && s.Cause == queue.NoCause && r.State != "COMPLETED" {
			t.Fatalf("%+v became %+v", r, s)
		}
	}
}

func FuzzParseScontrol(f *testing.F) {
	f.Add(shown{}.in(2605), "x JobState=COMPLETED")
	f.Add(shown{ids: "JobId=78 ArrayJobId=77 ArrayTaskId=1,3-9:2%2", state: "COMPLETED"}.in(1905), "x\nJobId=77 JobState=COMPLETED")
	f.Fuzz(func(t *testing.T, output, name string) {
		who := Identity{Token: testToken, Name: cmp.Or(name, "acc")}
		checkRecords(t, parseScontrol(output, "77", who))
		for _, release := range []Release{2205, 2605} {
			if got := parseScontrol(shown{name: name}.in(release), "77", who); !reflect.DeepEqual(got, []Record{running}) {
				t.Fatalf("named %q, in %d: got %+v", name, release, got)
			}
		}
	})
}

func FuzzParseSqueue(f *testing.F) {
	f.Add(squeueRow("77|3-9|COMPLETING|253|1|0|1-0|0:01|2026-01-02T03:04:05|cpu=4,mem=1G|n1|OutOfMemory"))
	f.Fuzz(func(t *testing.T, output string) { checkRecords(t, parseSqueue(output, anyJob)) })
}
