package mapping

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// workFolder holds a map's files:
//
//	log/map.N.log, log/reduce.log, q/   as for any call
//	map.data/commands, items            tables with each task's own
//	map.data/out/N                      each task's stdout
//	map.data/in/N, sum                  with --shards, each task's stdin, and what the whole was
type workFolder struct {
	dir string
	// variable stands for a task's number, and is not part of any path.
	variable string
	// temporary says that we chose the folder, and remove it unless something fails.
	temporary       bool
	commands, items queue.Table
}

func randomName() string { return queue.RandomID(6) }

func newFolder(named string) *workFolder {
	f := &workFolder{dir: strings.TrimSuffix(named, "/"), variable: "TASK", temporary: named == ""}
	if f.temporary {
		f.dir = "kaldiq-map-" + randomName()
	}
	here, _ := os.Getwd()
	for strings.Contains(here+"/"+f.dir, f.variable) {
		f.variable += "_"
	}
	f.commands.Dir, f.items.Dir = f.data()+"/commands", f.data()+"/items"
	return f
}

func (f *workFolder) data() string { return f.dir + "/map.data" }

func (f *workFolder) output(task queue.Task) string { return queue.FileOf(f.data()+"/out/", task) }

func (f *workFolder) log(task queue.Task) string {
	return f.dir + "/log/map." + strconv.Itoa(int(task)) + ".log"
}

func (f *workFolder) label(task queue.Task) string {
	label, _ := f.items.Entry(task) // it is written before the task can start
	return label
}

// job describes some of the map's tasks.
func (f *workFolder) job(o *Options, tasks queue.TaskSet) queue.Job {
	job := queue.Job{
		Tasks: tasks, Var: f.variable, Log: f.dir + "/log/map." + f.variable + ".log", Command: text.QuoteAll(o.Command),
		Files: queue.Files{CommandTable: f.commands.Dir, Stdout: f.data() + "/out/"}, Streaming: o.Reduce == "",
	}
	if o.Shards > 0 {
		job.Stdin = f.data() + "/in/"
	}
	return job
}

// isUsed reports whether an earlier map has left its items here.
func (f *workFolder) isUsed() bool {
	_, found := f.items.Entry(1)
	return found
}

// open gets the folder ready for items that follow the first few, which are there already.
func (f *workFolder) open(kept int) error {
	if err := makeFolders(f.commands.Dir, f.items.Dir, f.data()+"/out", f.dir+"/log"); err != nil {
		return err
	}
	return errors.Join(f.commands.Keep(kept), f.items.Keep(kept))
}

func makeFolders(dirs ...string) error {
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return fmt.Errorf("cannot make the work folder: %w; run this in a folder that you may write to, or give --dir", err)
		}
	}
	return nil
}

func (f *workFolder) add(task queue.Task, it item) error {
	return cannotWrite(f.commands.Add(it.command(task)), f.items.Add(it.label))
}

// replace gives a task another command. Its results go first, so that they can never pass for that one's.
func (f *workFolder) replace(task queue.Task, it item) error {
	if err := f.forget(task); err != nil {
		return cannotWrite(err)
	}
	return cannotWrite(f.commands.Replace(task, it.command(task)))
}

// forget removes a task's log and output, if it has them.
func (f *workFolder) forget(task queue.Task) error {
	return errors.Join(os.RemoveAll(f.log(task)), os.RemoveAll(f.output(task)))
}

func (f *workFolder) flush() error { return cannotWrite(f.commands.Flush(), f.items.Flush()) }

func cannotWrite(errs ...error) error {
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("cannot write to the work folder: %w", err)
	}
	return nil
}

// pruner keeps an endless stream from filling a temporary folder. Of the tasks
// that have been printed it leaves the latest, for a --pick failed that may follow.
type pruner struct {
	folder *workFolder
	kept   []printedTask
	bytes  int64
}

type printedTask struct {
	task queue.Task
	size int64
}

func (p *pruner) add(task queue.Task) {
	const mostTasks, mostBytes = 2048, 64 << 20
	output, err := os.Stat(p.folder.output(task))
	if err != nil {
		return
	}
	p.kept, p.bytes = append(p.kept, printedTask{task, output.Size()}), p.bytes+output.Size()
	for len(p.kept) > mostTasks || p.bytes > mostBytes {
		_ = p.folder.forget(p.kept[0].task) // or else its files go with the folder
		p.kept, p.bytes = p.kept[1:], p.bytes-p.kept[0].size
	}
}
