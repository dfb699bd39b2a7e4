package report

import (
	"slices"
	"strconv"
)

// Table is some figures of some steps. It has no column, and no row, that says only "unknown".
type Table struct {
	Columns []Column
	Steps   []*StepUsage
}

// Column is one figure of each step.
type Column struct {
	// Short, if set, is the title for where room is short.
	Title, Short string
	Figure       func(*StepUsage) string
	// Detail says that it is for the page, which has more room than a terminal.
	Detail bool

	// needed, if set, must hold for some step. A column that is context is not worth a row by itself.
	needed  func(*StepUsage) bool
	context bool
}

// Times is where each step's time went.
func (u *Usage) Times() Table {
	return u.table(
		Column{Title: "tasks", Figure: func(s *StepUsage) string { return strconv.Itoa(s.Tasks) }},
		Column{
			Title: "runs", Figure: func(s *StepUsage) string { return strconv.Itoa(s.Attempts - s.NeverStarted) },
			needed: func(s *StepUsage) bool { return s.Continued > 0 },
		},
		Column{Title: "wall", Figure: func(s *StepUsage) string { return Show(s.Wall) }},
		Column{Title: "longest", Figure: func(s *StepUsage) string { return Show(s.LongestWall) }, Detail: true},
		Column{Title: "queue", Figure: func(s *StepUsage) string { return Show(s.Queue) }},
		Column{Title: "CPU", Figure: func(s *StepUsage) string { return Show(s.CPU) }},
		Column{Title: "efficiency", Short: "eff", Figure: func(s *StepUsage) string { return Show(s.Efficiency) }},
		Column{Title: "GPU", Figure: func(s *StepUsage) string { return Show(s.GPU) }, needed: func(s *StepUsage) bool { return s.GPUs > 0 }},
		Column{Title: "GPU use", Short: "use", Figure: func(s *StepUsage) string { return Show(s.GPUEfficiency) }},
		Column{
			Title: "idle CPU", Figure: func(s *StepUsage) string { return OrZero(s.IdleCPU).String() },
			needed: func(s *StepUsage) bool { return OrZero(s.IdleCPU) > 0 },
		},
		Column{
			Title: "idle GPU", Figure: func(s *StepUsage) string { return OrZero(s.IdleGPU).String() },
			needed: func(s *StepUsage) bool { return OrZero(s.IdleGPU) > 0 },
		},
		Column{
			Title: "unknown", Short: "unk", Figure: func(s *StepUsage) string { return strconv.Itoa(s.UnknownAttempts) },
			needed: func(s *StepUsage) bool { return s.UnknownAttempts > 0 },
		},
	)
}

// Requests is what each step used, asked for and should ask for.
func (u *Usage) Requests() Table {
	return u.table(
		Column{Title: "peak", Figure: func(s *StepUsage) string { return Show(s.PeakMemory) }},
		Column{Title: "asked", Figure: func(s *StepUsage) string { return Show(s.RequestedMemory) }},
		Column{Title: "limit", Figure: func(s *StepUsage) string { return Show(s.GrantedMemory) }},
		Column{Title: "try --mem", Short: "try mem", Figure: func(s *StepUsage) string { return Show(s.SuggestedMem) }},
		Column{Title: "GPU peak", Figure: func(s *StepUsage) string { return Show(s.PeakGPUMemory) }},
		Column{Title: "threads", Short: "thr", Figure: func(s *StepUsage) string { return strconv.Itoa(s.Threads) }, context: true},
		Column{Title: "try --num-threads", Short: "try threads", Figure: func(s *StepUsage) string { return Show(s.SuggestedThreads) }},
	)
}

func (u *Usage) table(columns ...Column) (t Table) {
	for _, step := range u.Steps {
		if slices.ContainsFunc(columns, func(c Column) bool { return !c.context && c.Figure(step) != Unknown }) {
			t.Steps = append(t.Steps, step)
		}
	}
	for _, c := range columns {
		if slices.ContainsFunc(t.Steps, func(s *StepUsage) bool { return c.Figure(s) != Unknown && (c.needed == nil || c.needed(s)) }) {
			t.Columns = append(t.Columns, c)
		}
	}
	return t
}
