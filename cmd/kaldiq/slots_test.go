package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"kaldiq/queue/process"
	"kaldiq/queue/slurm"
)

// stepOf returns the step, and so the slot, in which a task ran.
func (r *recipe) stepOf(log string) string {
	r.Helper()
	found := regexp.MustCompile(`(?m)Slurm job (\d+\.\d+)$`).FindStringSubmatch(r.read(log))
	if found == nil {
		r.Fatalf("%s did not run as a step:\n%s", log, r.read(log))
	}
	return found[1]
}

func (r *recipe) pgrep(args ...string) (pids []int) {
	output, _ := r.cluster.Output("pgrep", args...) // it fails if it finds none
	for word := range strings.FieldsSeq(output) {
		pid, _ := strconv.Atoi(word)
		pids = append(pids, pid)
	}
	return pids
}

// keeper returns the process that keeps this folder's slots open, and its sruns, each of which is two processes.
func (r *recipe) keeper() (keeper int, sruns []int) {
	r.Helper()
	var keepers []int
	// While it starts a command, it has a twin.
	r.await("one keeper", func() bool {
		keepers = r.pgrep("-f", "--", "--keep-slots .* "+regexp.QuoteMeta(r.dir)+"$")
		return len(keepers) == 1
	})
	for _, srun := range r.pgrep("-x", "-P", strconv.Itoa(keepers[0]), "srun") {
		sruns = append(append(sruns, r.pgrep("-P", strconv.Itoa(srun))...), srun)
	}
	return keepers[0], sruns
}

func (r *recipe) killAll(pids ...int) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // one may take another with it
	}
}

func (r *recipe) awaitGone(what string, pids ...int) {
	r.Helper()
	r.await(what+" to end", func() bool { return !slices.ContainsFunc(pids, process.Alive) })
}

// runtime is the private folder of the test's calls.
func (r *recipe) runtime() string { return slurm.Getenv(r.env, "KALDIQ_RUNTIME_DIR") }

func (r *recipe) keeperFiles() []string {
	paths, _ := filepath.Glob(r.runtime() + "/keeper*")
	return paths
}

// holders lists a field of each that Slurm has ever been given from this folder.
func (r *recipe) holders(field string) (values []string) {
	for line := range strings.Lines(r.slurm("squeue", "-h", "-t", "all", "-n", "kaldiq-hold", "-S", "i", "-o", "%Z|"+field) + "\n") {
		if value, ours := strings.CutPrefix(strings.TrimSpace(line), r.dir+"|"); ours {
			values = append(values, value)
		}
	}
	return values
}

func TestAUsedSlotIsLikeANewOne(t *testing.T) {
	r := onSharedCluster(t).holding().with("--max-jobs-run", "1")
	r.write("path.sh", "echo sourced >>sourcings\n")
	r.script("litter", `dd if=/dev/zero bs=80M count=1 status=none | { head -c 1 >/dev/null; sleep 2; }; (setsid sleep 600 & echo $! >pid.1); sleep 600 & echo $! >pid.2`)
	r.script("show", `pwd; umask; ulimit -Sn -Sc -Ss; grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; type -t helper; env | grep -Ev '^(SLURM|SRUN|PMI|SHLVL|HOSTNAME)|external-launcher|HYDRA' | sort; sleep 0.3`)
	r.shell(`umask 077; ulimit -Sn 200; helper() { :; }; export -f helper; trap '' USR1; export FIRST=1; exec 7>fd; $cmd log/first.log ` +
		`eval 'umask; ulimit -Sn; type -t helper; litter; export LEFT=1; ulimit -Ss 4000; trap "" INT; exec 5<path.sh; cd /'`).want(0)
	r.wantLog("log/first.log", 0, `^0077\n200\nfunction$`)
	for _, task := range []int{1, 2} {
		if process.Alive(r.pidOf(task)) {
			t.Errorf("process %d of the first task is left in the slot", task)
		}
	}
	r.shell(`umask 002; ulimit -Sn 300; $cmd JOB=1:2 log/used.JOB.log show \>used.JOB \; umask 0 \; export LEFT=1 && $cmd --hold off JOB=1:1 log/batch.JOB.log show \>batch`).want(0)
	r.wantEqual("the slots", r.stepOf("log/used.1.log")+" "+r.stepOf("log/used.2.log"), r.stepOf("log/first.log")+" "+r.stepOf("log/first.log"))
	r.match("what a task sees", r.read("used.1"), `^0002$`, `\) 300$`, `!FIRST|LEFT|helper|function`)
	r.wantEqual("what the first task sees", r.read("used.1"), r.read("batch"))
	r.wantEqual("what the second sees", r.read("used.2"), r.read("batch"))
	r.wantEqual("path.sh", r.read("sourcings"), strings.Repeat("sourced\n", 4))
	if attempts := r.attempts(); attempts[0].PeakMemory.Megabytes() < 70 || attempts[1].PeakMemory.Megabytes() > 40 {
		t.Errorf("the peaks are %v for a task of 80 MB, and %v for the small one after it", attempts[0].PeakMemory, attempts[1].PeakMemory)
	}
}

