package mapping

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/tasklog"
	"kaldiq/queue/text"
)

// folder holds a map's files:
//
//	log/map.N.log, log/reduce.log, q/   as for any call
//	map.data/sum                        what the input and the command were
//	map.data/commands, items            tables with each task's own
//	map.data/in/N, out/N                each task's stdin, if any, and stdout
type folder struct {
	dir string
	// variable stands for a task's number, and is not part of any path.
	variable string
	// temporary says that we chose the folder, and remove it unless something fails.
	temporary bool
}

func randomName() string { return strings.ToLower(rand.Text()[:6]) }

func newFolder(named string) folder {
	f := folder{dir: strings.TrimSuffix(named, "/"), variable: "TASK", temporary: named == ""}
	if f.temporary {
		f.dir = "kaldiq-map-" + randomName()
	}
	here, _ := os.Getwd()
	for strings.Contains(here+"/"+f.dir, f.variable) {
		f.variable += "_"
	}
	return f
}

func (f folder) data() string { return f.dir + "/map.data" }

func (f folder) output(task queue.Task) string { return f.data() + "/out/" + strconv.Itoa(int(task)) }

// job describes the tasks, given how many there are.
func (f folder) job(o Options, tasks int) queue.Job {
	job := queue.Job{
		Tasks: queue.Range(1, queue.Task(tasks)), Var: f.variable, Log: f.dir + "/log/map." + f.variable + ".log",
		Command: text.QuoteAll(o.Command), Files: queue.Files{CommandTable: f.data() + "/commands", Stdout: f.data() + "/out/"}, Streaming: o.Reduce == "",
	}
	if o.Shards > 0 {
		job.Stdin = f.data() + "/in/"
	}
	return job
}

// staged is an input that has been read, and is not yet in its place.
type staged struct {
	dir   string
	tasks int
	sum   string
}

// read reads the whole input, beside any earlier one.
func (s *staged) read(input io.Reader, o Options) error {
	if err := errors.Join(os.MkdirAll(s.dir+"/in", 0o777), os.Mkdir(s.dir+"/out", 0o777), os.Mkdir(s.dir+"/commands", 0o777), os.Mkdir(s.dir+"/items", 0o777)); err != nil {
		return fmt.Errorf("cannot make the work folder: %w; run this in a folder that you may write to, or give --dir", err)
	}
	sum := sha256.New()
	commands, items, pattern := queue.Table{Dir: s.dir + "/commands"}, queue.Table{Dir: s.dir + "/items"}, newTemplate(o)
	add := func(item string) error {
		if pattern.isBlank(item) {
			return nil
		}
		if s.tasks++; s.tasks > queue.MaxTasks {
			return errors.New("there are more than 1,000,000 tasks; use --shards N")
		}
		command, err := pattern.fill(queue.Task(s.tasks), item)
		fmt.Fprintf(sum, "%s\x00", command)
		return errors.Join(err, commands.Add(command), items.Add(item))
	}
	var err error
	if o.Shards == 0 {
		err = readItems(input, o.Nul, add)
	} else {
		var shards int
		shards, err = writeShards(io.TeeReader(input, sum), s.dir+"/in", o.Shards, map[bool]byte{false: '\n'}[o.Nul])
		for shard := 1; shard <= shards && err == nil; shard++ {
			err = add(fmt.Sprintf("part %d of %d", shard, shards))
		}
	}
	s.sum = fmt.Sprintf("%x\n", sum.Sum(nil))
	if err != nil {
		return err
	}
	return errors.Join(commands.Flush(), items.Flush(), os.WriteFile(s.dir+"/sum", []byte(s.sum), 0o666))
}

// adopt puts a staged input in its place. To resume, it must be the one that is there.
func (f folder) adopt(s *staged, job *queue.Job, resume bool) error {
	earlier, err := os.ReadFile(f.data() + "/sum")
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && resume && string(earlier) != s.sum:
		return fmt.Errorf("the input or the command has changed since the run in %s, so its results do not apply; drop --pick to run everything, or use another --dir", f.dir)
	case err == nil && resume:
		return f.forgetLogs(job, func(task queue.Task) bool {
			if _, err := os.Stat(f.output(task)); err == nil {
				return false
			}
			status := tasklog.Read(job.LogOf(task)).Status
			return status == 0
		})
	}
	// Logs go first: a later --pick must never find them beside the new input.
	if err := f.forgetLogs(job, func(queue.Task) bool { return true }); err != nil {
		return err
	}
	if earlier != nil {
		if err := os.RemoveAll(f.data()); err != nil {
			return err
		}
	}
	return os.Rename(s.dir, f.data())
}

// forgetLogs removes the logs of the chosen tasks, so that they count as never run.
func (f folder) forgetLogs(job *queue.Job, chosen func(queue.Task) bool) error {
	entries, _ := os.ReadDir(f.dir + "/log") // a new folder has none
	for _, entry := range entries {
		number, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(entry.Name(), "map."), ".log"))
		if task := queue.Task(number); err == nil && job.LogOf(task) == f.dir+"/log/"+entry.Name() && chosen(task) {
			if err := os.Remove(job.LogOf(task)); err != nil {
				return err
			}
		}
	}
	return nil
}
