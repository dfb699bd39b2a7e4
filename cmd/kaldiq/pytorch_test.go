package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// These tests train with the real PyTorch and Lightning, on CPUs and over loopback.

// withPyTorch puts TORCH_BIN on the recipe's PATH, or skips the test.
func (r *recipe) withPyTorch() *recipe {
	r.Helper()
	if os.Getenv("TORCH_BIN") == "" {
		r.Skip("set TORCH_BIN to the bin folder of a Python that has PyTorch and Lightning")
	}
	var path string
	for _, pair := range r.env {
		if value, found := strings.CutPrefix(pair, "PATH="); found {
			path = value
		}
	}
	// The lab's nodes have names that only Slurm knows.
	r.env = slices.Concat(r.env, []string{"PATH=" + os.Getenv("TORCH_BIN") + ":" + path, "MASTER_ADDR=127.0.0.1", "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"})
	r.cmd, r.extraPatience = append(r.cmd, "--mem", "8G"), 4*patience
	return r
}

// lightning takes its number of devices and of steps. In a first run, it goes no further than step 5.
const lightning = `import os, sys, time, torch, lightning as L
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def on_train_start(self):
        print(f"rank {self.global_rank} of {self.trainer.world_size} starts at step {self.global_step}\n", end="", flush=True)
    def on_train_batch_start(self, *_):
        while self.global_step == 5 and "SLURM_RESTART_COUNT" not in os.environ and not self.trainer.received_sigterm:
            open("at.5", "w")
            time.sleep(0.1)
    def training_step(self, batch):
        return self.layer(batch).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
trainer = L.Trainer(default_root_dir="exp", devices=int(sys.argv[1]), max_steps=int(sys.argv[2]), enable_progress_bar=False, enable_checkpointing=False, logger=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(64, 4), num_workers=2))
print(f"trained to step {trainer.global_step}\n", end="")
`

func TestPyTorchLightningGoesOnAfterItsWarning(t *testing.T) {
	r := onSharedCluster(t).withPyTorch().with(warned...)
	r.write("train.py", lightning)
	call := r.start("--continue", "2", "log/x.log", "python", "train.py", "1", "9")
	r.awaitFiles("at.5")
	r.warnNow("USR1")
	call.want(0, `continuing`)
	r.wantAttempts("1:time_limit 1:completed")
	if saves := regexp.MustCompile(`Handling auto-requeue`).FindAllString(r.read("log/x.log.1"), -1); len(saves) != 1 {
		t.Errorf("%d processes saved, want 1:\n%s", len(saves), r.read("log/x.log.1"))
	}
	r.wantLog("log/x.log", 0, `^rank 0 of 1 starts at step 5$`, `^trained to step 9$`)
}

func TestPyTorchLightningStartsTwoRanks(t *testing.T) {
	r := onOwnCluster(t).withPyTorch()
	r.write("train.py", lightning)
	r.start("--gpu", "2", "log/x.log", "python", "train.py", "2", "3").want(0)
	r.wantLog("log/x.log", 0, `^rank 0 of 2 `, `^rank 1 of 2 `, `trained to step 3`)
}

func TestPyTorchRankThatDiesEndsTheTraining(t *testing.T) {
	r := onSharedCluster(t).withPyTorch()
	r.write("train.py", `import os, signal, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
if dist.get_rank() == 1:
    os.kill(os.getpid(), signal.SIGSEGV)
dist.all_reduce(torch.ones(1))
`)
	r.start("--num-nodes", "2", "--time", "60", "--continue", "1", "log/x.log", "srun", "torchrun", "--nnodes", "2",
		"--rdzv-backend", "c10d", "--rdzv-endpoint", "localhost:$((10000+$$%10000))", "train.py").want(1, `exit status 1`, `rank +: 1 `, `SIGSEGV`, `!rank +: 0 `)
	r.wantAttempts("1:exit")
}
