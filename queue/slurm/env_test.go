package slurm

import (
	"slices"
	"strings"
	"testing"
)

func TestScrub(t *testing.T) {
	const kept = "PATH=/bin SLURM_CONF=c SLURM_CONF_SERVER=s SLURM_JWT=j SLURM_SACK_SOCKET=s SLURM_CLUSTERS=east SBATCH_ACCOUNT=a SBATCH_PARTITION=p"
	for env, want := range map[string]string{
		kept: kept,
		"SBATCH_WAIT= SBATCH_ARRAY_INX=1-2 SLURM_TIME_FORMAT=relative SLURM_EXIT_ERROR=0 SLURM_DEBUG_FLAGS=a":        "",
		"SLURM_ARRAY_TASK_ID=3 SLURM_RESTART_COUNT=1 SLURM_MEM_PER_CPU=1 SLURM_GET_USER_ENV=1 SLURM_EXPORT_ENV=PATH": "",
		"SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=0 SRUN_CPUS_PER_TASK=2 SLURMD_NODENAME=n1 HOME=/h":                      "HOME=/h",
		"CUDA_VISIBLE_DEVICES=0": "CUDA_VISIBLE_DEVICES=0", // outside a job, it is the user's own
	} {
		if got := strings.Join(scrub(strings.Fields(env)), " "); got != want {
			t.Errorf("%s: got %s, want %s", env, got, want)
		}
	}
}

func TestOurOwnCommandsAreNotSteered(t *testing.T) {
	filters := strings.Fields("SQUEUE_STATES=F SCANCEL_PARTITION=gpu SCONTROL_FEDERATION=1 SINFO_PARTITION=gpu SACCT_FORMAT=x SLURM_BITSTR_LEN=5")
	if got := QueryEnv(filters); !slices.Equal(got, []string{"SLURM_BITSTR_LEN=0"}) {
		t.Errorf("a query gets %q", got)
	}
	if got := srunEnv(strings.Fields("SLURM_CPU_BIND=mask_cpu:1 SLURM_HINT=nomultithread SRUN_CPUS_PER_TASK=9 A=1")); !slices.Equal(got, []string{"A=1"}) {
		t.Errorf("a slot's srun gets %q", got)
	}
}

func TestWithoutSecrets(t *testing.T) {
	env := []string{"KEY=s3cret", "EMPTY=", "A=1"}
	for flags, want := range map[string]string{
		"--export=ALL,KEY=s3cret":        "--export=ALL,KEY",
		"--export 'KEY=s3cret,A=1' -p a": "--export 'KEY,A' -p a",
		"--export=KEY=other,A=12,BA=1":   "--export=KEY=other,A=12,BA=1",
		"--comment=KEY=s3cret":           "--comment=KEY=s3cret",
	} {
		if got := WithoutSecrets(flags, env); got != want {
			t.Errorf("%s: got %s, want %s", flags, got, want)
		}
	}
}

func TestStepEnv(t *testing.T) {
	ours := []string{"A=ours", "B=ours", "C=ours"}
	const holderEnv = "SLURM_JOB_ID=7 SHLVL=2 A=holder B=login"
	for flag, want := range map[string]string{
		"": "ours ours ours", "--export=A": "ours login ", "--export=NONE": "holder login ",
		"--export=A,C=1": "ours login 1", "--export=ALL,C=1": "ours ours 1",
	} {
		plan, holder, env := planOf(t, flag), strings.Fields(holderEnv), map[string]string{}
		for _, pair := range plan.StepEnv(ours, plan.LoginEnv(holder)) {
			name, value, _ := strings.Cut(pair, "=")
			env[name] = value // as in os/exec, the last counts
		}
		if got := env["A"] + " " + env["B"] + " " + env["C"]; got != want || env["SLURM_JOB_ID"] != "" {
			t.Errorf("%s: got %q and job %q, want %q", flag, got, env["SLURM_JOB_ID"], want)
		}
		if got := strings.Join(holder, " "); got != holderEnv {
			t.Errorf("%s: the holder's environment has become %s", flag, got)
		}
	}
}
