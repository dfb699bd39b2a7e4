package runner

import (
	"math"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue/slurm"
)

// standing is what Slurm says of the runner's own job. It is zero if Slurm is silent.
type standing struct {
	running, preempted, timedOut bool
	restarts                     int
	left                         time.Duration
}

func (r *runner) standing() standing {
	id, _, _ := strings.Cut(r.slurmJob, ".")
	fields := strings.Fields(r.askSlurm("squeue", "-h", "-t", "all", "-j", id, "-O", "State:20,PreemptTime:30,RestartCnt:12,TimeLeft:20,Reason:20"))
	if len(fields) < 5 {
		return standing{}
	}
	s := standing{running: fields[0] == "RUNNING", preempted: strings.Contains(fields[1], ":"), timedOut: fields[4] == "TimeLimit"}
	s.restarts, _ = strconv.Atoi(fields[2])
	if s.left, _ = slurm.ParseTime(fields[3]); fields[3] == "UNLIMITED" { // past its limit it is INVALID
		s.left = math.MaxInt64
	}
	return s
}
