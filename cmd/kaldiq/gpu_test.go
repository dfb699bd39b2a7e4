package main

import (
	"testing"

	"kaldiq/queue/process"
)

func TestGPUUseIsSampled(t *testing.T) {
	r := onOwnCluster(t)
	r.script("nvidia-smi", `echo "$1" >>$here/asked; [[ ! -e $here/hang ]] || { echo $$ >$here/pid.1; exec sleep 600; }; printf '10, 512\n30, 2048\n'`)
	r.script("train", `until [[ -s asked ]]; do sleep 0.2; done; sleep 4; rm asked`)
	usage := func(args ...string) string {
		return r.spawn(append([]string{"kaldiq", "usage"}, args...)...).want(0, anything).stdout.String()
	}
	without := r.spawn("CUDA_VISIBLE_DEVICES=7", "kaldiq", "--backend", "local", "none/x.log", "sleep", "4")
	r.start("--gpu", "2", "seen/x.log", "train", ";", "printenv", "CUDA_VISIBLE_DEVICES").want(0)
	without.want(0)
	r.match("usage", usage("--json", "seen"), `"gpu_efficiency":0.2,`, `"peak_gpu_memory_bytes":2147483648,`)
	r.match("usage", usage("--json", "none"), `"gpu_efficiency":null,`)
	r.match("usage", usage("--html", "page.html", "seen"), `GPU use`, ` 20%`, `GPU peak`, `GPUs of seen/x mostly stood idle`)
	r.match("the page", r.read("page.html"), `GPU use`, `20%`, `GPU peak`)

	r.write("hang", "")
	r.start("--gpu", "1", "hung/x.log", "until", "test", "-s", "pid.1;", "do", "sleep", "0.2;", "done").want(0)
	r.match("the devices that were asked about", r.read("asked"), `\A--id=\d\n\z`)
	r.match("usage", usage("--json", "hung"), `"gpu_efficiency":null,`, `"peak_gpu_memory_bytes":null,`)
	r.await("nvidia-smi to be killed", func() bool { return !process.Alive(r.pidOf(1)) })

	// What a local task leaves in the background is spared, but our own helper is not.
	r.script("nvidia-smi", `[[ $1 != -L ]] || exec echo 'GPU 0: Pretend (UUID: GPU-0)'; echo $$ >$here/pid.2; exec sleep 600`)
	r.script("leaves", `until [[ -s pid.2 ]]; do sleep 0.2; done; sleep 5 >/dev/null 2>&1 &`)
	r.start("--backend", "local", "--gpu", "1", "hung/y.log", "leaves").want(0)
	r.await("the local nvidia-smi to be killed", func() bool { return !process.Alive(r.pidOf(2)) })
}
