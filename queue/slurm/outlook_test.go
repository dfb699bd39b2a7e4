package slurm

import (
	"testing"
	"time"

	"kaldiq/queue"
)

var testSite = Site{
	Partitions: []Partition{
		{Name: "short", Default: true, MaxTime: 5 * time.Minute, Nodes: 2},
		{Name: "hour", MaxTime: time.Hour, Nodes: 8, MaxNodes: 4},
		{Name: "open", Nodes: 2},
		{Name: "ruled", QOS: "day", Nodes: 2},
	},
	Accounts: Accounts{
		DefaultAccount: "lab",
		qos:            map[string]limits{"normal": {}, "brief": {maxWall: 30 * time.Minute}, "day": {maxWall: 24 * time.Hour}},
		associations:   map[string]limits{"lab": {}, "guest": {maxWall: 10 * time.Minute}},
	},
}

func TestMostTime(t *testing.T) {
	for _, c := range []struct {
		partitions, qos, account string
		want                     time.Duration
	}{
		{"", "", "", 5 * time.Minute},
		{"short,hour", "normal", "lab", time.Hour},
		{"short,open", "normal", "lab", 0},
		{"short,open", "brief", "lab", 30 * time.Minute},
		{"ruled", "brief", "guest", 24 * time.Hour},
		{"open", "normal", "guest", 10 * time.Minute},
		{"hidden", "normal", "lab", 0},
		{"short,hidden", "normal", "lab", 0},
		{"hidden", "brief", "lab", 30 * time.Minute},
	} {
		if got := testSite.MostTime(c.partitions, c.qos, c.account); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestShorterThan(t *testing.T) {
	for refused, want := range map[time.Duration]time.Duration{2 * time.Hour: time.Hour, time.Hour: 30 * time.Minute, 10 * time.Minute: 0} {
		if got := testSite.ShorterThan(refused, "hour"); got != want {
			t.Errorf("%v: got %v, want %v", refused, got, want)
		}
	}
}

func TestAJobIsRuledOutOnlyIfEveryPartitionIs(t *testing.T) {
	for _, c := range []struct {
		partitions, reason string
		minutes, nodes     int
		want               bool
	}{
		{"short,hour", "PartitionTimeLimit", 30, 1, false},
		{"short,hour", "PartitionTimeLimit", 90, 1, true},
		{"short,hidden", "PartitionTimeLimit", 90, 1, false},
		{"short", "PartitionNodeLimit", 1, 2, false}, // one of them is down
		{"short", "PartitionNodeLimit", 1, 3, true},
		{"short,hour", "PartitionNodeLimit", 1, 3, false},
		{"open,hour", "PartitionNodeLimit", 90, 3, true},
		{"short,hour", "QOSMaxCpuPerJobLimit", 1, 1, true},
		{"short,ruled", "QOSMaxCpuPerJobLimit", 1, 1, false},
	} {
		record := Record{Partition: c.partitions, Reason: c.reason, Nodes: c.nodes, Granted: queue.Grant{Time: time.Duration(c.minutes) * time.Minute}}
		if got := testSite.rulesOut(record); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
