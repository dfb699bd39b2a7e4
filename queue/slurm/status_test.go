package slurm

import (
	"strings"
	"testing"

	"kaldiq/queue"
)

func TestPhases(t *testing.T) {
	for want, states := range map[queue.Phase]string{
		queue.Waiting: "PENDING REQUEUE_HOLD SPECIAL_EXIT RESV_DEL_HOLD",
		queue.Active: "RUNNING SUSPENDED STAGE_OUT CONFIGURING EXPEDITING RESIZING REQUEUED REQUEUE_FED REQUEUED_CRON " +
			"STOPPED REVOKED SIGNALING ? FROM_A_LATER_RELEASE",
		queue.Ending: "COMPLETING",
		queue.Over:   "COMPLETED FAILED CANCELLED TIMEOUT OUT_OF_MEMORY NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE",
	} {
		for state := range strings.FieldsSeq(states) {
			// 0:0 is what most of them have, and must not pass for success.
			got := Record{State: state}.Status()
			if got.Phase != want || (got.Cause != queue.NoCause) != (want == queue.Over && state != "COMPLETED") {
				t.Errorf("%s: got %+v, want phase %d", state, got, want)
			}
		}
	}
}

func TestCauses(t *testing.T) {
	for _, c := range []struct {
		state, reason string
		signal        int
		want          queue.Cause
		wantSignal    int
	}{
		{"FAILED", "NonZeroExitCode", 0, queue.Exited, 0},
		{"FAILED", "JobLaunchFailure", 9, queue.Exited, 9},       // up to 22.05
		{"FAILED", "RaisedSignal:9(Killed)", 9, queue.Exited, 9}, // from 23.02
		{"FAILED", "JobLaunchFailure", 53, queue.Setup, 0},
		{"FAILED", "BadConstraints", 1, queue.Exited, 0}, // not SIGHUP
		{"CANCELLED", "None", 15, queue.Cancelled, 15},
		{"TIMEOUT", "TimeLimit", 15, queue.TimeLimit, 15},
		{"DEADLINE", "DeadLine", 1, queue.Stuck, 1},
		{"OUT_OF_MEMORY", "OutOfMemory", 125, queue.OutOfMemory, 125},
		{"NODE_FAIL", "NodeDown", 1, queue.NodeFailure, 1},
		{"BOOT_FAIL", "None", 1, queue.NodeFailure, 1},
		{"PREEMPTED", "None", 0, queue.Preempted, 0},
		{"COMPLETING", "TimeLimit", 0, queue.TimeLimit, 0},
		{"COMPLETING", "NodeDown", 0, queue.NodeFailure, 0},
		{"COMPLETING", "NonZeroExitCode", 0, queue.Exited, 0},
		{"COMPLETING", "None", 125, queue.OutOfMemory, 125},
		{"RUNNING", "OutOfMemory", 125, queue.NoCause, 125}, // left from an earlier run
	} {
		if got := (Record{State: c.state, Reason: c.reason, Signal: c.signal}).Status(); got.Cause != c.want || got.Signal != c.wantSignal {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestOutlook(t *testing.T) {
	for _, c := range []struct {
		want    Outlook
		held    bool
		reasons string
	}{
		{Ordinary, false, "None|Priority|Resources|Dependency|BeginTime|JobArrayTaskLimit|Licenses|Prolog|Cleaning|FedJobLock|" +
			"QOSMaxJobsPerUserLimit|AssocMaxJobsLimit"},
		{Ordinary, false, "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions"},
		{MayClear, false, "PartitionDown|PartitionInactive|ReqNodeNotAvail, UnavailableNodes:n1|Reservation|Constraints|" +
			"QOSUsageThreshold|" +
			"QOSGrpCpuLimit|AssocGrpBillingMinutes|QOSMaxNodePerUserLimit|MaxCpuPerAccount|FromALaterRelease"},
		{HeldByPerson, true, "JobHeldUser|JobHeldAdmin|job requeued in held state|job requeued in special exit state|None|BeginTime"},
		{Never, true, "launch failed requeued held|user env retrieval failed requeued held|JobHoldMaxRequeue|BadConstraints|" +
			"launch failure limit exceeded requeued held|BurstBufferOperation|Reservation night was deleted|Reservation night is invalid"},
		{Never, false, "DependencyNeverSatisfied|PartitionTimeLimit|PartitionNodeLimit|PartitionConfig|MaxMemPerLimit|" +
			"InvalidAccount|InvalidQOS|AccountNotAllowed|QOSNotAllowed|Job's QOS not permitted to use this partition (gpu allows high not low)|" +
			"uid 1000 not in group permitted to use this partition (gpu)|QOSMaxWallDurationPerJobLimit|AssocMaxCpuPerJobLimit|" +
			"QOSMaxGRESPerNode|QOSMinGRES"},
	} {
		for reason := range strings.SplitSeq(c.reasons, "|") {
			if got := (Record{State: "PENDING", Reason: reason, Held: c.held}).Outlook(); got != c.want {
				t.Errorf("%s: got %d, want %d", reason, got, c.want)
			}
			if got := (Record{State: "RUNNING", Reason: reason, Held: c.held}).Outlook(); got != NotWaiting {
				t.Errorf("%s, but running: got %d", reason, got)
			}
		}
	}
}

func TestAnnotate(t *testing.T) {
	const cancelled = "slurmstepd: error: *** JOB 77 ON n1 CANCELLED AT 2026-01-02T03:04:05"
	for _, c := range []struct {
		notes  string
		before queue.Cause
		want   queue.JobStatus
	}{
		{"", queue.NoCause, queue.JobStatus{}},
		{cancelled + " ***", queue.NoCause, queue.JobStatus{Cause: queue.Cancelled}},
		{cancelled + " DUE to SIGNAL Terminated ***", queue.NoCause, queue.JobStatus{Cause: queue.Cancelled}}, // from 25.05
		{cancelled + " DUE TO TIME LIMIT ***", queue.NoCause, queue.JobStatus{Cause: queue.TimeLimit}},
		{cancelled + " DUE TO PREEMPTION ***", queue.Exited, queue.JobStatus{Cause: queue.Preempted}},
		{cancelled + " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***", queue.NoCause, queue.JobStatus{Cause: queue.NodeFailure}},
		{cancelled + " ***", queue.TimeLimit, queue.JobStatus{Cause: queue.TimeLimit}},
		{
			"slurmstepd: error: StepId=77.batch exceeded memory limit (2097152 > 1048576), being killed\n" + cancelled + " ***",
			queue.Cancelled, queue.JobStatus{Cause: queue.OutOfMemory, Peak: 2 * queue.MiB},
		},
		{"slurmstepd: error: Exceeded job memory limit", queue.Exited, queue.JobStatus{Cause: queue.OutOfMemory}},
		{"error: Detected 1 oom-kill event(s) in step 77.batch cgroup.", queue.NoCause, queue.JobStatus{Cause: queue.OutOfMemory}},
		{"error: Detected 1 oom_kill event in StepId=77.batch.", queue.Exited, queue.JobStatus{Cause: queue.OutOfMemory}},
		{"error: execve(): bash: No such file\n", queue.Exited, queue.JobStatus{Cause: queue.Exited, Fault: queue.NoBash, Detail: "execve(): bash: No such file"}},
	} {
		if got := Annotate(queue.JobStatus{Cause: c.before}, c.notes); got != c.want {
			t.Errorf("%q: got %+v, want %+v", c.notes, got, c.want)
		}
	}
}
