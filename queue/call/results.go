package call

import (
	"context"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/backend"
	"kaldiq/queue/engine"
	"kaldiq/queue/folder"
)

// This file brings what the runs have written to the engine.

// resultFiles is the call's work folder, as folder.Work keeps it.
type resultFiles interface {
	Scan() ([]folder.Begun, error)
	Read(id queue.RunID, mayHaveEnded bool) queue.Result
	Refresh()
	Revoke(queue.RunID) bool
	CutPool(launch, from int) int
	Remove(queue.RunID)
	Stop() error
	Stopped() bool
	NewCancels() []queue.TaskSet
	AskToStop(queue.RunID)
}

type results struct {
	files resultFiles
	known map[queue.RunID]runFiles
	// scanned is when the last scan began. A burst of results must not keep us scanning a large folder before rested.
	scanned, rested time.Time
	woken           bool
	// blind says that the last scan failed.
	blind bool
	// batch is how many runs a scan reads before it judges and forgets them.
	// Many jobs can write results faster than we read them, and the backlog must not all be in memory.
	batch int

	// What the engine has asked for, and the runs whose files may go once their verdicts are in the journal.
	seals []engine.Seal
	cuts  []engine.CutPool
	spent []queue.RunID
	// cancelled has the tasks whose runners have yet to be told to leave them.
	cancelled []queue.TaskSet
	// changed says that a task has changed its state since the last Tick.
	changed bool
}

// runFiles is how much of a run's files has been read.
type runFiles struct{ started, ended bool }

func (l *loop) scanDue() time.Time {
	if l.woken {
		return l.rested
	}
	return l.scanned.Add(l.Job.Poll)
}

// review looks for results if that is due, and has the engine judge all that it can.
func (l *loop) review(patience engine.Patience) {
	rested := !time.Now().Before(l.rested)
	if !time.Now().Before(l.scanDue()) {
		l.scan()
	}
	l.judge(patience)
	if rested && l.AwaitsResult() {
		l.refresh()
		l.judge(patience)
	}
}

func (l *loop) judge(patience engine.Patience) {
	for again := true; again; {
		l.drain()
		if l.changed || l.MayFail() {
			l.heedCancel()
		}
		l.Tick(patience)
		l.stopCancelled()
		l.drain()
		again = l.changed && patience != engine.Patient
		l.changed = false
		if len(l.seals)+len(l.cuts) > 0 {
			again = l.sealAndCut()
		}
	}
}

// sealAndCut does what the engine has asked for. It reports false, and leaves that for later, if the storage is away.
func (l *loop) sealAndCut() bool {
	l.refresh() // a pack may have gone on further than a seal looks, and a pool's jobs further than we have seen
	if l.blind && l.isAway() {
		return false
	}
	var positions []int
	for _, cut := range l.cuts {
		positions = append(positions, l.files.CutPool(cut.Launch.Number, cut.From))
	}
	for _, seal := range l.seals {
		for _, id := range seal.Runs {
			if !l.files.Revoke(id) {
				l.read(id, true)
			}
		}
	}
	if l.isAway() {
		return false
	}
	for i, cut := range l.cuts {
		l.Cut(cut.Launch, positions[i])
	}
	for _, seal := range l.seals {
		seal.Unit.Sealed()
	}
	l.seals, l.cuts = nil, nil
	return true
}

// heedCancel comes before any failure, and otherwise the owner's beat sees to it. Runners hear of a cancel as soon as we can, so what we have just seen may be its doing.
func (l *loop) heedCancel() {
	if !l.Stopping() && !l.Passive() && l.files.Stopped() {
		l.Stop(folder.ErrCancelled.Error())
	}
}

func (l *loop) refresh() {
	l.files.Refresh()
	l.scan()
}

func (l *loop) scan() {
	l.scanned, l.woken = time.Now(), false
	runs, err := l.files.Scan()
	l.blind = err != nil
	l.noteCancels()
	read := 0
	for _, run := range runs {
		id := run.RunID
		known, seenBefore := l.known[id]
		if known.ended || known.started && !run.HasEndFile {
			continue
		}
		// The run before a requeue has noted why it ended, even if it was killed before its result.
		if before := (queue.RunID{Task: id.Task, Launch: id.Launch, Restart: id.Restart - 1}); !seenBefore && id.Restart > 0 {
			l.read(before, true)
		}
		l.read(id, run.HasEndFile)
		read++
		if read == l.batch && l.Mode != backend.Settling { // which may first have more to tell the engine
			l.heedCancel()
			l.CatchUp()
			read, _ = 0, l.Commit() // the loop reports a journal that cannot be written
		}
	}
	l.rested = time.Now().Add(min(4*time.Since(l.scanned), l.Job.Poll))
}

// read tells the engine what a run has written.
func (l *loop) read(id queue.RunID, mayHaveEnded bool) {
	if result := l.files.Read(id, mayHaveEnded); result.Began {
		l.known[id] = runFiles{!result.Started.IsZero(), result.Ended}
		l.See(id, result)
	}
}

// measure asks accounting for what the runner could not see. Only a client that is not driving the call can afford to wait.
func (l *loop) measure(u *engine.Unit) {
	_, result := u.Run()
	ask := func() (tell func()) {
		ctx, cancel := context.WithTimeout(l.Life, 3*time.Second)
		defer cancel()
		peak, cpu := l.stepUsage(ctx, result.Job)
		return func() {
			u.Measured(peak, cpu)
			l.changed = true
		}
	}
	if l.Mode != backend.Driving {
		ask()()
		return
	}
	l.Go(ask)
}
