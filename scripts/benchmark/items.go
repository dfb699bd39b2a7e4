package main

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"kaldiq/queue/slurm/slurmtest"
)

// mapper is a program that runs "echo ITEM" for each line of its input.
type mapper struct {
	name string
	argv []string
}

func (b bench) mappers() (kaldiq, xargs, parallel mapper) {
	return mapper{"kaldiq map", []string{b.kaldiq, "map", "--backend", "local", "--", "echo"}},
		mapper{"xargs", []string{"xargs", "-P", strconv.Itoa(runtime.NumCPU()), "-n", "1", "echo"}},
		mapper{"GNU parallel", []string{"parallel", "--keep-order", "echo"}}
}

func (m mapper) trial(items, rounds int) *trial {
	return &trial{name: fmt.Sprintf("%s, %d items", m.name, items), missing: slurmtest.Installed(m.argv[0]), rounds: rounds, run: func(l *lab) error {
		var input []byte
		for item := range items {
			input = fmt.Appendln(input, item)
		}
		p := l.command(m.argv...)
		p.Stdin = strings.NewReader(string(input))
		if err := l.weigh(p); err != nil {
			return err
		}
		if p.stdout.Len() != len(input) {
			return fmt.Errorf("%d bytes went in, and %d came out", len(input), p.stdout.Len())
		}
		return nil
	}}
}

const itemsMethod = "Numbers go from a pipe to `echo`, as many at once as there are CPUs. The memory shown for xargs is the least that this method can show."

func (b bench) items() *measure {
	items, rounds := b.size(1000, 100), b.size(5, 1)
	kaldiq, xargs, parallel := b.mappers()
	ours, floor, peer := kaldiq.trial(items, rounds), xargs.trial(items, rounds), parallel.trial(items, min(rounds, 2))
	return &measure{
		name: "map", title: fmt.Sprintf("map over %d items", items), method: itemsMethod,
		trials:  []*trial{ours, floor, peer},
		targets: []target{faster(ours, peer, 1)},
	}
}

func (b bench) manyItems() *measure {
	items, rounds := b.size(100_000, 1000), 1
	kaldiq, xargs, parallel := b.mappers()
	large, small, floor := kaldiq.trial(items, rounds), kaldiq.trial(items/10, rounds), xargs.trial(items, rounds)
	return &measure{
		name: "bigmap", title: fmt.Sprintf("map over %d items", items), method: itemsMethod,
		trials:  []*trial{large, small, floor, b.lengthy(parallel.trial(items, 1))},
		targets: []target{within(large, small, elapsed, 11), atMost(large, peakMemory, 64)},
	}
}
