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

func TestQueryEnvHasNoFilters(t *testing.T) {
	filters := []string{"SQUEUE_STATES", "SCANCEL_PARTITION", "SCONTROL_FEDERATION", "SINFO_PARTITION", "SLURM_BITSTR_LEN"}
	for _, name := range filters {
		t.Setenv(name, "5")
	}
	got := slices.DeleteFunc(queryEnv(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return !slices.Contains(filters, name)
	})
	if !slices.Equal(got, []string{"SLURM_BITSTR_LEN=0"}) {
		t.Errorf("got %q", got)
	}
}

func TestStepEnv(t *testing.T) {
	t.Setenv("A", "ours")
	t.Setenv("B", "ours")
	t.Setenv("C", "ours")
	const holderEnv = "SLURM_JOB_ID=7 SHLVL=2 A=holder B=login"
	for flag, want := range map[string]string{
		"": "ours ours ours", "--export=A": "ours login ", "--export=NONE": "holder login ",
		"--export=A,C=1": "ours login 1", "--export=ALL,C=1": "ours ours 1",
	} {
		plan, holder, env := planOf(t, flag), strings.Fields(holderEnv), map[string]string{}
		for _, pair := range plan.StepEnv(plan.LoginEnv(holder)) {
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