func TestSlotsThatStartTogetherShareANewTMPDIR(t *testing.T) {
	r := onSharedCluster(t).holding()
	r.shell(`for i in {1..5}; do TMPDIR=$PWD/tmp.$i $cmd JOB=1:4 log/x.JOB.log test -d '$TMPDIR' -a '$TMPDIR' = $PWD/tmp.$i || exit; done`).want(0)
}

func TestAWarmCallAsksSlurmNothing(t *testing.T) {
	r := onSharedCluster(t).holding()
	for _, program := range []string{"sbatch", "srun", "scontrol", "squeue", "sinfo", "scancel"} {
		r.script(program, `echo "${0##*/}" >>$here/asked; exec $real "$@"`)
	}
	first := r.start("JOB=1:3", "log/x.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1", "at.2", "at.3")
	r.write("open", "")
	first.want(0)
	r.match("the first call's commands", r.read("asked"), `^sbatch$`, `^srun$`)
	r.write("asked", "")
	r.start("JOB=1:3", "log/x.JOB.log", "true").want(0)
	r.start("--max-jobs-run", "3", "JOB=1:40", "log/x.JOB.log", "exit", "$((JOB==7))").want(1, `1 / 40 failed`)
	r.wantEqual("the later calls' commands", r.read("asked"), "")
}

func TestIdleSlotsMakeRoomForAnotherShape(t *testing.T) {
	r := onSharedCluster(t).holding().with("--hold-cpus", "4")
	narrow := r.start("JOB=1:4", "log/narrow.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1", "at.2", "at.3", "at.4")
	r.write("open", "")
	narrow.want(0)
	r.start("--num-threads", "4", "log/wide.log", "echo", "$SLURM_CPUS_PER_TASK").want(0)
	r.wantLog("log/wide.log", 0, `^4$`)
	r.wantEqual("the holder", r.holderOf("log/wide.log"), r.holderOf("log/narrow.1.log"))

	r.start("--mem", "100M", "--max-jobs-run", "1", "JOB=1:3", "log/x.JOB.log", "test", "JOB", "!=", "2", "||", r.hog()).want(137, `1 / 3 failed`, `task 2 .*out of memory`)
	r.wantLog("log/x.1.log", 0)
	r.wantLog("log/x.3.log", 0)
	r.wantEqual("the holder", r.holderOf("log/x.3.log"), r.holderOf("log/narrow.1.log"))
}

func TestCallsThatStartTogetherHoldWhatTheyNeed(t *testing.T) {
	r := onSharedCluster(t).holding()
	r.gate()
	calls := r.shell(`for n in {1..6}; do $cmd log/$n.log gate $n & calls+=($!); done; for call in "${calls[@]}"; do wait $call || exit; done`)
	r.await("all six to run", func() bool { return len(r.glob("at.*")) == 6 })
	r.write("open", "")
	calls.want(0)
	held := 0
	for _, cpus := range r.holders("%C") {
		n, _ := strconv.Atoi(cpus)
		held += n
	}
	r.wantEqual("CPUs held", strconv.Itoa(held), "6")
}

func TestNoHolderStartsAfterACallIsStopped(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			r := onOwnCluster(t).holding()
			r.slurm("scontrol", "update", "PartitionName=shared", "State=DOWN")
			call := r.start("log/x.log", "true")
			r.await("a holder to wait", func() bool { return len(r.holders("%T")) > 0 })
			<-call.signal(signal).done
			if signal == syscall.SIGKILL { // it could not wait for that
				r.await("the holder to be stopped", func() bool { return !slices.Contains(r.holders("%T %r"), "PENDING PartitionDown") })
			}
			r.slurm("scontrol", "update", "PartitionName=shared", "State=UP")
			r.await("no job to be left", func() bool { return len(r.liveJobs()) == 0 })
			r.match("the holders' states and nodes", strings.Join(r.holders("%T%N"), " "), `\A(CANCELLED ?)+\z`)
		})
	}
}

