package slurm

import (
	"slices"
	"strings"
	"testing"

	"kaldiq/queue"
)

func TestParseAllocation(t *testing.T) {
	const output = `JobId=78 ArrayJobId=77 ArrayTaskId=1 JobName=other
     Nodes=n9 CPU_IDs=0 Mem=100 GRES=

JobId=77 ArrayJobId=77 ArrayTaskId=2 JobName=x JobId=5
   NumNodes=4 NumCPUs=15
     Nodes=n[1-2] CPU_IDs=0-3,8 Mem=2048 GRES=gpu:a100:2(IDX:0,3)
     Nodes=n3 CPU_IDs=0-3 Mem=0 GRES_IDX=gpu(IDX:1)
     Nodes=n4 CPU_IDs=7 Mem=1024 GRES=
   MinCPUsNode=1
`
	want := []Node{{"n[1-2]", Amount{5, 2 * queue.GiB, 2}}, {"n3", Amount{4, 0, 1}}, {"n4", Amount{1, queue.GiB, 0}}}
	if got := parseShares(ownRecord(output, "77")); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEvenShare(t *testing.T) {
	for record, want := range map[string]Amount{
		"NumNodes=1 NumCPUs=4 MinMemoryCPU=512M Command=x\n   TresPerNode=gres:gpu:a100:2":           {4, 2 * queue.GiB, 2},
		"NumNodes=2 NumCPUs=8 MinMemoryNode=3G Command=x\n   TresPerJob=gres/gpu:4":                  {4, 3 * queue.GiB, 2},
		"NumNodes=2 NumCPUs=8 NumTasks=2 MinMemoryCPU=1G Command=x\n   TresPerTask=cpu=4,gres/gpu=1": {4, 4 * queue.GiB, 1},
	} {
		if got := evenShare(record, true); got != want || evenShare(record, false).Memory != 0 {
			t.Errorf("%s: got %+v", record, got)
		}
	}
}

func TestParseRelease(t *testing.T) {
	for output, want := range map[string]Release{
		"slurm 19.05.8\n": 1905, "slurm-wlm 21.08.5\n": 2108, "slurm 20.11.9": 2011, "Welcome!\nslurm 26.05.0-0rc1": 2605, "": 9999,
	} {
		if got := parseRelease(output); got != want {
			t.Errorf("%q: got %d, want %d", output, got, want)
		}
	}
}

func TestStepArgv(t *testing.T) {
	order := StepOrder{
		Job: "77", Node: "n1", Name: "acc", Amount: Amount{CPUs: 2, Memory: queue.GiB}, Gres: "gpu:1",
	}
	const want = "srun --jobid=77 --nodes=1 --ntasks=1 --job-name=acc --chdir=/ --export=NONE --propagate=NONE " +
		"--mpi=none --cpus-per-task=2 --exclusive --exact --nodelist=n1 --mem=1G --gres=gpu:1 bash x"
	if got := strings.Join(order.Argv(2205, []string{"bash", "x"}), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// An srun refuses a flag from a later release.
func TestStepFlagsByRelease(t *testing.T) {
	for _, release := range releases {
		for _, overlap := range []bool{false, true} {
			argv := StepOrder{Overlap: overlap}.Argv(release, nil)
			for flag, want := range map[string]bool{
				"--exclusive": !overlap, "--cpus-per-task=0": !overlap, "--overlap": overlap && release >= 2011, "--whole": overlap && release >= 2011,
				"--exact": !overlap && release >= 2108, "--gres=none": true, "--mem=0M": false,
			} {
				if slices.Contains(argv, flag) != want {
					t.Errorf("%d, overlap %v: %s should be there: %v", release, overlap, flag, want)
				}
			}
		}
	}
}

func TestClassifyStep(t *testing.T) {
	const noStep, noJob = "srun: error: Unable to create step for job 77: ", "srun: error: Unable to confirm allocation for job 77: "
	for want, texts := range map[StepFailure][]string{
		ControllerAway: {noJob + "Unable to contact slurm controller (connect failure)", noStep + "Socket timed out on send/recv operation"},
		AllocationOver: {
			noJob + "Invalid job id specified", "srun: error: Slurm job 77 has expired", noStep + "Job/step already completing or completed",
			noStep + "Step limit reached for this job",
			"srun: Job 77 step creation temporarily disabled, retrying (Requested nodes are busy)\n" + noStep + "Job/step already completing or completed",
		},
		Shortage: {
			"", "fork/exec /usr/bin/srun: too many open files", "srun: fatal: pthread_create error Resource temporarily unavailable",
			noStep + "Memory required by task is not available",
		},
		StepsForbidden: {"srun is not for login nodes", noStep + "Access/permission denied"},
	} {
		for _, stderr := range texts {
			if got := ClassifyStep(stderr); got != want {
				t.Errorf("%q: got %d, want %d", stderr, got, want)
			}
		}
	}
}
