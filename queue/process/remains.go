package process

import (
	"os"
	"slices"
)

// Pipe tells one pipe from another.
type Pipe struct{ device, inode uint64 }

// Remains is what lives on after a command has ended.
type Remains struct {
	// Finishing are those that read a pipe whose writers have all closed, as in "> >(sort | gzip >out)", and all that they feed or have started.
	Finishing []Member
	// Fed are those that read a pipe of a leftover's, and what they have started. They will be finishing once that has gone.
	Fed []Member
	// Leftovers are the others: monitors and daemons.
	Leftovers []Member
}

// Sort tells which is which. known picks those that were found to be finishing before, and may since have closed their pipes.
func Sort(members []Member, known func(pid int) bool) (r Remains) {
	readers, writes, written := map[Pipe][]int{}, map[int][]Pipe{}, map[Pipe]bool{}
	followers := map[int][]int{} // those that each has started or feeds
	var finishing, fed []int
	for _, m := range members {
		var reads []Pipe
		reads, writes[m.PID] = m.Pipes()
		for _, pipe := range reads {
			readers[pipe] = append(readers[pipe], m.PID)
		}
		followers[m.Parent] = append(followers[m.Parent], m.PID)
		if known(m.PID) {
			finishing = append(finishing, m.PID)
		}
	}
	for pid, pipes := range writes {
		for _, pipe := range pipes {
			written[pipe], followers[pid] = true, append(followers[pid], readers[pipe]...)
			if !slices.Contains(readers[pipe], pid) { // a daemon may have a pipe to itself
				fed = append(fed, readers[pipe]...)
			}
		}
	}
	inherited, _ := Member{PID: os.Getpid()}.Pipes() // their writers are outside the tree
	for pipe, pids := range readers {
		if !written[pipe] && !slices.Contains(inherited, pipe) {
			finishing = append(finishing, pids...)
		}
	}
	isFinishing, isFed := reach(finishing, followers), reach(fed, followers)
	for _, m := range members {
		switch {
		case isFinishing[m.PID]:
			r.Finishing = append(r.Finishing, m)
		case isFed[m.PID]:
			r.Fed = append(r.Fed, m)
		default:
			r.Leftovers = append(r.Leftovers, m)
		}
	}
	if len(r.Leftovers) == 0 { // they only feed each other
		r.Leftovers, r.Fed = r.Fed, nil
	}
	return r
}

func reach(from []int, followers map[int][]int) map[int]bool {
	reached := map[int]bool{}
	for ; len(from) > 0; from = from[1:] {
		if pid := from[0]; !reached[pid] {
			reached[pid], from = true, append(from, followers[pid]...)
		}
	}
	return reached
}