func TestAllEndsWhenIdle(t *testing.T) {
	r := onSharedCluster(t).with("--hold", "1s")
	call := r.start("JOB=1:2", "log/x.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1", "at.2")
	keeper, sruns := r.keeper()
	r.wantEqual("srun processes", strconv.Itoa(len(sruns)), "4")
	r.write("open", "")
	call.want(0)
	r.awaitGone("the keeper and its sruns", append(sruns, keeper)...)
	r.await("the holder to end", func() bool { return len(r.liveJobs()) == 0 })
	r.wantEqual("files", fmt.Sprint(r.keeperFiles(), r.glob(".kaldiq")), "[] []")
	r.match("the holder", strings.Join(r.holders("%T"), " "), `\ACOMPLET(ED|ING)\z`)
}

func TestAKilledKeeperCostsNoTask(t *testing.T) {
	r := onSharedCluster(t).with("--hold", "1s", "--max-jobs-run", "2")
	call := r.start("JOB=1:6", "log/x.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1", "at.2")
	keeper, sruns := r.keeper()
	r.killAll(keeper)
	r.write("open", "")
	call.want(0)
	r.wantRuns(upTo(6))
	r.awaitGone("its sruns", sruns...)
}

// A login node's reaper kills them. The step is not told.
func TestAKilledSrunCostsOnlyItsTask(t *testing.T) {
	for retries, attempts := range []string{"1:lost 2:completed", "1:lost 1:completed 2:completed"} {
		t.Run(fmt.Sprint(retries, " retries"), func(t *testing.T) {
			r := onSharedCluster(t).holding().with("--max-jobs-run", "1", "--retries", strconv.Itoa(retries))
			r.script("job", `[[ -e pid.1 ]] || { trap 'sleep 1; exit 0' TERM; echo $$ >pid.1; while :; do sleep 0.1; done; }; ! grep -s VmRSS /proc/$(<pid.1)/status`)
			call := r.start("JOB=1:2", "log/x.JOB.log", "job")
			first := r.pidOf(1)
			_, sruns := r.keeper()
			r.killAll(sruns...)
			call.want(1-retries, `its srun was killed`)
			r.wantAttempts(attempts)
			if process.Alive(first) {
				t.Error("the task has outlived its call")
			}

			_, sruns = r.keeper()
			r.killAll(sruns...)
			r.start("log/idle.log", "true").want(0)
		})
	}
}

func (r *recipe) awaitCancelledHolder() {
	r.Helper()
	r.await("the keeper to end", func() bool { return len(r.keeperFiles()) == 0 })
	r.await("the holder to be cancelled", func() bool { return slices.Equal(r.holders("%T"), []string{"CANCELLED"}) })
}

