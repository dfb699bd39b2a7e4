package hold

import (
	"context"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/queue"
	"kaldiq/queue/backend/slot"
	"kaldiq/queue/folder"
	"kaldiq/queue/journal"
	"kaldiq/queue/slurm"
)

// keeper runs a Machine, and is its Effects. All of its state belongs to one goroutine.
type keeper struct {
	Machine
	stem, recipeDir string

	// learning has the keys that we are asking about, and atHome those that the user's own job satisfies.
	learning, atHome map[string]bool

	peers map[int]*peer
	jobs  map[*Holder]*job
	steps map[*Slot]*step
	// working counts the Slurm commands that are under way, and that we should not exit before. Each step is one.
	working int
	// lingerUntil keeps us for a recipe that has been refused a holder, so that it neither tries nor is told again.
	lingerUntil time.Time
	quitting    bool

	posted chan func()
}

// peer is a connection.
type peer struct {
	*wire
	id int
	hello
	slurm *slurm.Client
	plan  slurm.Plan
	// wish is its latest, until it leaves.
	wish    *Wish
	uses    map[*Holder]State
	leaving bool
}

// lockFD is the lock that a keeper is started with.
const lockFD = 3

// Keep is the keeper's main function. It returns when nothing is held, open or wanted.
func Keep(stem, recipeDir string) {
	closeInherited()
	stale, _ := filepath.Glob(stem + ".slot.*")
	for _, path := range append(stale, stem+".sock") { // a killed keeper's
		_ = os.Remove(path)
	}
	listener, err := atSocket(stem, net.Listen)
	if err != nil {
		return // the call finds no socket, and says so
	}
	k := &keeper{
		stem: stem, recipeDir: recipeDir, posted: make(chan func(), 256),
		learning: map[string]bool{}, atHome: map[string]bool{},
		peers: map[int]*peer{}, jobs: map[*Holder]*job{}, steps: map[*Slot]*step{}, lingerUntil: time.Now().Add(time.Second),
	}
	k.Effects = k
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go k.accept(listener)
	timer := time.NewTimer(time.Hour)
	for {
		due := k.decide()
		if k.Empty() && len(k.peers)+k.working == 0 {
			if k.quitting || !time.Now().Before(k.lingerUntil) {
				break
			}
			due = k.lingerUntil
		}
		timer.Reset(time.Until(queue.Earliest(due, time.Now().Add(time.Hour))))
		select {
		case do := <-k.posted:
			k.At(time.Now())
			do()
			for range len(k.posted) { // one decision will do for all that has piled up
				(<-k.posted)()
			}
		case <-signals:
			k.At(time.Now())
			k.inspect(inspection{All: true})
		case <-timer.C:
		}
	}
	_, _ = os.Remove(stem+".sock"), os.Remove(stem+".lock") // the next keeper replaces them in any case
}

// closeInherited closes what the first call had open, such as a pipe whose reader waits for it to end.
func closeInherited() {
	for _, name := range folder.Names("/dev/fd") {
		fd, _ := strconv.Atoi(name)
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > lockFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = syscall.Close(fd)
		}
	}
	syscall.CloseOnExec(lockFD)
}

// do runs slow work on another goroutine, and then what it returns on the keeper's own.
func (k *keeper) do(work func(context.Context) (finish func())) {
	k.working++
	go func() {
		finish := work(context.Background())
		k.posted <- func() {
			k.working--
			finish()
		}
	}()
}

func (k *keeper) accept(listener net.Listener) {
	for id := 1; ; id++ {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // a shortage of descriptors
			continue
		}
		p := &peer{wire: newWire(conn), id: id, uses: map[*Holder]State{}}
		k.posted <- func() { k.peers[p.id] = p }
		go func() {
			for {
				var r request
				if p.decoder.Decode(&r) != nil {
					k.posted <- func() { k.drop(p) }
					return
				}
				k.posted <- func() { k.hear(p, r) }
			}
		}()
	}
}

func (k *keeper) drop(p *peer) {
	k.Left(p.id, false)
	p.wish = nil
	delete(k.peers, p.id)
	_ = p.Close()
}

