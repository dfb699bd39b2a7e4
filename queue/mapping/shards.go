package mapping

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"kaldiq/queue"
)

// shards is an input that has been split, beside any earlier one, and is not yet in its place.
type shards struct {
	dir string
	// sum stands for the whole input and every command.
	sum   string
	count int
}

// read splits the whole input, and then calls each with an item for every part.
func (s *shards) read(o *Options, input io.Reader, each func(item) error) error {
	l, err := newLayout(o, nil)
	if err = errors.Join(err, makeFolders(s.dir)); err != nil {
		return err
	}
	sum := sha256.New()
	end := byte('\n')
	if o.Nul {
		end = 0
	}
	s.count, err = writeShards(io.TeeReader(input, sum), s.dir, o.Shards, end)
	itemOf := func(part int) item { return l.ofLine(fmt.Sprintf(partLabel, part, s.count)) }
	for part := 1; part <= s.count; part++ {
		fmt.Fprintf(sum, "%s\x00", itemOf(part).command(0))
	}
	s.sum = fmt.Sprintf("%x\n", sum.Sum(nil))
	for part := 1; part <= s.count && err == nil; part++ {
		err = each(itemOf(part))
	}
	return err
}

const partLabel = "part %d of %d"

// part is a shard's number, or 0 for another kind of item.
func (it item) part() (part int) {
	_, _ = fmt.Sscanf(it.label, partLabel, &part, new(int))
	return part
}

// checkSame refuses to resume with other data: a part has nothing else to be known by.
func (s *shards) checkSame(f *workFolder) error {
	if earlier, _ := os.ReadFile(f.data() + "/sum"); string(earlier) != s.sum {
		return fmt.Errorf("the input or the command has changed since the run in %s", f.dir)
	}
	return nil
}

// move makes a part its task's stdin. The sum comes with the last, so that a mix of two inputs never resumes.
func (s *shards) move(part int, f *workFolder, task queue.Task) error {
	if part == 1 {
		if err := errors.Join(makeFolders(f.data()+"/in"), os.RemoveAll(f.data()+"/sum")); err != nil {
			return err
		}
	}
	if err := os.Rename(fmt.Sprintf("%s/%d", s.dir, part), queue.FileOf(f.data()+"/in/", task)); err != nil || part < s.count {
		return err
	}
	return os.WriteFile(f.data()+"/sum", []byte(s.sum), 0o666)
}

// writeShards splits the input into at most n files of similar size, dir/1,
// dir/2..., each ending where a line does. It returns how many; none is empty.
func writeShards(input io.Reader, dir string, n int, end byte) (written int, err error) {
	// A pipe's size is known only at its end.
	whole, err := os.Create(dir + "/whole")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, whole.Close(), os.Remove(whole.Name())) }()
	size, err := io.Copy(whole, input)
	rest := bufio.NewReader(io.NewSectionReader(whole, 0, size))
	for ; size > 0 && err == nil; written++ {
		var taken int64
		taken, err = writeShard(fmt.Sprintf("%s/%d", dir, written+1), rest, size/int64(n-written), end)
		size -= taken
	}
	return written, err
}

// writeShard copies at least one line, and up to the end of that which fills its share.
func writeShard(path string, from *bufio.Reader, share int64, end byte) (size int64, err error) {
	to, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	if size, err = io.CopyN(to, from, max(share-1, 0)); err != nil {
		return 0, err
	}
	last, err := from.ReadBytes(end)
	if len(last) == 0 || err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	_, err = to.Write(last)
	return size + int64(len(last)), err
}
