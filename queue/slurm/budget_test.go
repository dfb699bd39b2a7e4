package slurm

import (
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"kaldiq/queue/private"
)

// twoClients returns budgets that share a file, and that each take the other for a live process.
func twoClients(t *testing.T, perMinute int) (one, other *budget) {
	path := t.TempDir() + "/queries"
	return &budget{path: path, perMinute: perMinute, pid: os.Getpid()}, &budget{path: path, perMinute: perMinute, pid: os.Getppid()}
}

// awaitTurn returns how long a client had to wait for one.
func awaitTurn(b *budget, urgent bool) (turn func(error), waited time.Duration) {
	for began := time.Now(); ; {
		turn, retryAt := b.take(urgent)
		if turn != nil {
			return turn, time.Since(began)
		}
		time.Sleep(time.Until(retryAt))
	}
}

func TestNoMinuteHasMoreThanTheBudget(t *testing.T) {
	for _, perMinute := range []int{1, 2, 7, 60, 200} {
		synctest.Test(t, func(t *testing.T) {
			one, other := twoClients(t, perMinute)
			var asked []time.Time
			for i := range 3 * perMinute {
				turn, _ := awaitTurn([]*budget{one, other}[i%2], true)
				turn(nil)
				asked = append(asked, time.Now())
			}
			for i, began := range asked {
				if n := slices.IndexFunc(asked[i:], func(at time.Time) bool { return at.Sub(began) > time.Minute-time.Millisecond }); n > perMinute {
					t.Fatalf("%d queries in a minute, for a budget of %d", n, perMinute)
				}
			}
			if took := time.Since(asked[0]); took > 6*time.Minute {
				t.Errorf("three minutes' budget of %d lasted %v", perMinute, took)
			}
		})
	}
}

func TestRoutineQueriesLeaveTurnsForUrgentOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, other := twoClients(t, 60)
		for range 20 {
			turn, _ := awaitTurn(one, false)
			turn(nil)
		}
		if _, waited := awaitTurn(other, true); waited > 0 {
			t.Errorf("an urgent query waited %v", waited)
		}
	})
}

func TestAClientThatHangsStallsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung, other := twoClients(t, 60)
		late, _ := awaitTurn(hung, true)
		turn, waited := awaitTurn(other, true)
		if waited < shortestLease || waited > 2*shortestLease {
			t.Errorf("waited %v for the answer to a query that hangs", waited)
		}
		turn(nil)
		time.Sleep(time.Hour)
		late(nil)
		if _, waited := awaitTurn(other, false); waited > 0 {
			t.Errorf("its late answer cost the other %v", waited)
		}
	})
}

func TestAClientThatIsSuspendedWithTheLockStallsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := twoClients(t, 60)
		file, err := os.Create(b.path)
		if err != nil || private.TryLock(file) != nil {
			t.Fatal("cannot lock the file", err)
		}
		defer file.Close()
		turn, waited := awaitTurn(b, true)
		if turn(nil); waited > time.Second {
			t.Errorf("waited %v", waited)
		}
		if _, waited := awaitTurn(b, true); waited > 0 {
			t.Errorf("waited again, for %v", waited)
		}
	})
}

func TestAClientThatWakesWithTheLockGivesNoTurnsBack(t *testing.T) {
	for _, asleep := range []time.Duration{100 * time.Millisecond, 3 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			sleeper, other := twoClients(t, 30)
			began, asked := time.Now(), 0
			spend := func() {
				for turn, _ := other.take(true); turn != nil; turn, _ = other.take(true) {
					turn(nil)
					asked++
				}
			}
			sleeper.hasCompany()
			go sleeper.update(func(*ledger, time.Time) { time.Sleep(asleep) })
			synctest.Wait()
			spend()
			time.Sleep(asleep)
			spend()
			if allowed := 3 + int(time.Since(began)/other.interval()); asked != allowed {
				t.Errorf("beside a client that slept for %v: %d queries, want %d", asleep, asked, allowed)
			}
		})
	}
}

func TestASlowOrRefusingControllerIsAskedLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, other := twoClients(t, 600)
		turn, _ := awaitTurn(one, false)
		time.Sleep(2 * time.Second)
		turn(nil)
		turn, waited := awaitTurn(other, false)
		if waited != 6*time.Second {
			t.Errorf("after an answer that took 2s, waited %v", waited)
		}
		var waits []time.Duration
		for range 6 {
			turn(&Error{Kind: RateLimited})
			turn, waited = awaitTurn(one, true)
			waits = append(waits, waited/time.Second)
		}
		if !slices.Equal(waits, []time.Duration{2, 4, 8, 16, 30, 30}) {
			t.Errorf("after refusals, waited %d seconds", waits)
		}
	})
}

func FuzzBudgetFile(f *testing.F) {
	f.Add(`{"Turns":-1e300,"Counted":"2000-01-01T00:00:00Z","Refusals":-9}`)
	f.Add(`{"Counted":"1999-01-01T00:00:00Z","BarredUntil":"2999-01-01T00:00:00Z","RestUntil":"2999-01-01T00:00:00Z"}`)
	f.Add(`{"Counted":"2999-01-01T00:00:00Z"}`)
	f.Add("\x00{")
	f.Fuzz(func(t *testing.T, content string) {
		synctest.Test(t, func(t *testing.T) {
			b, _ := twoClients(t, 60)
			if err := os.WriteFile(b.path, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
			turn, waited := awaitTurn(b, false)
			if turn(&Error{Kind: RateLimited}); waited > time.Minute {
				t.Fatalf("waited %v", waited)
			}
		})
	})
}
