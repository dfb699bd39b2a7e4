package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"kaldiq/queue/slurm"
)

// oddSite is a cluster that gives a job something other than it asks for.
type oddSite struct {
	// settings are applied once we know that the release can have them.
	settings []string
	// since is the first release that can have it.
	since slurm.Release
	// prepare runs in the cluster's folder, while its daemons are stopped.
	prepare string
	// ownPIDs gives n1 process ids of its own, as a real node has.
	ownPIDs bool
	// busy are the flags of other jobs that run.
	busy             []string
	memRule, gpuRule string
	calls            []comparedCall
}

// comparedCall is made as batch jobs, held, and as steps.
type comparedCall struct {
	options string
	// toSbatch says that --hold must leave it to sbatch.
	toSbatch bool
	// salloc has the flags of an allocation for --backend step, if that is to be tried.
	salloc string
	// refusal is what that must say, if it cannot give what a batch job has.
	refusal string
}

const (
	threadedNodes = `sed -i '/^NodeName=n1/s/CPUs=16/CPUs=8 Sockets=1 CoresPerSocket=8 ThreadsPerCore=2/
		/^NodeName=n2/s/CPUs=16/CPUs=16 Sockets=1 CoresPerSocket=8 ThreadsPerCore=2/' slurm.conf`
	// submitPlugin has a floor that a holder of several tasks would not show, and a default that it would have only once.
	submitPlugin = `cat >job_submit.lua <<'LUA'
function slurm_job_submit(job)
  if job.min_mem_per_cpu == nil and job.min_mem_per_node == nil then job.min_mem_per_node = 3000 end
  if job.min_mem_per_node ~= nil and job.min_mem_per_node < 600 then job.min_mem_per_node = 600 end
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
LUA
sed -i '$a JobSubmitPlugins=lua' slurm.conf`
	// containers has a runtime that only sets a variable.
	containers = `mkdir -p bundle/rootfs
printf '%s\n' '#!/bin/bash' 'mapfile -d "" variables <"$1"; shift; exec /usr/bin/env "${variables[@]}" INSIDE=yes "$@"' >runtime; chmod +x runtime
printf '%s\n' IgnoreFileConfigJson=true CreateEnvFile=null "RunTimeRun=\"$PWD/runtime %e %@\"" RunTime{Query,Kill,Delete}=true >oci.conf`
)

