package call

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/text"
)

// Stored is a call as its journal's first lines describe it.
type Stored struct {
	Call  journal.Call
	Setup *journal.Setup
	work  *folder.Work
	// Ours says that the user wrote the journal, and atHome that it is where it was written.
	Ours, atHome, Ended bool
	// guarded says that nobody else can have changed what it runs.
	guarded bool
}

// errNoSetup is for a journal that only the reports can use.
var errNoSetup = errors.New("an older kaldiq wrote it, without its options; scancel any jobs that it has, and run the call again with --pick failed")

// Open reads them.
func Open(path string) (*Stored, error) {
	here, _ := os.Getwd() // a folder that has gone has no journals
	path = queue.Join(here, path)
	reader, err := journal.Open(path)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	end, err := reader.End()
	if err != nil {
		return nil, err
	}
	s := &Stored{Call: reader.Call, Setup: reader.Setup(), Ours: reader.Ours(), guarded: reader.Guarded(), Ended: end != nil}
	if s.Setup == nil && !s.Ended {
		return nil, errNoSetup
	}
	s.work = &folder.Work{Dir: strings.TrimSuffix(path, folder.JournalSuffix) + folder.WorkSuffix}
	// Tasks know their work folder by the spelling that they were given.
	if home := folder.Of(s.Call.Home, s.Call.ID); sameFile(home.Journal(), path) {
		s.work, s.atHome = home, true
	}
	return s, nil
}

// OpenUnended returns nil for a call that has ended, or that was copied with its experiment: its jobs are the original's.
func OpenUnended(path string) (*Stored, error) {
	s, err := Open(path)
	if err != nil || s.Ended || !s.atHome && queue.Exists(folder.Of(s.Call.Home, s.Call.ID).Dir) {
		return nil, err
	}
	return s, nil
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func (s *Stored) queueDir() string {
	dir, _ := filepath.Split(s.work.Dir)
	return strings.TrimSuffix(dir, "/")
}

// isWhole reports whether the journal has all that it takes to run the call's tasks, and is the user's own.
func (s *Stored) isWhole() bool { return s.Ours && s.atHome && !s.Setup.Private }

// WhyNotRun says why nothing more may be started for the call, which can then only be waited for, or ended.
func (s *Stored) WhyNotRun() error {
	const retype = "run the call again with --pick failed"
	switch {
	case !s.Ours:
		return errors.New("it is another user's, and may hold any command")
	case s.Setup == nil:
		return errNoSetup
	case !s.atHome:
		return errors.New("it was moved or copied, and its command names the old place; " + retype)
	case s.Setup.Private:
		return fmt.Errorf("its options were in %s, which is gone or not yours alone; %s", text.NearPath(journal.PrivatePath(s.work.Journal())), retype)
	case !s.guarded:
		return fmt.Errorf("others may write it, so it may hold any command; %s, or look at it and chmod go-w %s", retype, text.Quote(text.NearPath(s.work.Journal())))
	}
	return (&queue.Table{Dir: s.Setup.CommandTable}).CheckGuarded()
}

// client returns the call's latest owner, and what so long a watch shows of it.
func (s *Stored) client(ctx context.Context, watch time.Duration) (folder.Client, folder.Presence) {
	client := s.work.Client(folder.Client{Host: s.Call.Host, PID: s.Call.PID})
	return client, s.work.Presence(ctx, client, watch)
}

// driver is client, once anyone who is only settling the call has let go. It may live unless it is known to have gone.
func (s *Stored) driver(ctx context.Context) (client folder.Client, mayLive bool) {
	for {
		client, presence := s.client(ctx, folder.UntilSure)
		if presence != folder.Present || !client.Passing || !queue.Sleep(ctx, 50*time.Millisecond) {
			return client, presence != folder.Gone
		}
	}
}

// MayLive reports whether the call may have a client. It may take 30 s to be sure.
func (s *Stored) MayLive(ctx context.Context) bool {
	_, mayLive := s.driver(ctx)
	return mayLive
}

// Presence is what can be known of its client at once.
func (s *Stored) Presence(ctx context.Context) folder.Presence {
	_, presence := s.client(ctx, folder.NoWait)
	return presence
}

// Job is the call's work, as far as the journal has it.
func (s *Stored) Job() *queue.Job {
	job := s.Call.Job(s.queueDir())
	job.Policy = s.Setup.Settings.Load().Policy
	job.Request, job.Whole, job.Growing = s.Setup.Request, s.Setup.Whole.Hull(), s.Setup.Growing
	s.Setup.Plan.Load().Describe(job)
	if s.Ours && s.atHome {
		job.Dir, job.Log, job.Files = s.Call.Dir, s.Setup.Log, s.Setup.Files
		if exact := strings.Split(string(s.Setup.Exact), "\x00"); len(exact) == 4 {
			job.Dir, job.Log, job.Command = exact[0], exact[1], exact[2]
		}
	}
	return job
}

// OpenOwn returns a call that has not ended, if it is the user's to act on.
func OpenOwn(path string, notice func(string)) *Stored {
	s, err := OpenUnended(path)
	if s != nil && !s.Ours {
		s, err = nil, errors.New("it is another user's")
	}
	if err != nil && !errors.Is(err, journal.ErrNotJournal) {
		notice(fmt.Sprintf("warning: skipped %s: %v", path, text.WithoutPath(err)))
	}
	return s
}
