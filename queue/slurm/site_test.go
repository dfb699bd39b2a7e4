package slurm

import (
	"slices"
	"testing"
	"time"

	"kaldiq/queue"
)

func TestParseConfig(t *testing.T) {
	for output, want := range map[string]Config{
		`Configuration data as of 2026-01-02T03:04:05
DefMemPerNode           = UNLIMITED
MaxArraySize            = 1001
MaxJobCount             = 10000
MaxStepCount            = 40000
SchedulerParameters     = (null)
SelectTypeParameters    = CR_CPU_MEMORY,CR_CORE_DEFAULT_DIST_BLOCK
SLURM_VERSION           = 19.05.8

Slurmctld(primary) at ctl is UP
`: {Version: "19.05.8", MaxArraySize: 1001, MaxArrayTasks: 1001, RequeueDelay: 2 * time.Minute, rationsMemory: true},
		`DefMemPerCPU            = 2048
MaxArraySize            = 100001
AccountingStorageEnforce = associations,limits,qos
AuthInfo                = cred_expire=10
JobRequeue              = 1
SchedulerParameters     = bf_interval=30,Max_Array_Tasks=500,defer
SelectTypeParameters    = CR_CORE_MEMORY,CR_ONE_TASK_PER_CORE
`: {MaxArraySize: 100001, MaxArrayTasks: 500, WholeCores: true, Memory: DefaultMemory{PerCPU: 2 * queue.GiB},
			Requeues: true, RequeueDelay: 10 * time.Second, accounting: true, rationsMemory: true},
		"MaxArraySize = 0\nSchedulerParameters = max_array_tasks=500\n": {RequeueDelay: 2 * time.Minute},
	} {
		if got, ok := parseConfig(output); !ok || got != want {
			t.Errorf("got %+v, %v; want %+v", got, ok, want)
		}
	}
	if _, ok := parseConfig("Slurmctld(primary) at ctl is DOWN\n"); ok {
		t.Error("no answer must not read as arrays being off")
	}
}

func TestParsePartitions(t *testing.T) {
	const settings = `Welcome!
PartitionName=cpu AllowGroups=ALL Default=YES DefaultTime=01:00:00 MaxTime=2-00:00:00 Nodes=n[1-3] State=UP TotalNodes=3 DefMemPerCPU=2048
PartitionName=gpu Default=NO DefaultTime=NONE MaxTime=UNLIMITED State=DRAIN TotalNodes=1 DefMemPerNode=UNLIMITED OverSubscribe=EXCLUSIVE JobDefaults=DefCpuPerGPU=2,DefMemPerGPU=256
`
	const nodes = "cpu|16+|128000+|2:4:2|(null)\ncpu|32|64000|2:16:1|(null)\ngpu|8|1024|1:8:2|gpu:a100:4(S:0,1),mps:400\nhidden|1|1|1|gpu:9\ncpu\n"
	want := []Partition{
		{
			Name: "cpu", Default: true, Up: true, DefaultTime: time.Hour, MaxTime: 48 * time.Hour, Memory: DefaultMemory{PerCPU: 2 * queue.GiB},
			Nodes: 3, NodeCPUs: 32, CPUsPerCore: 2, NodeMemory: 128000 * queue.MiB, MixedCores: true,
		},
		{Name: "gpu", Nodes: 1, NodeCPUs: 8, NodeGPUs: 4, CPUsPerCore: 1, NodeMemory: queue.GiB, WholeNodes: true, PerGPU: PerGPU{2, 256 * queue.MiB}},
	}
	if got := parsePartitions(settings, nodes); !slices.Equal(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