var oddSites = map[string]oddSite{
	"defaults for each GPU": {
		settings: []string{"PartitionName=gpu Nodes=n2 DefMemPerGPU=8000 DefCpuPerGPU=4"},
		calls: []comparedCall{
			{options: "-p gpu --gpu 1", salloc: "-p gpu --gres=gpu:2"},
			{options: "-p gpu --gpu 1 --num-threads 2 --mem 1G"}, // 20.11 gives it four CPUs all the same
		},
	},
	"a submit plugin": {
		prepare: submitPlugin, memRule: "--mem=$0", since: 2205, // 20.11 looks for it only in /etc
		calls: []comparedCall{{options: "--mem 300M"}, {options: ""}, {options: "--mem 1G", salloc: "-c2 --mem=2G"}},
	},
	"whole nodes": {
		settings: []string{"PartitionName=gpu Nodes=n2 OverSubscribe=EXCLUSIVE"}, gpuRule: "-p gpu",
		calls: []comparedCall{
			{options: "--gpu 1"},
			{options: "--gpu 1 --hold-cpus 4", toSbatch: true},
			{options: "-p gpu --hold-gpus 0", toSbatch: true},
			{options: "--gpu 1 --hold-gpus 0", toSbatch: true, salloc: "-w n1", refusal: "1 GPU, which can never fit"},
		},
	},
	"cores and threads": {
		settings: []string{"SelectTypeParameters=CR_Core_Memory"}, prepare: threadedNodes, since: 2205,
		calls: []comparedCall{
			{options: "-w n1", salloc: "-w n1 -n4"},
			{options: "-w n2 --num-threads 3", salloc: "-w n2 -c8"},
			{options: "-w n2 --num-threads 2 --sbatch --hint=nomultithread", salloc: "-w n2 -c4 --hint=nomultithread"},
		},
	},
	"kinds of GRES": {
		settings: []string{"GresTypes=gpu,shard,nic"}, since: 2205,
		prepare: `sed -i 's/Gres=gpu:2/Gres=gpu:a30:1,gpu:a100:1,shard:4,nic:2/' slurm.conf
			printf 'NodeName=n2 Name=%s\n' 'gpu Type=a30 File=/dev/null' 'gpu Type=a100 File=/dev/zero' 'shard Count=4' 'nic Count=2' >gres.conf`,
		calls: []comparedCall{
			{options: "--gpu a100:1", salloc: "--gres=gpu:a30:1,gpu:a100:1 -c2"},
			{options: "--sbatch --gres=gpu:a30:1,nic:1", toSbatch: true, salloc: "--gres=gpu:a30:1,nic:2 -c2"},
			{options: "--sbatch --gres=shard:1", toSbatch: true, salloc: "--gres=shard:2 -c2"},
			{options: "--sbatch --gres=nic:1", toSbatch: true, salloc: "-w n2", refusal: "Invalid generic resource"},
		},
	},
	"one GPU left on each node": {
		prepare: `sed -i '/^NodeName=n1/s/$/ Gres=gpu:2/' slurm.conf; sed -i 's/^NodeName=n2/NodeName=n[1-2]/' gres.conf`,
		ownPIDs: true, busy: []string{"-wn1 --gres=gpu:1", "-wn2 --gres=gpu:1"}, gpuRule: "--gpus=$0",
		calls: []comparedCall{{options: "--gpu 1", salloc: "-N2 --gpus-per-node=1"}},
	},
	"containers and a step manager": {
		settings: []string{"SlurmctldParameters=enable_stepmgr", "PrologFlags=Contain"}, prepare: containers, since: 2405,
		calls: []comparedCall{
			{options: "--sbatch --container=CLUSTER/bundle", toSbatch: true, salloc: "-c2", refusal: "cannot honour --container"},
			{options: "--sbatch --mail-type=FAIL", toSbatch: true},
			{options: "-A speech -q normal -p shared -x n2 --sbatch --no-kill --sbatch --export=ALL,A=1", salloc: "-c2"},
		},
	},
}

// sees prints what a task has. Its memory and its job's nodes are as the controller has them.
const sees = `record=$(scontrol -d show job $SLURM_JOB_ID)
	[[ $SLURM_STEP_ID != [0-9]* ]] || record=$(scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID)
	memory=$(grep -oP '( Mem=|TRES=.*mem=)\K[\d.]+G?' <<<"$record" | tail -n 1)
	[[ $memory != *G ]] || memory=$(awk "BEGIN { print ${memory%G} * 1024 }")
	gpus=(${CUDA_VISIBLE_DEVICES//,/ })
	[[ $1 == *a100* || $1 == *a30* ]] || CUDA_VISIBLE_DEVICES=
	echo "sees cpus=$SLURM_CPUS_ON_NODE memory=$memory gpus=${#gpus[@]} [$CUDA_VISIBLE_DEVICES] shards=$SLURM_SHARDS_ON_NODE container=$INSIDE"
	sleep 1`

func TestATaskHasWhatItsBatchJobWould(t *testing.T) {
	t.Parallel()
	for name, site := range oddSites {
		t.Run(name, func(t *testing.T) {
			r := site.open(t)
			r.script("sees", sees)
			for i, call := range site.calls {
				call.compare(r, fmt.Sprint("call", i))
			}
		})
	}
}

func (s oddSite) open(t *testing.T) *recipe {
	t.Helper()
	r := onOwnCluster(t)
	if slurm.New(slurm.Options{Env: r.env}).Release() < s.since {
		t.Skipf("needs Slurm %d", s.since)
	}
	r.write("conf/slurm.conf", "command sbatch --export=ALL\noption num_threads=* --cpus-per-task=$0\n"+
		"option mem=* "+cmp.Or(s.memRule, "--mem-per-cpu=$0")+"\noption gpu=* "+cmp.Or(s.gpuRule, "--gres=gpu:$0")+"\n")
	s.restart(r)
	for _, flags := range s.busy {
		r.occupy(strings.Fields(flags)...)
	}
	r.await("the other jobs to run", func() bool { return r.slurm("squeue", "-h", "-t", "PD") == "" })
	return r
}

