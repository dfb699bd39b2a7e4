package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"kaldiq/queue"
	"kaldiq/queue/admin"
	"kaldiq/queue/folder"
	"kaldiq/queue/report"
	"kaldiq/queue/tasklog"
	"kaldiq/queue/text"
	"kaldiq/queue/ui"
)

func logsCommand() *cli.Command {
	return reportCommand(cli.Command{
		Name:        "logs",
		Usage:       "print what tasks have written, a map's stdout included",
		Description: "With several tasks, each line starts with its task's number.",
		Flags: []cli.Flag{
			taskFlag(),
			&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "go on until the tasks have ended; Ctrl-C leaves them running"},
		},
	}, printLogs)
}

const (
	// rereadEvery is how often --follow looks for tasks that have begun or ended.
	rereadEvery = time.Second
	// askEvery is how often it asks Slurm whether tasks that nobody waits for can still end.
	askEvery = 15 * time.Second
)

func printLogs(c *cli.Context, tree *report.Tree) error {
	tasks := selectTasks(c, tree)
	logs := &logPrinter{follows: c.Bool("follow"), headed: len(tasks.Series) > 1, copies: map[string]*seriesCopy{}}
	logs.update(c.Context, tasks)
	var asked time.Time
	var lastRound time.Duration
	for logs.follows && len(tasks.Unfinished) > 0 && logs.failure == nil {
		stalled := false
		if time.Since(asked) > askEvery {
			stalled, asked = hasStalled(c.Context, tasks.Unfinished), time.Now()
		}
		if !stalled {
			time.Sleep(max(rereadEvery, 2*lastRound))
		}
		began := time.Now()
		tasks = tree.Tasks()
		logs.update(c.Context, tasks)
		lastRound = time.Since(began)
		if stalled && len(tasks.Unfinished) > 0 {
			say("some tasks have not ended, but Slurm has no job for them; `%s` takes over", sameSelection(c, "attach"))
			break
		}
	}
	if logs.follows { // what still counts as running is copied as it stands
		logs.follows = false
		logs.update(c.Context, tasks)
	} else if !logs.anyBegan && len(tasks.Series) > 0 {
		say("no task has a log yet; `%s` shows why", sameSelection(c, "tasks"))
	}
	return logs.failure
}

// hasStalled reports whether these calls are known to have neither a client nor a job.
func hasStalled(ctx context.Context, journals []report.Journal) bool {
	cluster, err := newSlurm()
	if err != nil {
		return false
	}
	calls, _, err := admin.StatusOf(ctx, cluster, journals, "")
	return err == nil && !slices.ContainsFunc(calls, func(s admin.Status) bool {
		return s.Client != folder.Gone || s.Counts[queue.Pending]+s.Counts[queue.Running] > 0
	})
}

// logPrinter copies the output of each series of tasks to stdout.
type logPrinter struct {
	follows, headed bool
	// copies is by the series' log.
	copies   map[string]*seriesCopy
	anyBegan bool
	failure  error

	mu sync.Mutex
	// heading is that of the series which wrote last.
	heading string
}

// seriesCopy is how far one series has been copied.
type seriesCopy struct {
	printer *logPrinter
	log     string
	// follower is nil while nothing is being copied.
	follower *ui.Follower
	running  map[queue.Task]queue.RunID
	done     queue.TaskSet
}

// Write implements io.Writer.
func (s *seriesCopy) Write(output []byte) (int, error) {
	p := s.printer
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.headed && p.heading != s.log {
		p.heading = s.log
		fmt.Printf("==> %s <==\n", text.Printable(s.log))
	}
	return os.Stdout.Write(output)
}

func (p *logPrinter) update(ctx context.Context, tasks report.Tasks) {
	for _, series := range tasks.Series {
		copied := p.copies[series.Log]
		if copied == nil {
			copied = &seriesCopy{printer: p, log: series.Log, running: map[queue.Task]queue.RunID{}}
			p.copies[series.Log] = copied
		} else if copied.done.Len() == series.Len() {
			continue
		}
		for row := range series.Rows() {
			copied.take(series, row)
		}
		if len(copied.running) == 0 {
			p.finish(ctx, copied)
		}
	}
}

func (s *seriesCopy) take(series *report.Series, row report.TaskRow) {
	if earlier, found := s.running[row.Task]; found && (row.Run == nil || *row.Run != earlier) {
		path := series.LogFile(row)
		if kept := tasklog.LastKept(path); kept > 0 { // the task is to run again
			path += "." + strconv.Itoa(kept)
		}
		s.follower.Ended(earlier, path)
		delete(s.running, row.Task)
	}
	if row.Run == nil || s.done.Has(row.Task) {
		return
	}
	s.printer.anyBegan = true
	if s.follower == nil {
		s.follower = ui.Follow(&series.Job, s)
	}
	path := series.LogFile(row)
	if s.printer.follows && row.State == queue.Running {
		s.running[row.Task] = *row.Run
		s.follower.Running(*row.Run, path)
		return
	}
	delete(s.running, row.Task)
	s.done.Add(row.Task)
	s.follower.Ended(*row.Run, path)
}

// finish waits until all that a series has written so far is out.
func (p *logPrinter) finish(ctx context.Context, s *seriesCopy) {
	if err := s.follower.Close(ctx); err != nil {
		p.failure = errors.Join(p.failure, fmt.Errorf("cannot write the output: %w", err))
	}
	s.follower = nil
}
