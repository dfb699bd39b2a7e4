package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/report/excerpt"
	"kaldiq/queue/text"
)

// How much a call prints of its failures; kaldiq failures has the rest.
const (
	shownFailures = 5
	earlyWarnings = 3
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

	Job *queue.Job
	// Describe names a task in a message. If nil, its number does.
	Describe func(queue.Task) string
}

// Add counts a task's last attempt.
func (s *Summary) Add(o queue.Outcome) {
	if o.Cause == queue.Stopped {
		s.Stopped++
		s.whyStopped = strings.TrimSuffix(o.Message(), " "+queue.NeverStarted)
		return
	}
	if o.OK {
		s.Succeeded++
		return
	}
	s.Failed++
	i, _ := slices.BinarySearchFunc(s.First, o, func(a, b queue.Outcome) int { return cmp.Compare(a.Task, b.Task) })
	s.First = slices.Insert(slices.Clip(s.First), i, o) // a copy of the summary keeps its own
	s.First = s.First[:min(len(s.First), shownFailures)]
}

// Unfinished counts the tasks that have no verdict.
func (s *Summary) Unfinished() int { return s.Total - s.Succeeded - s.Failed - s.Stopped }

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

// WarnEarly lets a user see a failure without waiting for the other tasks.
func (s *Summary) WarnEarly(display *Display, o queue.Outcome) {
	switch {
	case s.Job.FailFast:
	case s.Failed <= earlyWarnings:
		display.sayIfStillRunning(fmt.Sprintf("%s failed, and the others run on: %s; log: %s", s.Name(o), o.Message(), s.Job.LogOf(o.Task)))
	case s.Failed == earlyWarnings+1:
		display.sayIfStillRunning("more tasks have failed; kaldiq failures lists them")
	}
}

// Name says which task an attempt was of, and where it ran.
func (s *Summary) Name(o queue.Outcome) string {
	name := fmt.Sprintf("task %d", o.Task)
	var facts []string
	if s.Describe != nil {
		facts = append(facts, s.Describe(o.Task))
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
	first := s.Job.LogOf(s.First[0].Task)
	lines := []string{"job failed, log is in " + first}
	if s.Total > 1 && s.Job.Var != "" {
		lines[0] = fmt.Sprintf("%d / %d failed, log is in %s", s.Failed, s.Total, strings.ReplaceAll(s.Job.Log, s.Job.Var, "*"))
	}
	for _, o := range s.First {
		lines = append(lines, fmt.Sprintf("  %s: %s; log: %s", s.Name(o), o.Message(), s.Job.LogOf(o.Task)))
	}
	if more := s.Failed - len(s.First); more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more; kaldiq failures lists them all", more))
	}
	return strings.Join(append(lines, s.quoteLog(s.First[0].Task)...), "\n")
}

// quoteLog gives the cause that kaldiq failures would find.
func (s *Summary) quoteLog(task queue.Task) []string {
	if s.Job.LogIsDevice() {
		return nil
	}
	folder.Freshen(s.Job.LogFile(task))
	found, _ := excerpt.Read(s.Job.LogFile(task), s.Job.CommandOf(task)) // the verdict says why there is no log
	if found.Brief == "" {
		return nil
	}
	lines := []string{"  the end of " + s.Job.LogOf(task) + ":"}
	if found.Recognised {
		lines[0] = "  from " + s.Job.LogOf(task) + ":"
	}
	for line := range strings.SplitSeq(found.Brief, "\n") {
		lines = append(lines, "    "+text.Shorten(line, shownColumns))
	}
	return lines
}

// Stops describes the tasks that the call itself ended, or is empty.
func (s *Summary) Stops() string {
	if s.Stopped == 0 {
		return ""
	}
	return fmt.Sprintf("%d / %d stopped: %s", s.Stopped, s.Total, s.whyStopped)
}

// Again announces a task's next attempt.
func (s *Summary) Again(o queue.Outcome) string {
	if o.Again == queue.Continuation {
		return fmt.Sprintf("continuing %s: %s", s.Name(o), o.Fact)
	}
	var changes []string
	if o.Next.Memory != o.Request.Memory {
		changes = append(changes, "--mem "+o.Next.MemRule.Value(o.Next.Memory))
	}
	if o.Next.Time != o.Request.Time {
		changes = append(changes, "--time "+queue.SlurmTime(o.Next.Time))
	}
	avoids := o.Next.Avoid != o.Request.Avoid
	if avoids && o.Cause == queue.NodeFailure {
		changes = append(changes, "--exclude "+o.Next.Avoid)
	}
	if changes != nil {
		changes = slices.Insert(changes, 0, "", "with")
	} else if avoids {
		changes = []string{" on another node, if one can run it"}
	}
	return fmt.Sprintf("retrying %s%s: %s", s.Name(o), strings.Join(changes, " "), o.Fact)
}
