package call

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/text"
)

// stored is a call as its journal's first lines describe it.
type stored struct {
	call journal.Call
	// setup is nil in a journal of the first release.
	setup *journal.Setup
	work  *folder.Work
	// ours says that the user wrote the journal, and atHome that it is where it was written.
	ours, atHome, ended bool
	// guarded says that nobody else can have changed what it runs.
	guarded bool
}

func openStored(path string) (*stored, error) {
	if !filepath.IsAbs(path) {
		here, err := os.Getwd()
		if err != nil {
			return nil, err
		}
		path = here + "/" + path
	}
	reader, err := journal.Open(path)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	end, err := reader.End()
	if err != nil {
		return nil, err
	}
	s := &stored{call: reader.Call, setup: reader.Setup(), ours: reader.Ours(), guarded: reader.Guarded(), ended: end != nil}
	s.work = &folder.Work{Dir: strings.TrimSuffix(path, folder.JournalSuffix) + folder.WorkSuffix}
	// Tasks know their work folder by the spelling that they were given.
	if home := folder.Of(s.call.Home, s.call.ID); sameFile(home.Journal(), path) {
		s.work, s.atHome = home, true
	}
	return s, nil
}

// openUnended returns nil for a call that has ended, or that was copied with its experiment: its jobs are the original's.
func openUnended(path string) (*stored, error) {
	s, err := openStored(path)
	if err != nil || s.ended || !s.atHome && exists(folder.Of(s.call.Home, s.call.ID).Dir) {
		return nil, err
	}
	return s, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func (s *stored) queueDir() string {
	dir, _ := filepath.Split(s.work.Dir)
	return strings.TrimSuffix(dir, "/")
}

// isWhole reports whether the journal has all that it takes to run the call's tasks, and is the user's own.
func (s *stored) isWhole() bool { return s.ours && s.atHome && s.setup != nil && !s.setup.Private }

// whyNotRun says why nothing more may be started for the call, which can then only be waited for, or ended.
func (s *stored) whyNotRun() error {
	const retype = "run the call again with --pick failed"
	switch {
	case !s.ours:
		return errors.New("it is another user's, and may hold any command")
	case s.setup == nil:
		return errors.New("an older kaldiq wrote it, without its options; " + retype)
	case !s.atHome:
		return errors.New("it was moved or copied, and its command names the old place; " + retype)
	case s.setup.Private:
		return fmt.Errorf("its options were in %s, which is gone or not yours alone; %s", nearPath(journal.PrivatePath(s.work.Journal())), retype)
	case !s.guarded:
		return fmt.Errorf("others may write it, so it may hold any command; %s, or look at it and chmod go-w %s", retype, text.Quote(nearPath(s.work.Journal())))
	}
	return (&queue.Table{Dir: s.setup.CommandTable}).CheckGuarded()
}

// client returns the call's latest owner, and what so long a watch shows of it.
func (s *stored) client(ctx context.Context, watch time.Duration) (folder.Client, folder.Presence) {
	client := s.work.Client(folder.Client{Host: s.call.Host, PID: s.call.PID})
	return client, s.work.Presence(ctx, client, watch)
}

// driver is client, once anyone who is only settling the call has let go. It may live unless it is known to have gone.
func (s *stored) driver(ctx context.Context) (client folder.Client, mayLive bool) {
	for {
		client, presence := s.client(ctx, folder.UntilSure)
		if presence != folder.Present || !client.Passing || !queue.Sleep(ctx, 50*time.Millisecond) {
			return client, presence != folder.Gone
		}
	}
}

// ClientOf says what can be known at once of the client of a journal's call.
func ClientOf(ctx context.Context, path string) folder.Presence {
	s, _ := openUnended(path)
	if s == nil {
		return folder.Gone
	}
	_, presence := s.client(ctx, folder.NoWait)
	return presence
}

// ClientLives reports whether the call of a journal may have a client. It may take 30 s to be sure.
func ClientLives(ctx context.Context, path string) bool {
	s, _ := openUnended(path)
	if s == nil {
		return false
	}
	_, mayLive := s.driver(ctx)
	return mayLive
}

func (s *stored) settings() conf.Settings {
	if s.setup == nil || s.setup.Settings.Poll <= 0 {
		return conf.Defaults()
	}
	return s.setup.Settings
}

// job is the call's work, as far as the journal has it.
func (s *stored) job() *queue.Job {
	job := jobAt(s.queueDir(), &s.call)
	job.Policy = s.settings().Policy
	if s.setup == nil {
		job.Pack = s.call.Pack
		return job
	}
	plan := s.setup.Plan
	job.Request, job.Whole, job.Growing = s.setup.Request, hull(s.setup.Whole), s.setup.Growing
	job.Signal, job.JobName = plan.Warning(), plan.Flags.Value("job-name")
	if s.ours && s.atHome {
		job.Dir, job.Log, job.Files = s.call.Dir, s.setup.Log, s.setup.Files
		if exact := strings.Split(string(s.setup.Exact), "\x00"); len(exact) == 4 {
			job.Dir, job.Log, job.Command = exact[0], exact[1], exact[2]
		}
	}
	return job
}

// jobAt is what a journal's first line says, with the logs where they are now.
func jobAt(queueDir string, call *journal.Call) *queue.Job {
	job := &queue.Job{
		Dir: queueDir, QueueDir: queueDir, Tasks: call.Tasks, Whole: hull(call.Tasks), Var: call.Var, Log: call.Log, Command: call.Command,
		Request: queue.Resources{Threads: call.Threads, GPUs: call.GPUs, MemoryPerCPU: call.MemoryPerCPU},
	}
	for strings.HasPrefix(job.Log, "../") && job.Dir != "" {
		dir, _ := filepath.Split(job.Dir)
		job.Dir, job.Log = strings.TrimSuffix(dir, "/"), job.Log[len("../"):]
	}
	return job
}
