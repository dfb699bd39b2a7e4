package local

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue/folder"
	"kaldiq/queue/process"
	"kaldiq/queue/runner"
)

// ReapFlag starts the program as a reaper: it is followed by a work folder and a grace.
const ReapFlag = "--reap-tasks-of"

// shared is what the tasks of a call have in common.
type shared struct {
	null *os.File
	// lifeline is the stdin of a shell that starts a reaper if it ends unannounced, as it does if we are killed.
	lifeline *os.File
	guardian *exec.Cmd
}

func (p *Pool) prepare() (*shared, error) {
	// A goroutine that waits for its child keeps its thread's turn for a while, which would hold up the next start.
	runtime.GOMAXPROCS(cpus() + 2)
	self, errSelf := os.Executable()
	null, errNull := os.Open(os.DevNull)
	stdin, lifeline, errPipe := os.Pipe()
	var errRunner error
	if p.job.Wrapper != nil {
		errRunner = p.work.Install(runner.Script(p.job, p.work))
	}
	if err := errors.Join(errSelf, errNull, errPipe, errRunner); err != nil {
		return nil, err
	}
	defer stdin.Close()
	guardian := exec.Command("/bin/sh", "-c", `read -r line || exec "$@"`, "sh", self, ReapFlag, p.work.Dir, p.job.OwnGrace().String())
	guardian.Dir, guardian.Env, guardian.Stdin, guardian.SysProcAttr = "/", []string{}, stdin, &syscall.SysProcAttr{Setsid: true}
	return &shared{null, lifeline, guardian}, guardian.Start()
}

func (s *shared) close() {
	_, _ = s.lifeline.WriteString("\n") // if this fails, the reaper finds nothing to do
	_, _, _ = s.lifeline.Close(), s.null.Close(), s.guardian.Wait()
}

// Reap ends the tasks that a dead client has left.
func Reap(workDir string, grace time.Duration) {
	work := &folder.Work{Dir: workDir}
	runs, _ := work.Scan() // with no folder, nothing says which they are
	var all sync.WaitGroup
	for _, run := range runs {
		if result := work.Read(run.RunID, true); !result.Ended {
			all.Go(func() { (&process.Tree{Group: result.PID, Marker: process.Marker(work.Marker(run.RunID))}).End(grace) })
		}
	}
	all.Wait()
}
