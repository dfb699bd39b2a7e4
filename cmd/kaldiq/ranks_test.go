package main

import (
	"strings"
	"syscall"
	"testing"
)

// These are the tests of trainers that have several processes.

func TestAWarningSparesTheForksThatATrainerManages(t *testing.T) {
	for _, launcher := range []string{"env", "srun"} {
		t.Run(launcher, func(t *testing.T) {
			r := onSharedCluster(t).with(warned...)
			r.write("train.py", `import os, signal, subprocess, sys, time
name = sys.argv[1]
signal.signal(signal.SIGUSR1, lambda *_: open("saves", "a").write(name + "\n"))
if name == "first":
    subprocess.Popen([sys.executable, "train.py", "second"])
if not os.fork():
    name = "worker"
open("at." + name, "w")
while not os.path.exists("open"):
    time.sleep(0.1)
`)
			call := r.start("log/x.log", launcher, "python3", "train.py", "first")
			r.awaitFiles("at.first", "at.second", "at.worker")
			r.warnNow("USR1")
			r.await("both ranks to save", func() bool { return strings.Count(r.read("saves"), "\n") >= 2 })
			r.write("open", "")
			call.want(124, `after its warning`)
			r.match("the saves", r.read("saves"), `^first$`, `^second$`, `!worker`)
		})
	}
}

func TestATrainerKeepsItsWorkersWhileItSaves(t *testing.T) {
	for _, method := range []string{"fork", "spawn", "forkserver"} {
		t.Run(method, func(t *testing.T) {
			r := onSharedCluster(t)
			r.write("train.py", `import multiprocessing, os, signal, sys, time
def work():
    open("at.worker", "w")
    time.sleep(3600)
def save(*_):
    time.sleep(1)
    print("worker lives:", worker.is_alive(), flush=True)
    os._exit(1)
if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    signal.signal(signal.SIGTERM, save)
    open("at.trainer", "w")
    time.sleep(3600)
`)
			// It would hang if the worker that is left had to sit out this grace.
			call := r.start("--backend", "local", "--grace", "1h", "log/x.log", "python3", "train.py", method)
			r.awaitFiles("at.worker", "at.trainer")
			call.signal(syscall.SIGINT).want(130, `stopped`)
			r.match("the log", r.read("log/x.log"), `^worker lives: True$`)
		})
	}
}

func TestARankThatFailsEndsItsStep(t *testing.T) {
	r := onSharedCluster(t).with("--num-nodes", "2", "--time", "60", "--continue", "1")
	r.script("rank", `((SLURM_PROCID == 0)) || { until [[ -e at.$1 ]]; do sleep 0.1; done; exit 3; }
		[[ $1 != deaf ]] || trap '' TERM
		: >at.$1; sleep ${2:-3600}; echo finished`)
	r.start("log/x.log", "srun", "rank", "plain").want(3, `exit status 3`)
	r.start("log/x.log", "srun", "rank", "deaf").want(3, `exit status 3`)
	r.spawn("SLURM_KILL_BAD_EXIT=0", "kaldiq", "--num-nodes", "2", "log/x.log", "srun", "rank", "spared", "2").want(3, `finished`)
}

func TestATrainerMayStartItsOwnRanks(t *testing.T) {
	r := onSharedCluster(t)
	r.script("train", `echo "[$SLURM_NTASKS$SLURM_NTASKS_PER_NODE]" $(srun echo rank)`)
	r.start("log/job.log", "train").want(0)
	r.inAllocation("-n4").start("--num-threads", "1", "log/step.log", "train").want(0)
	for _, log := range []string{"log/job.log", "log/step.log"} {
		r.wantLog(log, 0, `^\[\] rank$`)
	}
}

func TestABareSrunStartsOneProcessOnEachWholeNode(t *testing.T) {
	r := espnet(t)
	r.env = append(r.env, "OPTIONS=--sbatch --exclusive")
	r.write("open", "")
	r.spawn("launch", "2", "train").want(0)
	r.wantRuns("0 1")
	r.script("count", `echo $(srun echo rank)`)
	r.start("--sbatch", "--exclusive", "--num-threads", "2", "log/one.log", "count").want(0)
	r.start("--sbatch", "--ntasks-per-node=3", "log/three.log", "count").want(0)
	r.wantLog("log/one.log", 0, `^rank$`)
	r.wantLog("log/three.log", 0, `^rank rank rank$`)
}

func TestESPnetsNextRunHasANewMeetingFile(t *testing.T) {
	r := espnet(t)
	r.env = append(r.env, "OPTIONS=--retries 1")
	r.script("meet", `((SLURM_PROCID == 0)) || exit 0
		url=${*: -1}; set -eC; : >"${url#file://}"; ! mkdir first`)
	r.spawn("launch", "2", "meet").want(0, `retrying`)
}

func TestAWrapperHasTheTasksVariables(t *testing.T) {
	r := onOwnCluster(t)
	r.env = append(r.env, "CUDA_VISIBLE_DEVICES=login", "MINE=a b")
	wrapper := `env -i PATH=/usr/bin:/bin GPU=$CUDA_VISIBLE_DEVICES "JOB=<${SLURM_JOB_ID}> $MINE" NONE=${SLURM_NOTHING:-unset} 'TEXT=$SLURM_JOB_ID'`
	r.start("--gpu", "1", "--wrapper", wrapper, "log/x.log", "env").want(0)
	r.wantLog("log/x.log", 0, `^GPU=\d$`, `^JOB=<`+r.job()+`> a b$`, `^NONE=unset$`, `^TEXT=\$SLURM_JOB_ID$`)
}
