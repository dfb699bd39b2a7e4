package hold

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kaldiq/queue/folder"
	"kaldiq/queue/private"
	"kaldiq/queue/process"
)

// Report is what a keeper has.
type Report struct {
	PID int
	// Dir is the recipe's folder, and Socket where the keeper listens.
	Dir, Socket string
	Holders     []HolderReport
}

// HolderReport is one of a keeper's holders.
type HolderReport struct {
	Name, Job string
	State     State
	Foreign   bool
	Slots     int
}

func (k *keeper) inspect(order inspection) Report {
	report := Report{PID: os.Getpid(), Dir: k.recipeDir, Socket: k.stem + ".sock"}
	k.quitting = k.quitting || order.All
	for _, h := range k.Holders {
		if order.All || slices.Contains(order.Release, h.Name) {
			k.Release(h)
		}
		report.Holders = append(report.Holders, HolderReport{h.Name, h.Job, h.State, h.Foreign, len(k.slotsOf(h))})
	}
	return report
}

func ask(stem string, order inspection) (report Report, answered bool) {
	w, err := dial(stem)
	if err != nil {
		return report, false
	}
	defer w.Close()
	send(w, request{Inspect: &order})
	_ = w.SetReadDeadline(time.Now().Add(3 * time.Second)) // it may have been suspended
	var r reply
	if w.decoder.Decode(&r) != nil || r.Report == nil {
		return report, false
	}
	return *r.Report, true
}

// Keepers asks each of the user's keepers on this host what it has.
func Keepers() (reports []Report) {
	if _, err := os.Lstat(private.Path()); err != nil {
		return nil
	}
	dir, err := private.Dir()
	if err != nil {
		return nil
	}
	for _, name := range folder.Names(dir) {
		if stem, isSocket := strings.CutSuffix(name, ".sock"); isSocket && strings.HasPrefix(stem, keeperPrefix) {
			if report, answered := ask(filepath.Join(dir, stem), inspection{}); answered {
				reports = append(reports, report)
			}
		}
	}
	return reports
}

// Release has a keeper end the named holders, or with none all, unless a call is using them.
// It returns what the keeper then has, once that has exited if it has nothing left.
func (r Report) Release(names ...string) Report {
	after, _ := ask(strings.TrimSuffix(r.Socket, ".sock"), inspection{Release: names, All: len(names) == 0})
	ended := func(h HolderReport) bool { return h.State == Ended }
	for began := time.Now(); time.Since(began) < 5*time.Second && process.Alive(r.PID); time.Sleep(10 * time.Millisecond) {
		lingers := slices.ContainsFunc(after.Holders, func(h HolderReport) bool {
			_, _, err := placeOf(r.Dir, h.Name).ready()
			return ended(h) && err == nil
		})
		if !lingers && slices.ContainsFunc(after.Holders, func(h HolderReport) bool { return !ended(h) }) {
			break
		}
	}
	return after
}

// Forget has a holder that no keeper on this host knows take no more tasks, and end after those that it has.
func Forget(recipeDir, name string) { placeOf(recipeDir, name).remove() }
