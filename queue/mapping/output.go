package mapping

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/configure"
	"kaldiq/queue/folder"
)

// printer passes on the tasks' output, in the order of the input.
type printer struct {
	*Options
	folder *workFolder
	layout *layout
	// remote says that other hosts write the files.
	remote bool
	to     *bufio.Writer
}

func (r *run) newPrinter(stage *configure.Setup, l *layout, to io.Writer) *printer {
	// The wrapper hides a file's ReadFrom, which would try three system calls for each task before it copied anything.
	buffered := bufio.NewWriterSize(struct{ io.Writer }{to}, 64<<10)
	return &printer{&r.Options, r.folder, l, stage.Backend != conf.Local, buffered}
}

// printAll returns once the order is over and empty.
func (p *printer) printAll(ctx context.Context, tasks *order) error {
	old := pruner{folder: p.folder}
	for stopped := false; ctx.Err() == nil; {
		task, e, found := tasks.next()
		if !found {
			break
		}
		ok := e.state == queue.Completed
		if stopped = stopped || !ok && !p.KeepGoing; stopped || !ok && !p.JSON {
			continue
		}
		if err := p.flush(p.print(ctx, task, e)); err != nil {
			return err
		}
		if inputOpen, _ := tasks.status(); ok && inputOpen && p.folder.temporary {
			old.add(task)
		}
	}
	return nil
}

// flush ends a copy, and says which side of it failed: a bufio.Writer remembers its own error.
func (p *printer) flush(failure error) error {
	if err := p.to.Flush(); err != nil {
		return fmt.Errorf("cannot write the output: %w", err)
	} else if failure != nil {
		return fmt.Errorf("cannot read a task's output: %w", failure)
	}
	return nil
}

// printFile passes on the output of the --reduce command.
func (p *printer) printFile(ctx context.Context, path string) error {
	file, err := p.openOutput(ctx, path, ending{state: queue.Completed})
	if err == nil {
		defer file.Close()
		_, err = p.to.ReadFrom(file)
	}
	return p.flush(err)
}

func (p *printer) print(ctx context.Context, task queue.Task, e ending) (err error) {
	output := io.LimitReader(nil, 0)
	if file, err := p.openOutput(ctx, p.folder.output(task), e); err == nil {
		defer file.Close()
		output = file
	} else if e.state == queue.Completed {
		return err
	}
	switch {
	case p.JSON:
		err = writeRecord(p.to, task, p.layout.restore(p.folder.label(task)), e, p.folder.log(task), bufio.NewReader(output))
	case p.Tag:
		err = writeTagged(p.to, p.folder.label(task), bufio.NewReader(output))
	default:
		_, err = p.to.ReadFrom(output)
	}
	return err
}

// visiblePatience is how long NFS may hide a file that a node has written.
const visiblePatience = 10 * time.Second

// openOutput waits only for that of a task which succeeded, and so must have one.
func (p *printer) openOutput(ctx context.Context, path string, e ending) (io.ReadCloser, error) {
	ok := e.state == queue.Completed
	if !ok && !e.began {
		return nil, fs.ErrNotExist
	} else if p.remote {
		folder.Freshen(path)
	}
	file, err := folder.OpenPlain(path, os.O_RDONLY)
	for began := time.Now(); ok && p.remote && errors.Is(err, fs.ErrNotExist) && time.Since(began) < visiblePatience && queue.Sleep(ctx, 200*time.Millisecond); {
		folder.FreshenFolder(filepath.Dir(path))
		file, err = folder.OpenPlain(path, os.O_RDONLY)
	}
	return file, err
}