func TestTheTaskOfARequeuedHolderRunsAgain(t *testing.T) {
	r := onSharedCluster(t).with("--hold", "1s")
	call := r.start("log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	r.slurm("scontrol", "requeuehold", r.holderOf("log/x.log"))
	r.awaitDeath(1)
	r.write("open", "")
	call.want(0)
	r.match("the first log", r.read("log/x.log.1"), `its held allocation was requeued`)
	r.wantAttempts("1:requeued 1:completed")
	r.awaitCancelledHolder()
}

func TestASuspendedHolderIsCancelledWhenIdle(t *testing.T) {
	r := onSharedCluster(t).with("--hold", "5s")
	r.start("log/x.log", "true").want(0)
	r.slurm("scontrol", "suspend", r.holderOf("log/x.log"))
	r.awaitCancelledHolder()
}

// suspend returns once the job's processes have stopped. scontrol does not wait for that, and a task could still begin.
func (r *recipe) suspend(job string) {
	r.Helper()
	r.slurm("scontrol", "suspend", job)
	node := r.slurm("squeue", "-h", "-j", job, "-o", "%N")
	r.shell(fmt.Sprintf(`pids=$(scontrol listpids %s %s | grep -Eo '^ *[0-9]+') || exit
		while ps -o stat=,comm= $pids | grep -v slurmstepd | grep -q '^[RS]'; do sleep 0.1; done`, job, node)).want(0)
}

func TestASuspendedTaskIsAwaitedOrEnded(t *testing.T) {
	t.Parallel()
	endings := map[string]func(r *recipe, call *invocation, job string){
		"resumed": func(r *recipe, call *invocation, job string) {
			r.write("open", "")
			r.slurm("scontrol", "resume", job)
			call.want(0)
		},
		"interrupted": func(_ *recipe, call *invocation, _ string) {
			call.signal(syscall.SIGTERM).want(143, `1 / 1 stopped`)
		},
		"cancelled after its client died": func(r *recipe, call *invocation, _ string) {
			call.signal(syscall.SIGKILL).want(-1)
			r.match("cancel", r.kaldiq("cancel").want(0).stdout.String(), `cancelled step`)
		},
	}
	for name, end := range endings {
		for _, backend := range []string{"hold", "step"} {
			t.Run(name+", "+backend, func(t *testing.T) {
				r := onSharedCluster(t).holding()
				if backend == "step" {
					r.inAllocation()
				}
				call := r.start("log/x.log", r.gate(), "1")
				r.awaitFiles("at.1")
				job := r.holderOf("log/x.log")
				r.suspend(job)
				end(r, call, job)
				r.awaitDeath(1)
				r.wantRuns("1")
			})
		}
	}
}

func TestSuspendedTimeDoesNotCountTowardsATasksLimit(t *testing.T) {
	r := onSharedCluster(t).holding()
	call := r.start("--task-timeout", "20s", "log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	time.Sleep(time.Second) // for its watcher to start the clock
	job := r.holderOf("log/x.log")
	r.suspend(job)
	time.Sleep(20 * time.Second)
	r.slurm("scontrol", "resume", job)
	time.Sleep(2 * time.Second) // for the watcher to end it, if it were to
	r.write("open", "")
	call.want(0)
	r.wantAttempts("1:completed")
}

func TestAHolderThatIsRequeuedAsItIsDismissedIsCancelled(t *testing.T) {
	r := onSharedCluster(t).with("--hold", "5s")
	r.start("log/x.log", "true").want(0)
	holder := r.holderOf("log/x.log")
	r.slurm("scancel", "--batch", "--signal=STOP", holder) // so that it ends only when the requeue wakes it
	r.await("its dismissal", func() bool { return len(r.glob(".kaldiq/hold.*/ready")) == 0 })
	r.slurm("scontrol", "requeuehold", holder)
	r.awaitCancelledHolder()
}

// Without cgroups, Slurm kills a step's processes one by one. A script may so outlive its worker, and exit 0.
const outlivesItsWorker = `echo $SLURM_JOB_ID.$SLURM_STEP_ID >step.$1; for i in {1..8}; do sleep 600 & done; : >at.$1; sleep 600; echo done`

func TestAKilledStepIsNeverASuccess(t *testing.T) {
	for _, client := range []string{"alive", "stopped and then killed"} {
		t.Run(client, func(t *testing.T) {
			r := onSharedCluster(t).holding()
			r.script("job", outlivesItsWorker)
			for range 3 {
				r.shell("rm -f at.* step.*").want(0)
				call := r.start("JOB=1:4", "log/x.JOB.log", "job", "JOB")
				r.awaitFiles("at.1", "at.2", "at.3", "at.4")
				if client != "alive" {
					call.signal(syscall.SIGSTOP)
				}
				r.shell("scancel -s KILL $(cat step.*)").want(0, anything)
				if client == "alive" {
					<-call.done
				} else {
					r.await("the steps to end", func() bool {
						return r.shell(`squeue -hs -o %i | grep -cFx "$(cat step.*)"; true`).want(0).stdout.String() == "0\n"
					})
					call.signal(syscall.SIGKILL).want(-1)
				}
				r.match("the verdicts", r.spawn("kaldiq", "list", "--verify", "--json").want(0, anything).stdout.String(), `"completed":0,`, `"running":0`)
				r.shell("! grep 'with status 0$' log/*").want(0)
			}
		})
	}
}

func TestTheKeeperIsTheUsersAlone(t *testing.T) {
	r := onSharedCluster(t).holding()
	r.env = append(r.env, "KALDIQ_RUNTIME_DIR="+r.dir+"/a folder whose path is too long for the address of a socket/runtime")
	r.shell(`mkdir "${KALDIQ_RUNTIME_DIR%/*}"`).want(0)
	holder := r.holderFor()
	keeper, sruns := r.keeper()
	r.shell("cd a*; find runtime -perm /077 ! -type s; stat -c %a runtime").want(0).wantOutput("700\n")
	r.shell(fmt.Sprintf(`for inode in $(readlink /proc/%d/fd/* | grep -oP 'socket:\[\K\d+'); do grep -qw $inode /proc/net/unix && echo unix || echo network; done | sort -u`, keeper)).
		want(0, anything).wantOutput("unix\n")
	check := r.spawn("kaldiq", "check")
	<-check.done
	r.match("check", check.stdout.String(), fmt.Sprintf(`process %d\b`, keeper), regexp.QuoteMeta(r.dir))
	r.match("cancel", r.spawn("kaldiq", "cancel").want(0, anything).stdout.String(), `\b`+holder+`\b`)
	if slices.ContainsFunc(append(sruns, keeper), process.Alive) {
		t.Errorf("kaldiq cancel has left some of the keeper %d and its sruns %v", keeper, sruns)
	}

	spoilers := []string{"chmod 750 runtime", "chmod 700 runtime; mv runtime real; ln -s real runtime"}
	if os.Getuid() == 0 {
		spoilers = append(spoilers, "rm runtime; mv real runtime; chown 65534 runtime")
	}
	for _, spoil := range spoilers {
		r.shell("cd a*; " + spoil).want(0)
		r.start("log/x.log", "true").want(0, `runtime is not a folder of yours with mode 0700; set KALDIQ_RUNTIME_DIR.*using sbatch`)
		r.wantEqual("the keeper's files", fmt.Sprint(r.keeperFiles()), "[]")
	}
}

func TestGPUsAreHeldOnlyIfAsked(t *testing.T) {
	r := onOwnCluster(t).holding().with("--gpu", "1")
	r.start("log/x.log", "true").want(0)
	r.wantLog("log/x.log", 0, `Slurm job \d+$`)

	r.with("--hold-gpus", "2").script("job", `echo $CUDA_VISIBLE_DEVICES >>gpus; exec gate $1`)
	r.gate()
	first := r.start("JOB=1:3", "log/x.JOB.log", "job", "JOB")
	r.awaitFiles("at.1", "at.2")
	r.match("the GPUs", r.read("gpus"), `\A(0\n1|1\n0)\n\z`)
	r.write("open", "")
	first.want(0)
	r.wantEqual("the holder", r.holderFor(), r.holderOf("log/x.1.log"))
	r.match("the holders' GPUs", strings.Join(r.holders("%b"), " "), `\A(gres.)?gpu:2\z`)
	r.match("status", r.spawn("kaldiq", "status").want(0, anything).stdout.String(), `^held allocation \d+: running, 2 CPUs and 2 GPUs on n2`)

	r.start("--gpu", "0", "log/x.log", "echo", "${CUDA_VISIBLE_DEVICES-none}").want(0)
	r.wantLog("log/x.log", 0, `^none$`)
	r.spawn("kaldiq", "cancel").want(0, anything)
	r.match("usage", r.spawn("kaldiq", "usage", "--json").want(0, anything).stdout.String(), `"idle_held_cpu_seconds":[0.]*[1-9]`, `"idle_held_gpu_seconds":[0.]*[1-9]`)
}

func TestNothingInTheStateFolderIsTrusted(t *testing.T) {
	r := onSharedCluster(t).holding()
	stranger := r.slurm("sbatch", "--parsable", "--hold", "--wrap", "true")
	defer r.slurm("scancel", stranger)
	r.write("victim/ready", "end\x00")
	r.write("victim/job", stranger)
	r.write(".kaldiq/hold.cccccccccccc/ready", "end\x00")
	r.write(".kaldiq/hold.cccccccccccc/job", stranger)
	r.shell(`cd .kaldiq; echo '{"Holders":[null,{"Name":"../victim"}]}' >ledger.$UID.$HOSTNAME; ln -s ../victim hold.aaaaaaaaaaaa
		mkdir hold.bbbbbbbbbbbb; mkfifo hold.bbbbbbbbbbbb/{ready,job}`).want(0)
	r.holderFor()
	r.shell(`for token in ../victim aaaaaaaaaaaa bbbbbbbbbbbb cccccccccccc; do
		echo '{"holder":{"job":"` + stranger + `","token":"kaldiq:'$token':"}}'; done >>$(echo q/*.jsonl)`).want(0)
	for _, subcommand := range []string{"status", "usage", "cancel"} {
		r.spawn("kaldiq", subcommand).want(0, anything)
	}
	r.wantEqual("the victim", r.read("victim/ready")+r.read("victim/job"), "end\x00"+stranger)
	r.wantEqual("the stranger", r.slurm("squeue", "-h", "-j", stranger, "-o", "%T"), "PENDING")
}
