package client

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/script"
	"kaldiq/queue/text"
)

// How much a call prints of its failures; kaldiq failures has the rest.
const (
	shownFailures = 5
	earlyWarnings = 3
	shownLines    = 8
	shownColumns  = 300
)

// Summary is how a call's tasks ended.
type Summary struct {
	Total, Succeeded int
	// Failed counts the tasks that failed by themselves, and First has the lowest of them.
	Failed int
	First  []queue.Outcome
	// Stopped counts those that the call itself ended.
	Stopped    int
	whyStopped string

	job      *queue.Job
	listener Listener
}

func (s *Summary) add(o queue.Outcome) {
	if o.Cause == queue.Stopped {
		s.Stopped++
		s.whyStopped = strings.TrimSuffix(o.Message, " "+queue.NeverStarted)
		return
	}
	if s.listener.Finished != nil {
		s.listener.Finished(o)
	}
	if o.OK() {
		s.Succeeded++
		return
	}
	s.Failed++
	i, _ := slices.BinarySearchFunc(s.First, o, func(a, b queue.Outcome) int { return cmp.Compare(a.Task, b.Task) })
	s.First = slices.Insert(s.First, i, o)
	s.First = s.First[:min(len(s.First), shownFailures)]
}

// OK reports whether every task succeeded.
func (s *Summary) OK() bool { return s.Failed+s.Stopped == 0 }

// Status is the exit status of the lowest-numbered task that failed by itself.
func (s *Summary) Status() int {
	switch {
	case s.Failed > 0:
		return s.First[0].Status()
	case s.Stopped > 0:
		return 1
	}
	return 0
}

// warnEarly lets a user see a failure without waiting for the other tasks.
func (s *Summary) warnEarly(o queue.Outcome) {
	switch display := s.listener.Display; {
	case s.job.FailFast:
	case s.Failed <= earlyWarnings:
		display.sayIfStillRunning(fmt.Sprintf("%s failed, and the others run on: %s; log: %s", s.name(o), o.Message, s.job.LogOf(o.Task)))
	case s.Failed == earlyWarnings+1:
		display.sayIfStillRunning("more tasks have failed; kaldiq failures lists them")
	}
}

// name says which task an attempt was of, and where it ran.
func (s *Summary) name(o queue.Outcome) string {
	name := fmt.Sprintf("task %d", o.Task)
	var facts []string
	if s.listener.Describe != nil {
		facts = append(facts, s.listener.Describe(o.Task))
	}
	if o.Job != "" {
		facts = append(facts, "Slurm job "+o.Job)
	}
	if o.Node != "" {
		facts = append(facts, "node "+o.Node)
	}
	if o.Attempt > 1 {
		facts = append(facts, fmt.Sprintf("attempt %d", o.Attempt))
	}
	if facts == nil {
		return name
	}
	return name + " (" + strings.Join(facts, ", ") + ")"
}

// Failures describes the tasks that failed by themselves, or is empty. Its
// first line is Kaldi's, which people grep for.
func (s *Summary) Failures() string {
	if s.Failed == 0 {
		return ""
	}
	first := s.job.LogOf(s.First[0].Task)
	lines := []string{"job failed, log is in " + first}
	if s.Total > 1 {
		lines[0] = fmt.Sprintf("%d / %d failed, log is in %s", s.Failed, s.Total, strings.ReplaceAll(s.job.Log, s.job.Var, "*"))
	}
	for _, o := range s.First {
		lines = append(lines, fmt.Sprintf("  %s: %s; log: %s", s.name(o), o.Message, s.job.LogOf(o.Task)))
	}
	if more := s.Failed - len(s.First); more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more; kaldiq failures lists them all", more))
	}
	if last := script.LastLines(s.job.Path(first), shownLines); len(last) > 0 && !s.job.LogIsDevice() {
		lines = append(lines, "  the end of "+first+":")
		for _, line := range last {
			// A progress bar rewrites its line, and only the last version was meant to be seen.
			line = line[strings.LastIndexByte(strings.TrimRight(line, "\r"), '\r')+1:]
			lines = append(lines, "    "+text.Shorten(line, shownColumns))
		}
	}
	return strings.Join(lines, "\n")
}

// Stops describes the tasks that the call itself ended, or is empty.
func (s *Summary) Stops() string {
	if s.Stopped == 0 {
		return ""
	}
	return fmt.Sprintf("%d / %d stopped: %s", s.Stopped, s.Total, s.whyStopped)
}