func (s oddSite) restart(r *recipe) {
	for _, daemon := range []string{"n1", "n2", "slurmctld"} {
		r.cluster.Stop(r, daemon)
	}
	for _, setting := range s.settings {
		key := regexp.MustCompile(`^(PartitionName=\w+|\w+=)`).FindString(setting)
		r.slurm("sed", "-i", "-e", "$a "+setting, "-e", "/^"+key+"/d", "slurm.conf")
	}
	r.slurm("bash", "-ec", s.prepare)
	r.cluster.Resume(r, "slurmctld")
	r.cluster.Resume(r, "n2")
	unshare := []string{"unshare", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if _, err := r.cluster.Output("env", append(unshare, "true")...); s.ownPIDs && err == nil {
		r.spawn(append(unshare, "bash", "-c", "PATH=$PATH:/usr/sbin; slurmd -D -N n1; :")...)
		r.Cleanup(func() { r.await("the jobs to end", func() bool { return r.slurm("squeue", "-h") == "" }) }) // which takes their node
	} else {
		r.cluster.Resume(r, "n1")
	}
	r.await("the nodes", func() bool { return r.slurm("sinfo", "-h", "-p", "shared", "-o", "%t %D") == "idle 2" })
}

func (c comparedCall) compare(r *recipe, name string) {
	options := strings.Fields(strings.ReplaceAll(c.options, "CLUSTER", filepath.Dir(r.cluster.Conf)))
	start := func(way string, before ...string) *invocation {
		return r.spawn(slices.Concat(before, options, []string{"JOB=1:2", name + "/" + way + ".JOB.log", "sees", "'" + c.options + "'"})...)
	}
	seen := func(way string, task int) (what string, inStep bool) {
		log := r.read(fmt.Sprintf("%s/%s.%d.log", name, way, task))
		return regexp.MustCompile(`(?m)^sees cpus=\d+ memory=\d.*`).FindString(log), regexp.MustCompile("(?m)" + asStep).MatchString(log)
	}
	start("batch", "kaldiq").want(0)
	want, _ := seen("batch", 1)
	if want == "" {
		r.Fatalf("%s: the batch job's log is:\n%s", c.options, r.read(name+"/batch.1.log"))
	}
	wantSame := func(way string, inStep bool) {
		for task := 1; task <= 2; task++ {
			if got, wasStep := seen(way, task); got != want || wasStep != inStep && (task == 1 || wasStep) {
				r.Errorf("%s: %s task %d (a step: %t)\n%s\nand as a batch job it\n%s", c.options, way, task, wasStep, got, want)
			}
		}
	}

	start("held", "kaldiq", "--hold", "5m", "--hold-gpus", "2").want(0, anything)
	wantSame("held", !c.toSbatch)
	holders := r.slurm("squeue", "-h", "-n", "kaldiq-hold", "-t", "R", "-o", "%D")
	if strings.Trim(holders, "1\n") != "" || c.toSbatch && holders != "" {
		r.Errorf("%s: the holders have these counts of nodes: %q", c.options, holders)
	}
	r.kaldiq("cancel").want(0, anything)
	if c.salloc == "" {
		return
	}

	granted := r.spawn(append([]string{"salloc", "--no-shell"}, strings.Fields(c.salloc)...)...).want(0, "Granted")
	job := regexp.MustCompile(`Granted job allocation (\d+)`).FindStringSubmatch(granted.stderr.String())[1]
	defer r.slurm("scancel", job)
	step := start("step", "SLURM_JOB_ID="+job, "kaldiq", "--backend", "step")
	if c.refusal != "" {
		step.want(125, c.refusal)
	} else {
		step.want(0)
		wantSame("step", true)
	}
}

func TestAKilledCallsSlotIsSeenUnderAStepManager(t *testing.T) {
	r := oddSites["containers and a step manager"].open(t).holding().with("--grace", "1m")
	r.script("job", `[[ ! -e at.1 ]] || exec test -e saved; trap 'sleep 5; : >saved; exit 1' TERM; : >at.1; while :; do sleep 0.1; done`)
	r.start("JOB=1:2", "log/warm.JOB.log", "sleep", "1").want(0) // so that a second slot is free
	first := r.start("log/x.log", "job")
	r.awaitFiles("at.1")
	first.signal(syscall.SIGKILL).want(-1)
	r.start("log/x.log", "job").want(0, anything)
}
