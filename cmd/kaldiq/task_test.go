package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"kaldiq/queue/journal"
	"kaldiq/queue/process"
	"kaldiq/queue/slurm/slurmtest"
)

// TestWhatSurroundsATask is about a task's container, its processes and its end, on every backend.
func TestWhatSurroundsATask(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"local", "slurm", "step", "hold"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			var cluster *slurmtest.Cluster
			switch backend {
			case "slurm":
				cluster = slurmtest.Shared(t)
			case "step", "hold":
				cluster = slurmtest.Start(t)
			}
			for name, test := range surroundings {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					switch r := newRecipe(t, cluster); backend {
					case "step":
						test(r.inAllocation("-n2"))
					case "hold":
						test(r.holding())
					default:
						test(r.with("--backend", backend))
					}
				})
			}
		})
	}
}

// container is a wrapper inside which the folder "inside" has the file "proof". It dies of a SIGTERM, and takes all that is in it along.
func (r *recipe) container() string {
	r.Helper()
	slurmtest.Need(r, "bwrap")
	r.write("image/proof", "from the image\n")
	r.write("inside/.keep", "")
	wrapper := fmt.Sprintf("bwrap --dev-bind / / --unshare-pid --proc /proc --die-with-parent --ro-bind '%[1]s/image' '%[1]s/inside'", r.dir)
	r.mustBePossible("user namespaces", "bash", "-c", wrapper+" true")
	return wrapper
}

// awaitTraining waits for the trainer, and for the client to know of it: a job that seems to be waiting is just cancelled.
func (r *recipe) awaitTraining() {
	r.Helper()
	r.awaitFiles("at.1")
	r.await("the client to see it", func() bool {
		return len(r.submissions()) == 0 || slices.ContainsFunc(r.records(), func(record journal.Record) bool { return record.Running != nil })
	})
}

