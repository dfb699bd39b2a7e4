package folder

import (
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func created(t *testing.T) (*Work, *Owner) {
	t.Helper()
	work := Of(t.TempDir(), "call")
	owner, err := work.Create()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = owner.Release() })
	return work, owner
}

func TestEachDeathHasOneHeir(t *testing.T) {
	work, owner := created(t)
	host, _ := os.Hostname()
	client := Client{Host: host, PID: os.Getpid()}
	for generation := range 3 {
		if client = work.Client(client); client.generation != generation || work.Presence(t.Context(), client, UntilSure) != Present {
			t.Fatalf("owner %d seems to be %+v, or dead", generation, client)
		}
		if _ = owner.Release(); work.Presence(t.Context(), client, UntilSure) != Gone {
			t.Fatalf("owner %d lives on", generation)
		}
		var err error
		if owner, err = work.TakeOver(client, false); err != nil {
			t.Fatal(err)
		}
		if _, err := work.TakeOver(client, false); !errors.Is(err, ErrOwned) {
			t.Fatalf("a second heir got %v", err)
		}
	}
	_ = owner.Release()
}

// NFS may be mounted so that one host does not see another's locks.
func TestAClientOnAnotherHostLivesWhileItBeats(t *testing.T) {
	for name, c := range map[string]struct {
		// ahead is its clock's lead over ours.
		ahead, watch  time.Duration
		beats, leaves bool
		want          Presence
	}{
		"it beats":                        {beats: true, watch: UntilItBeats, want: Present},
		"it beats, and its clock is slow": {ahead: -time.Hour, beats: true, watch: UntilSure, want: Present},
		"it has died":                     {watch: UntilSure, want: Gone},
		"it died, and its clock is fast":  {ahead: time.Hour, watch: UntilSure, want: Gone},
		"there is no time to learn":       {ahead: -time.Hour, watch: UntilItBeats, want: Unknown},
		"it has let go":                   {leaves: true, want: Gone},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				work, owner := created(t)
				beat := func() {
					if at := time.Now().Add(c.ahead); os.Chtimes(work.ownerFile(0), at, at) != nil {
						t.Error("cannot beat")
					}
				}
				beat()
				if c.beats {
					time.AfterFunc(beatEvery, beat)
				}
				if c.leaves {
					_ = owner.Leave()
				}
				_ = owner.Release()
				if got := work.Presence(t.Context(), Client{Host: "elsewhere", PID: 1}, c.watch); got != c.want {
					t.Errorf("its presence is %d, want %d", got, c.want)
				}
			})
		})
	}
}

func TestAnOwnerLearnsThatTheCallIsNoLongerItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work, suspended := created(t)
		time.Sleep(UntilSure)
		heir, err := work.TakeOver(Client{}, false)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = heir.Release() }()
		if err := suspended.Check(); !errors.Is(err, ErrReplaced) || heir.Check() != nil {
			t.Errorf("after a takeover, the first owner has %v and its heir %v", err, heir.Check())
		}
		if err := errors.Join(os.RemoveAll(work.Dir), heir.Check()); !errors.Is(err, ErrRemoved) {
			t.Errorf("without its folder, the heir has %v", err)
		}
	})
}

func TestAFolderThatIsMissingForAMomentIsStillOurs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work, owner := created(t)
		move := func(from, to string, wait time.Duration, want error) {
			t.Helper()
			err := os.Rename(from, to)
			_ = owner.Check()
			time.Sleep(wait)
			if got := owner.Check(); err != nil || !errors.Is(got, want) {
				t.Errorf("%v after a move to %s: %v, want %v", wait, to, errors.Join(err, got), want)
			}
		}
		move(work.Dir, work.Dir+".away", movedAfter/2, ErrAway)
		move(work.Dir+".away", work.Dir, movedAfter, nil)
		owner.device++ // what is left at the path is a bare mount point
		move(work.Dir, work.Dir+".away", time.Hour, ErrAway)
		move(work.Dir+".away", work.Dir, 0, nil)
		move(work.Dir, work.Dir+".away", movedAfter, ErrRemoved)
	})
}