func (k *keeper) hear(p *peer, r request) {
	if r.Hello != nil {
		p.hello, p.slurm = *r.Hello, slurm.New(r.Hello.Slurm)
		k.lingerUntil, k.quitting = time.Time{}, false
		k.checkHolders()
	}
	if r.Plan != nil {
		p.plan = r.Plan.Load()
		p.plan.Dir = k.recipeDir
	}
	switch {
	case r.Wish != nil && p.slurm != nil:
		p.wish = r.Wish
		k.passOnWish(p)
	case r.Return != nil:
		k.Returned(p.id, r.Return.Slot, r.Return.Spent, r.Return.Broken)
	case r.Bye != nil:
		k.Left(p.id, r.Bye.Finished)
		if p.wish != nil && k.hasRefused() {
			k.lingerUntil = time.Now().Add(p.wish.Policy.Idle)
		}
		p.wish, p.leaving = nil, true
	case r.Inspect != nil:
		report := k.inspect(*r.Inspect)
		k.lingerUntil = time.Time{}
		send(p.wire, reply{Report: &report})
	}
}

// passOnWish gives the machine a call's latest wish, once we know the terms of its key.
func (k *keeper) passOnWish(p *peer) {
	wish := *p.wish
	switch {
	case wish.NowhereElse:
		k.Learn(wish.Key, slurm.Site{}, "")
	case k.terms[wish.Key] == nil:
		k.learn(p)
		return
	case !k.atHome[wish.Key]:
		wish.Allocation = ""
	}
	k.Wished(p.id, wish)
}

// learn asks once for all the calls that start together, and they then get one holder.
func (k *keeper) learn(p *peer) {
	client, plan, key, inside := p.slurm, p.plan, p.wish.Key, p.wish.Allocation
	if k.learning[key] {
		return
	}
	k.learning[key] = true
	k.do(func(ctx context.Context) func() {
		site, err := client.Site(ctx, "")
		atHome := false
		if inside != "" && err == nil {
			var own slurm.Allocation
			own, err = client.Allocation(ctx, inside)
			atHome = len(own.Shares) > 0 && own.Status().Phase == queue.Active && client.Satisfies(ctx, own, plan)
		}
		return func() {
			delete(k.learning, key)
			if err == nil {
				k.atHome[key] = atHome
				k.Learn(key, site, plan.Flags.Value("partition"))
			}
			for _, p := range k.peers {
				switch {
				case p.wish == nil || p.wish.Key != key:
				case err == nil:
					k.passOnWish(p)
				default:
					send(p.wire, reply{Outlook: &Outlook{Turn: p.wish.Turn, Prospect: slot.Never, Reason: "cannot ask about the cluster (" + err.Error() + ")"}})
				}
			}
		}
	})
}

// decide returns when the machine next has something to do.
func (k *keeper) decide() time.Time {
	due := k.At(time.Now()).Decide()
	// The last call waits for the holders that it leaves behind in the queue to be cancelled.
	unsettled := len(k.callers) == 0 && k.working > len(k.steps)
	for _, p := range k.peers {
		if p.leaving && !unsettled {
			_ = p.Close() // and so it is dropped
		}
	}
	return due
}

// Tell implements Effects.
func (k *keeper) Tell(caller int, outlook Outlook) {
	send(k.peers[caller].wire, reply{Outlook: &outlook})
}

// announce has a call write a holder in its journal.
func (k *keeper) announce(p *peer, h *Holder) {
	if p == nil || h.Foreign || p.uses[h] == h.State {
		return
	}
	p.uses[h] = h.State
	record := &journal.Holder{Job: h.Job, Token: string(slurm.NewToken(h.Name))}
	if !h.waits() {
		record.Started, record.CPUs, record.GPUs, record.IdleSeconds = journal.At(h.Started), h.Size.CPUs, h.Size.GPUs, h.Policy.Idle.Seconds()
	}
	send(p.wire, reply{Uses: record})
}

// Lend implements Effects.
func (k *keeper) Lend(s *Slot, caller int, limit time.Duration) {
	p, h, st := k.peers[caller], s.Holder, k.steps[s]
	k.announce(p, h)
	st.grace = p.Grace
	lent := &offer{
		Slot: s.ID, Pipes: st.pipes, Job: h.Job, Step: st.id, Node: s.Node, Size: s.Size,
		Request: s.lentFor, Limit: limit, Limits: slurm.Config{Propagated: "ALL"},
	}
	if !s.borrower.NowhereElse {
		lent.Limits = k.terms[s.borrower.Key].site.Config
	}
	if j := k.jobs[h]; p.UsesJobID && !j.warned {
		lent.Warn, j.warned = true, true
	}
	if !h.Foreign {
		lent.Holder = h.Name
	}
	send(p.wire, reply{Offer: lent})
}