var surroundings = map[string]func(*recipe){
	"a wrapper has path.sh and the whole pipeline inside it": func(r *recipe) {
		wrapper := r.container()
		r.write("path.sh", `SAW=$(cat inside/proof)`)
		r.start("--wrapper", wrapper, "JOB=1:2", "log/x.JOB.log", "echo", "$SAW", "|", "cat", "-", "inside/proof", ";", "exit", "$((JOB*7-7))").want(7, `1 / 2 failed`)
		r.wantLog("log/x.1.log", 0, `^from the image\nfrom the image$`)
		r.start("--wrapper", wrapper, "log/x.log", "bash", "-c", `kill -SEGV \$\$`).want(139, `SIGSEGV`)
		r.start("--wrapper", "no-such-wrapper --nv", "log/x.log", "true").want(127, `^    bash: .*no-such-wrapper: not found`)
		r.shell(`echo proof | ` + r.mapCmd() + ` --wrapper "` + wrapper + `" -- cat inside/{}`).want(0).wantOutput("from the image\n")
		r.write("path.sh", `exit 0`)
		r.start("--wrapper", wrapper, "log/x.log", "true").want(1, `path.sh exited`)
	},
	"a wrapper's success needs proof that it ran the command": func(r *recipe) {
		r.start("--wrapper", "true", "log/x.log", "exit", "3").want(1, `wrapper`)
		r.wantLog("log/x.log", 1)
		r.start("--wrapper", `bash -c 'exec "$@" 3>&-' -`, "log/x.log", "true").want(0)
		r.start("--wrapper", r.container()+" --ro-bind q '"+r.dir+"/q' env -i", "log/x.log", "true").want(0)
	},
	"a command in a wrapper has its time to save": func(r *recipe) {
		call := r.start("--wrapper", r.container(), "--grace", "1m", "log/x.log", r.trainer(), "TERM", "9", "1")
		r.awaitTraining()
		call.signal(syscall.SIGINT).want(130, anything)
		r.match("the log", r.read("log/x.log"), `^saved$`)
	},
	"path.sh may start the script again in a container": func(r *recipe) {
		if r.isLocal() { // which reads path.sh only then
			r.with("--wrapper", "env")
		}
		r.write("path.sh", `[ -e inside/proof ] || exec `+r.container()+` bash "$0" "$@"`)
		r.start("JOB=1:2", "log/x.JOB.log", "echo", "JOB", ">>runs", ";", "cat", "inside/proof", ";", "exit", "$((JOB*3-3))").want(3, `1 / 2 failed`)
		r.wantRuns("1 2")
		r.wantLog("log/x.1.log", 0, `^from the image$`)
	},
	"--grace may be longer than Slurm's": func(r *recipe) {
		call := r.start("--grace", "2m", "log/x.log", r.trainer(), "TERM", "9", "8")
		r.awaitTraining()
		call.signal(syscall.SIGTERM).want(143, anything)
		r.match("the log", r.read("log/x.log"), `^saved\n# kaldiq error: stopped`)
	},
	"--grace ends a command that saves too slowly": func(r *recipe) {
		call := r.start("--grace", "1s", "log/x.log", r.trainer(), "TERM", "9", "1000")
		r.awaitTraining()
		r.spawn("kaldiq", "cancel").want(0, anything)
		call.want(1, `cancel`)
		r.awaitDeath(1)
	},
	"--grace follows a timeout": func(r *recipe) {
		r.start("--grace", "1m", "--task-timeout", "8s", "log/x.log", r.trainer(), "TERM", "9", "5").want(124, `--task-timeout`)
		r.wantLog("log/x.log", 124, `^saved$`)
	},
	"an attempt's children are gone before the next begins": func(r *recipe) {
		r.script("job", `if mkdir tried.$1; then
				(trap '' TERM; exec sleep 200) & echo $! >child.$1
				setsid sleep 200 & echo $! >daemon.$1
				sleep 0.3; kill -KILL $$
			fi
			! grep -s VmRSS /proc/{$(<child.$1),$(<daemon.$1)}/status | grep .`)
		r.start("--pack", "2", "--retries", "1", "--grace", "1s", "JOB=1:2", "log/x.JOB.log", "job", "JOB").want(0, `retrying`)
	},
	"only here do a success's children stay": func(r *recipe) {
		r.start("log/x.log", "sleep", "200", "&", "echo", "$!", ">pid.1").want(0)
		if pid := r.pidOf(1); process.Alive(pid) != r.isLocal() {
			r.Errorf("the child lives: %v", process.Alive(pid))
		} else if r.isLocal() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	},
	"the range may have a name that is in our own text": func(r *recipe) {
		for _, name := range []string{"n", "q", "e"} {
			r.start(name+"=1:2", "o/"+name+".txt", "pwd").want(0)
			r.wantLog("o/2.txt", 0, "^"+r.dir+"$")
		}
	},
	"bash's errors name the command's own line": func(r *recipe) {
		r.write("path.sh", "true\n")
		r.start("log/x.log", "no-such-program").want(127, `^    bash: line 1: no-such-program: command not found$`)
		r.start("log/x.log", "echo", ")").want(2, `^    bash: .*line 1: syntax error`)
		r.shell(`echo 1 | `+r.mapCmd()+` -- bash -c 'kill -KILL $$'`).want(137, `killed`, `!runner.sh`)
	},
}

func TestATaskHasTheCallersPathWhateverSbatchIsToldToExport(t *testing.T) {
	r := onSharedCluster(t)
	r.script("tool", "echo found")
	r.spawn("SBATCH_EXPORT=NONE", "kaldiq", "log/x.log", "tool").want(0)
	r.wantLog("log/x.log", 0, `^found$`)
}

func TestAWarningPassesAWrapper(t *testing.T) {
	r := onSharedCluster(t).with(warned...)
	call := r.start("--wrapper", r.container(), "log/x.log", r.trainer(), "USR1", "9", "1")
	r.awaitFiles("at.1")
	r.warnNow("USR1")
	call.want(124, `warning`)
	r.wantLog("log/x.log", 124, `^saved$`)
}

func TestACommandOutlivesAWrapperThatSlurmHasEnded(t *testing.T) {
	r := onOwnCluster(t, "KillWait=60")
	call := r.start("--wrapper", strings.Replace(r.container(), "--die-with-parent", "", 1), "log/x.log", r.trainer(), "TERM", "9", "2")
	r.awaitFiles("at.1")
	r.slurm("scancel", r.job())
	call.want(1, `cancelled`)
	r.wantLog("log/x.log", 1, `^saved$`)
}

