package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
)

func (b bench) heldCall() *measure {
	const tasks = 4
	rounds, few := b.size(51, 5), b.size(11, 2)
	kaldiq, runPl := b.held().warmed(tasks, rounds), kaldiLauncher("run.pl").warmed(tasks, rounds)
	return &measure{
		name: "held", title: "a warm held call of 4 trivial tasks",
		method: "Calls back to back, after one that is not counted.",
		trials: []*trial{
			kaldiq, runPl, b.locally().warmed(tasks, rounds),
			idle(kaldiLauncher("slurm.pl").warmed(tasks, few)), idle(b.onSlurm().warmed(tasks, few)),
		},
		targets: []target{within(kaldiq, runPl, elapsed, 0.6)},
	}
}

func (b bench) rateLimit() *measure {
	const tasks = 16
	enter := func(name string, settings ...string) *trial {
		t := b.held().warmed(tasks, b.size(21, 3))
		t.name, t.settings = name, settings
		warm := t.prepare
		t.prepare = func(l *lab) error {
			if err := l.leaveRoot(); err != nil {
				return err
			}
			// Slots open only while tasks wait for them, so these keep all 16 wanted.
			if err := l.write("meet", "#!/bin/bash\n: >at.$1\nuntil set -- at.*; (($# == 16)); do sleep 0.2; done\n"); err != nil {
				return err
			}
			_, err := b.held().array(l, tasks, "./meet JOB")
			return errors.Join(err, warm(l))
		}
		if os.Geteuid() != 0 {
			t.missing = errors.New("needs root, to run as another user than the cluster's")
		} else if slurmVersion() < "23.02" {
			t.missing = errors.New("needs Slurm 23.02 or later")
		}
		return t
	}
	limited, free := enter("with rl_enable", "SlurmctldParameters=rl_enable"), enter("without")
	return &measure{
		name: "limited", title: "a warm held call of 16 trivial tasks, under a rate limit",
		method:  "As an ordinary user, who has 30 requests and then 2 a second. A quarter is allowed for noise.",
		trials:  []*trial{limited, free},
		targets: []target{within(limited, free, elapsed, 1.25)},
	}
}

func (b bench) heldArray() *measure {
	tasks, rounds := b.size(1000, 100), b.size(3, 1)
	held, local := b.held().warmed(tasks, rounds), b.locally().warmed(tasks, rounds)
	return &measure{
		name: "slots", title: fmt.Sprintf("%d trivial held tasks", tasks),
		method:  "One call, after one that is not counted; each task is `true`.",
		trials:  []*trial{held, local},
		targets: []target{within(held, local, elapsed, 1.5)},
	}
}

// nnet3Loop makes the calls of Kaldi's nnet3 training: three diagnostics beside two trainers, and then their average.
const nnet3Loop = `#!/bin/bash
set -e
for i in $(seq "$1"); do
  calls=()
  for name in prob_valid prob_train progress; do "${@:2}" exp/log/$name.$i.log true & calls+=($!); done
  for n in 1 2; do "${@:2}" --gpu 1 exp/log/train.$i.$n.log sleep 1 & calls+=($!); done
  for call in "${calls[@]}"; do wait "$call"; done
  "${@:2}" exp/log/average.$i.log true
done
`

func (b bench) nnet3() *measure {
	iterations := b.size(20, 2)
	enter := func(name string, around []string, options ...string) *trial {
		return &trial{
			name: name, slurm: true,
			prepare: func(l *lab) error { return l.write("loop", nnet3Loop) },
			run: func(l *lab) error {
				return l.timed(func() error {
					return l.run(slices.Concat(around, []string{"./loop", strconv.Itoa(iterations), b.kaldiq}, options)...)
				})
			},
		}
	}
	held := enter("kaldiq --hold 60s --hold-gpus 2", nil, "--hold", "60s", "--hold-gpus", "2")
	inside := enter("kaldiq --backend step, in salloc", []string{"salloc", "-N1", "-n5", "--gres=gpu:2"}, "--backend", "step")
	return &measure{
		name: "nnet3", title: fmt.Sprintf("%d iterations shaped like nnet3's training", iterations),
		method:  "Each has two GPU calls of 1 s and four trivial CPU calls. The waits for the allocations are counted.",
		trials:  []*trial{held, inside},
		targets: []target{within(held, inside, elapsed, 1.2)},
	}
}
