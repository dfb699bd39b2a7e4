package slurm

import (
	"slices"
	"strings"
	"testing"
)

func TestBeyondAHolder(t *testing.T) {
	for line, want := range map[string]string{
		"-A a -p b -q c -C x -w n1 -x n2 --export=PATH -k --no-kill --nice=5 --hint=nomultithread": "",
		"-N1 -c4 --mem=1G -t 5 --gres=gpu:a100:2 --mail-user=me --mail-type=NONE --requeue":        "",
		"--container=/c": "--container", "--container-image ubuntu": "--container-image", "--mail-type=FAIL": "--mail-type",
		"--exclusive": "--exclusive", "--hint=memory_bound": "--hint", "--gres-flags=enforce-binding": "--gres-flags",
		"-N2": "-N2", "-n 2": "--ntasks", "--mem=0": "--mem", "-t soon": "-t",
		"--gres=shard:1": "--gres=shard:1", "--gres=nic:1 --gpus=1": "--gres=nic:1,gpu:1", "--gres=gpumem:8G": "--gres=gpumem:8G",
	} {
		if got := planOf(t, line).BeyondAHolder(nil); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	for pair, want := range map[string]string{
		"SBATCH_CONTAINER=/c": "SBATCH_CONTAINER", "SLURM_HINT=memory_bound": "SLURM_HINT", "SBATCH_ACCOUNT=a": "", "SBATCH_REQUEUE=1": "",
	} {
		if got := planOf(t, "").BeyondAHolder([]string{pair}); got != want {
			t.Errorf("%s: got %q, want %q", pair, got, want)
		}
	}
}

func TestOnlyCallsForOneKindOfGPUShareAHolder(t *testing.T) {
	for lines, want := range map[string]bool{
		"--gres=gpu:1|--gpus=2": true, "--gres=gpu:a100|--gres=gpu:a100:2": true, "--gres=gpu:0|": true,
		"--gres=gpu:a100|--gres=gpu:a30": false, "--gpus=a100:1|--gpus=1": false, "--gres=gpu|": false,
	} {
		one, other, _ := strings.Cut(lines, "|")
		if got := slices.Equal(planOf(t, one).Shared(nil), planOf(t, other).Shared(nil)); got != want {
			t.Errorf("%s: got %t", lines, got)
		}
	}
}