// withGPUs is a machine that lists this many, and has a command that notes its own and waits for "open".
func withGPUs(t *testing.T, count int) *recipe {
	t.Helper()
	t.Parallel()
	r := newRecipe(t, nil).with("--backend", "local")
	r.env = append(r.env, "KALDIQ_RUNTIME_DIR="+r.dir+"/runtime")
	r.script("nvidia-smi", fmt.Sprintf(`for ((i = 0; i < %d; i++)); do echo "GPU $i: Pretend (UUID: GPU-$i)"; done`, count))
	r.script("compute", `devices=(${CUDA_VISIBLE_DEVICES//,/ })
		mkdir "${devices[@]/#/using.}" || exit
		trap 'sleep 1; rmdir "${devices[@]/#/using.}"; exit 1' TERM
		echo $CUDA_VISIBLE_DEVICES >gpus.$1; : >at.$1
		until [[ -e open ]]; do sleep 0.1; done
		sleep 0.2; rmdir "${devices[@]/#/using.}"`)
	return r
}

func TestLocalTasksHaveTheirOwnGPUs(t *testing.T) {
	r := withGPUs(t, 4)
	call := r.start("--gpu", "2", "JOB=1:4", "log/x.JOB.log", "compute", "JOB")
	r.awaitFiles("at.1", "at.2")
	r.match("devices", r.read("gpus.1")+r.read("gpus.2"), `^0,1$`, `^2,3$`)
	r.write("open", "")
	call.want(0)
	r.shell(`seq 6 | ` + r.mapCmd() + ` --gpu 1 -- compute`).want(0)
	r.start("--gpu", "5", "log/x.log", "true").want(125, `--gpu 5 asks for more GPUs than the 4 that nvidia-smi lists`)
	r.start("log/x.log", "test", "-z", "${CUDA_VISIBLE_DEVICES+set}").want(0)
}

func TestLocalGPUsComeFromTheCallersList(t *testing.T) {
	r := withGPUs(t, 8)
	r.env = append(r.env, "CUDA_VISIBLE_DEVICES=5,GPU-3")
	call := r.start("--gpu", "1", "JOB=1:3", "log/x.JOB.log", "compute", "JOB")
	r.awaitFiles("at.1", "at.2")
	r.match("devices", r.read("gpus.1")+r.read("gpus.2"), `^5$`, `^GPU-3$`)
	r.write("open", "")
	call.want(0)
	r.start("--gpu", "3", "log/x.log", "true").want(125, `than the 2 that CUDA_VISIBLE_DEVICES lists`)
}

func TestLocalCallsShareTheGPUs(t *testing.T) {
	r := withGPUs(t, 2)
	var calls []*invocation
	for n := range strings.FieldsSeq("1 2 3 4 5") {
		calls = append(calls, r.start("--gpu", "1", "log/"+n+".log", "compute", n))
	}
	r.awaitFiles("using.0", "using.1")
	r.write("open", "")
	for _, call := range calls {
		call.want(0, anything)
	}
	// A call that a task makes has that task's devices to give.
	r.start("--gpu", "2", "log/x.log", "run.pl", "--gpu", "1", "N=6:8", "log/inner.N.log", "compute", "N").want(0)
}

func TestAKilledCallFreesItsGPUsOnceItsTaskHasGone(t *testing.T) {
	r := withGPUs(t, 1)
	first := r.start("--gpu", "1", "--grace", "1m", "a/x.log", "compute", "1")
	r.awaitFiles("at.1")
	second := r.start("--gpu", "1", "b/x.log", "compute", "2")
	first.signal(syscall.SIGKILL)
	r.await("the second call's task", func() bool { return r.read("gpus.2") != "" || !second.running() })
	r.write("open", "")
	second.want(0, anything)

	// A child that a success has left keeps no device.
	r.start("--gpu", "1", "c/x.log", "sleep", "200", "&", "echo", "$!", ">pid.1").want(0)
	r.start("--gpu", "1", "c/x.log", "kill", "$(<pid.1)").want(0)
}

func TestWithNoGPUListedLocalTasksTakeTurns(t *testing.T) {
	r := withGPUs(t, 0)
	r.script("alone", `mkdir busy && sleep 0.2 && rmdir busy && [[ ! ${CUDA_VISIBLE_DEVICES+set} ]]`)
	r.start("--gpu", "1", "JOB=1:3", "log/x.JOB.log", "alone").want(0, `nvidia-smi lists no GPU, so tasks run one at a time`)
}
