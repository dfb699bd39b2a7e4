package main

import (
	"fmt"
	"hash/crc32"
	"io"
	"strconv"
)

func (b bench) stream() *measure {
	megabytes := b.size(1000, 30)
	enter := func(name string, slurm bool, argv ...string) *trial {
		return &trial{name: name, slurm: slurm, run: func(l *lab) error {
			in, out := crc32.NewIEEE(), crc32.NewIEEE()
			p := l.command(argv...)
			p.Stdin, p.Stdout = io.TeeReader(io.LimitReader(&numberedLines{}, int64(megabytes)*megabyte), in), out
			if err := l.weigh(p); err != nil {
				return err
			}
			if in.Sum32() != out.Sum32() {
				return fmt.Errorf("what came out has CRC %08x, and what went in %08x", out.Sum32(), in.Sum32())
			}
			return nil
		}}
	}
	onSlurm := enter("kaldiq map", true, b.kaldiq, "map", "--shards", "8", "--", "cat")
	local := enter("kaldiq map --backend local", false, b.kaldiq, "map", "--backend", "local", "--shards", "8", "--", "cat")
	return &measure{
		name: "stream", title: fmt.Sprintf("%d MB through map", megabytes),
		method: "Numbered lines go from a pipe through `--shards 8 -- cat`, and must come out the same. " +
			"The memory shown for cat is the least that this method can show.",
		trials:  []*trial{onSlurm, local, enter("cat", false, "cat")},
		targets: []target{atMost(onSlurm, peakMemory, 50), atMost(local, peakMemory, 50)},
	}
}

// numberedLines is endless text in which no two lines are the same, so that any reordering shows.
type numberedLines struct {
	count        int
	line, unread []byte
}

func (r *numberedLines) Read(p []byte) (n int, _ error) {
	for n < len(p) {
		if len(r.unread) == 0 {
			r.count++
			r.line = strconv.AppendInt(r.line[:0], int64(r.count), 10)
			r.line = append(r.line, " the quick brown fox jumps over the lazy dog, and then does it again\n"...)
			r.unread = r.line
		}
		copied := copy(p[n:], r.unread)
		n, r.unread = n+copied, r.unread[copied:]
	}
	return n, nil
}
