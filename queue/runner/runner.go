// Package runner runs tasks, in the same way in batch jobs, in slots and on this machine. It is
// this program, started with a hidden flag. The package also has what the client needs to start one and talk to it.
package runner

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/process"
)

// Spec is what is the same for all of a call's tasks.
type Spec struct {
	Job queue.Job
	// Work is the call's work folder.
	Work string
	// Programs is where the nodes find the runner. It is empty for local tasks.
	Programs Programs
}

// NewSpec leaves out the job's tasks, of which each order has its own.
func NewSpec(job *queue.Job, work *folder.Work, programs Programs) Spec {
	spec := Spec{Job: *job, Work: work.Dir, Programs: programs}
	spec.Job.Tasks = nil
	return spec
}

// encode is for what the client hands to a runner of the same build. Unlike JSON, gob keeps text that is not UTF-8.
func encode[Message permitFile | session](message Message) []byte {
	var out bytes.Buffer
	_ = gob.NewEncoder(&out).Encode(message) // these types always encode
	return out.Bytes()
}

func decode[Message permitFile | session](content []byte) (message Message, err error) {
	err = gob.NewDecoder(bytes.NewReader(content)).Decode(&message)
	return message, err
}

// The hidden flags are followed by a role, its one argument, and the soft limit on address space that commands are to have.
const (
	guardFlag  = "--guard-runner"
	runnerFlag = "--runner"
)

// role is what a runner is started for.
type role string

const (
	inJob   role = "job"   // the permit
	inSlot  role = "slot"  // how many seconds to wait for a call
	onHost  role = "local" // the work folder, by which a later client knows it
	inSteps role = "steps" // see signalSteps
)

// Main runs a runner and exits, if that is what the program's arguments ask for.
func Main() {
	if len(os.Args) < 5 || os.Args[1] != guardFlag && os.Args[1] != runnerFlag {
		return
	}
	// A node may have hundreds of runners, and their memory counts against their tasks'.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(25)
	status, err := play(role(os.Args[2]), os.Args[3], os.Args[4])
	if err != nil {
		fmt.Fprintln(os.Stderr, "kaldiq:", err)
		status = 1
	}
	os.Exit(status)
}

// heeded lists the signals that are passed on to a task, and never end its runner.
func heeded() []os.Signal {
	signals := []os.Signal{
		syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGXCPU,
	}
	for realTime := syscall.Signal(35); realTime <= 64; realTime++ {
		signals = append(signals, realTime)
	}
	return signals
}

// guard runs the runner. On a node it also heeds SIGURG, which find.bash has told Go not to use for itself.
func guard(as role) (status int, err error) {
	signals := heeded()
	if callers, told := strings.CutSuffix(os.Getenv("GODEBUG"), ",asyncpreemptoff=1"); told && as != onHost {
		signals = append(signals, syscall.SIGURG)
		if err = os.Unsetenv("GODEBUG"); callers != "" {
			err = os.Setenv("GODEBUG", callers)
		}
	}
	if err != nil {
		return 0, err
	}
	return process.Guard(slices.Concat([]string{runnerFlag}, os.Args[2:]), signals, as == onHost)
}

func play(as role, argument, addressSpace string) (status int, err error) {
	if os.Args[1] == guardFlag {
		removeIfCopy(os.Args[0])
	}
	switch {
	case as == inSteps:
		return 0, signalSteps(argument)
	case os.Args[1] == guardFlag:
		return guard(as)
	}
	r := &runner{role: as, addressSpace: addressSpace, signals: make(chan os.Signal, 64), complaints: os.Stderr}
	// Ignoring the others would have commands ignore them too.
	signal.Notify(r.signals, append(heeded(), syscall.SIGPIPE)...)
	r.tree = process.Guarded(os.Args[len(os.Args)-1], r.signals)
	defer r.tree.DismissHelpers()
	if r.node, _ = os.Hostname(); as != onHost {
		r.node, r.cgroup = cmp.Or(os.Getenv("SLURMD_NODENAME"), r.node), findCgroup("/proc/self/cgroup", "/sys/fs/cgroup")
	}
	if as == inJob {
		return r.runJob(argument)
	}
	return r.serve(argument), nil
}

// runner is the state of one job or slot. It belongs to one goroutine.
type runner struct {
	role role
	tree *process.Tree
	// signals has those to the guard, as Slurm's warning is, and those to the runner itself, which are to all of the job's processes.
	signals chan os.Signal
	// orders are a slot's. In the middle of a task, any order or their end stops it.
	orders     <-chan slotOrder
	complaints io.Writer

	// node and slurmJob are for the log's first line.
	node, slurmJob string
	cgroup         cgroup
	addressSpace   string
	marks          *pipe
	// sumsMemory is what killsBySummedMemory said, if it has been asked.
	sumsMemory *bool
	// terminated says that the runner is to end after this task, and warned that its job's time is short.
	terminated, warned bool

	call
}

// call is the one that a runner is serving.
type call struct {
	Spec
	work *folder.Work
	env  environment
	// named are the paths that NFS may have cached as missing.
	named []string
}

func (r *runner) take(spec Spec, env environment) {
	// The caller's shell options would make "a; b" stop at a, say.
	env = env.without("SHELLOPTS", "BASHOPTS").with("PWD=" + spec.Job.Dir)
	if env.get("CUDA_VISIBLE_DEVICES") == "NoDevFiles" {
		env = env.without("CUDA_VISIBLE_DEVICES")
	}
	r.call = call{Spec: spec, work: &folder.Work{Dir: spec.Work}, env: env}
	if r.role != onHost {
		r.named = folder.NamedPaths(&r.Job)
	}
}

// complain says why a task could not be claimed or its result written, unless its client has seen to that.
func (r *runner) complain(err error) {
	if !errors.Is(err, folder.ErrRevoked) {
		fmt.Fprintf(r.complaints, "kaldiq: on %s: %v\n", r.node, err)
	}
}
