package slurm

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/private"
	"kaldiq/queue/process"
)

// budget rations the queries of all of a user's clients on this host. It is a
// bucket of turns in a file, which each client locks for a moment and never while it asks.
type budget struct {
	// path is empty if there is no private folder; the budget is then this client's alone.
	path      string
	perMinute int
	pid       int

	mu  sync.Mutex
	own ledger
}

// ledger is what the file holds.
type ledger struct {
	// Turns is how many were in the bucket at Counted.
	Turns   float64
	Counted time.Time
	// Recent has the last two clients that wanted to poll, the latest first.
	Recent [2]visit
	// Asking is the latest query. Its PID is 0 once it is over.
	Asking visit
	// Took is how long the last query did. RestUntil is for a slow controller, and BarredUntil for one that refuses.
	Took                   time.Duration
	RestUntil, BarredUntil time.Time
	Refusals               int
}

type visit struct {
	PID int
	At  time.Time
}

func newBudget(identity []string, perMinute int) *budget {
	b := &budget{perMinute: max(perMinute, 1), pid: os.Getpid()}
	if dir, err := private.Dir(); err == nil {
		b.path = dir + "/queries." + private.Key(identity...)
	}
	return b
}

// The bucket holds a tenth of a minute's turns and refills with the rest, so that no minute has more than all.
func (b *budget) burst() float64 { return float64(max(b.perMinute/10, 1)) }

func (b *budget) interval() time.Duration {
	return time.Duration(float64(time.Minute) / max(float64(b.perMinute)-b.burst(), 1))
}

// lockTries, a millisecond apart, are more than a client needs that has the lock and is merely slow.
const lockTries = 500

// lock opens the file for us alone. If a client was suspended with the lock, a copy takes the
// file's place: what that client writes when it wakes would give back all turns spent since.
func (b *budget) lock() (*os.File, error) {
	for tries := 1; ; tries++ {
		file, err := os.OpenFile(b.path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil || !errors.Is(private.TryLock(file), syscall.EWOULDBLOCK) {
			return file, err
		}
		if tries%lockTries == 0 {
			content, _ := io.ReadAll(io.LimitReader(file, largestLedger))
			err = queue.Publish(b.path, 0o600, string(content))
		}
		if _ = file.Close(); err != nil {
			return nil, err
		}
		time.Sleep(time.Millisecond)
	}
}

const largestLedger = 4096

func (b *budget) update(change func(l *ledger, now time.Time)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	file, err := b.lock()
	if err == nil {
		defer file.Close()
		var shared ledger
		if json.NewDecoder(io.LimitReader(file, largestLedger)).Decode(&shared) == nil {
			b.own = shared
		}
	}
	l, now := &b.own, time.Now()
	if !l.isPossibleAt(now, b.burst()) {
		*l = ledger{}
	}
	l.Turns, l.Counted = min(l.Turns+float64(now.Sub(l.Counted))/float64(b.interval()), b.burst()), now
	change(l, now)
	if content, _ := json.Marshal(l); err == nil {
		_, _ = file.WriteAt(content, 0) // a reader stops before whatever is left of the last
	}
}

// isPossibleAt is false if the clock was set back, or the file is damaged. Either could stop all queries for good.
func (l *ledger) isPossibleAt(now time.Time, burst float64) bool {
	now = now.Add(time.Second)
	return !queue.Latest(l.Counted, l.Asking.At).After(now) && !queue.Latest(l.RestUntil, l.BarredUntil).After(now.Add(longestRest)) &&
		l.Refusals >= 0 && l.Turns >= -burst
}

// charge spends a turn that may not be there.
func (b *budget) charge() {
	b.update(func(l *ledger, _ time.Time) { l.Turns = max(l.Turns-1, -b.burst()) })
}

// companyFor is how long a client counts as waiting after it last wanted to poll.
const companyFor = 30 * time.Second

// hasCompany notes that we want to poll, and reports whether another client does too.
func (b *budget) hasCompany() (company bool) {
	b.update(func(l *ledger, now time.Time) {
		if l.Recent[0].PID != b.pid {
			l.Recent[1] = l.Recent[0]
		}
		l.Recent[0] = visit{b.pid, now}
		company = now.Sub(l.Recent[1].At) < companyFor && process.Alive(l.Recent[1].PID)
	})
	return company
}

const (
	longestRest = 30 * time.Second
	// shortestLease is how long others wait for the answer to a query that is under way. Its asker may have hung.
	shortestLease = 1500 * time.Millisecond
)

// take returns a turn, which is to be called with how its query went, or else when to try again.
// A routine query leaves the last few turns to urgent ones.
func (b *budget) take(urgent bool) (turn func(error), retryAt time.Time) {
	b.update(func(l *ledger, now time.Time) {
		needed := 1.0
		if !urgent {
			needed, retryAt = max(b.burst()-1, 1), l.RestUntil
		}
		retryAt = queue.Latest(retryAt, queue.Latest(l.BarredUntil, now.Add(time.Duration((needed-l.Turns)*float64(b.interval())))))
		waited := now.Sub(l.Asking.At)
		if l.Asking.PID != b.pid && process.Alive(l.Asking.PID) {
			if waited < min(max(2*l.Took, shortestLease), longestRest) {
				retryAt = now.Add(max(waited/2, 25*time.Millisecond))
			} else if !retryAt.After(now) {
				l.Took = waited // so that queries to a slow controller do not pile up
			}
		}
		if !retryAt.After(now) {
			l.Turns, l.Asking = l.Turns-1, visit{b.pid, now}
			turn = func(err error) { b.finish(now, err) }
		}
	})
	return turn, retryAt
}

func (b *budget) finish(began time.Time, err error) {
	b.update(func(l *ledger, now time.Time) {
		if l.Asking.At.After(began) {
			return // others have gone on without us, and how long we took says nothing of the controller
		}
		// A controller that answers slowly is busy, and our queries hold its locks. Under rl_enable, that is all that shows.
		l.Asking.PID, l.Took = 0, now.Sub(began)
		l.RestUntil = now.Add(min(3*l.Took, longestRest))
		if KindOf(err) != RateLimited {
			l.Refusals = max(l.Refusals-1, 0)
			return
		}
		l.Refusals = min(l.Refusals+1, 5)
		l.BarredUntil = now.Add(min(time.Second<<l.Refusals, longestRest))
	})
}
