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
		if client = work.Client(client); client.generation != generation || !work.Lives(t.Context(), client, true) {
			t.Fatalf("owner %d seems to be %+v, or dead", generation, client)
		}
		if _ = owner.Release(); work.Lives(t.Context(), client, true) {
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
		ahead          time.Duration
		beats, patient bool
		want           bool
	}{
		"it beats":                        {beats: true, patient: true, want: true},
		"it has just died":                {patient: true},
		"the same, with no time to learn": {want: true},
		"it died long ago":                {ahead: -time.Hour},
		"it died, and its clock is fast":  {ahead: time.Hour, patient: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				work, owner := created(t)
				beat := func() {
					if at := time.Now().Add(c.ahead); os.Chtimes(work.ownerFile(0), at, at) != nil {
						t.Error("cannot beat")
					}
				}
				_ = owner.Release()
				if beat(); c.beats {
					time.AfterFunc(beatEvery, beat)
				}
				if got := work.Lives(t.Context(), Client{Host: "elsewhere", PID: 1}, c.patient); got != c.want {
					t.Errorf("Lives is %t", got)
				}
			})
		})
	}
}

func TestAnOwnerLearnsThatTheCallIsNoLongerItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work, suspended := created(t)
		time.Sleep(staleAfter)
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
