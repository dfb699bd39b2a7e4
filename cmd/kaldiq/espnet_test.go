package main

import (
	"strings"
	"syscall"
	"testing"
)

// espnet makes a recipe that is set up as "kaldiq link" says. Its "launch NODES COMMAND..." makes the calls that ESPnet's launcher does.
func espnet(t *testing.T) *recipe {
	t.Helper()
	r := onOwnCluster(t, "PartitionName=cpu Nodes=n1,n2")
	r.write("conf/slurm.conf", `command sbatch --export=PATH
option name=* --job-name $0
option num_threads=* --cpus-per-task $0
option num_nodes=* --nodes $0
default gpu=0
option gpu=0 -p cpu
option gpu=* -p gpu --gres=gpu:$0 -c $0
`)
	for _, own := range linkNames {
		r.write("utils/"+own, "#!/bin/sh\nexit 9\n")
	}
	_, advice, _ := strings.Cut(r.spawn("kaldiq", "link", "links").want(0, `ESPnet`).stderr.String(), "    export")
	line, _, _ := strings.Cut(advice, "\n")
	r.write("path.sh", "export PATH=$PWD/utils:$PATH\nexport"+line+"\n")
	r.script("launch", `. ./path.sh
		nodes=$1 gpus=$(($1 == 1)) log=exp/asr/train.log cmd="slurm.pl --config conf/slurm.conf $OPTIONS --name exp/asr/train.log"
		shift
		[[ ! -e $log ]] || mv $log exp/asr/train.1.log
		((nodes > 1)) || exec $cmd --gpu $gpus $log "$@" --ngpu $gpus
		exec $cmd --gpu $gpus --num_threads 1 --num_nodes $nodes $log srun --export=ALL "$@" --ngpu $gpus \
			--dist_launcher slurm --dist_init_method "file://$PWD/exp/asr/.dist_init_$(</proc/sys/kernel/random/uuid)"`)
	r.script("train", `echo "rank $SLURM_PROCID on $SLURMD_NODENAME with GPUs [$CUDA_VISIBLE_DEVICES]"; exec `+r.gate()+` $SLURM_PROCID`)
	return r
}

func TestESPnetTrainsOnOneNodeAndOnTwo(t *testing.T) {
	r := espnet(t)
	r.write("open", "")
	r.spawn("launch", "1", "train").want(0)
	r.wantLog("exp/asr/train.log", 0, `^rank 0 on n2 with GPUs \[0\]$`)
	r.spawn("launch", "2", "train").want(0)
	r.wantLog("exp/asr/train.log", 0, `^rank 0 on n1 `, `^rank 1 on n2 `)
	r.shell(`. ./path.sh; stdout.pl --gpu 0 JOB=1:1 exp/x.JOB.log echo '${SLURM_JOB_ID-here}'`).want(0).wantOutput("here\n")
}

func TestESPnetStartedAgainTakesOverItsTraining(t *testing.T) {
	for nodes, runs := range map[string]string{"1": "0", "2": "0 1"} {
		t.Run(nodes, func(t *testing.T) {
			r := espnet(t)
			r.env = append(r.env, "OPTIONS=--detach true")
			first := r.spawn("launch", nodes, "train")
			for rank := range strings.FieldsSeq(runs) {
				r.awaitFiles("at." + rank)
			}
			first.signal(syscall.SIGHUP).want(2, `attach`)
			second := r.spawn("launch", nodes, "train")
			second.hear(`tak.* over`)
			r.write("open", "")
			second.want(0, anything)
			r.wantRuns(runs)
			r.wantLog("exp/asr/train.log", 0, `^rank 0 `)
		})
	}
}
