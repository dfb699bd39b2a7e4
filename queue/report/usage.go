package report

import (
	"iter"
	"math"
	"path/filepath"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

// StepUsage is what one step of one experiment cost. Times are sums over the
// attempts for which they are known, and sizes are the largest. Nil is unknown.
type StepUsage struct {
	Experiment string `json:"experiment"`
	Step       string `json:"step"`
	Calls      int    `json:"calls"`
	Tasks      int    `json:"tasks"`
	Unfinished int    `json:"unfinished_tasks"`

	Attempts int `json:"attempts"`
	// UnknownAttempts may have run, but lack a start or an end time.
	UnknownAttempts int `json:"unknown_attempts"`
	NeverStarted    int `json:"never_started_attempts"`
	MemoryKills     int `json:"memory_kills"`
	// Continued counts the attempts that --continue followed, and TimeKills the others that ran out of time.
	Continued int `json:"continued_attempts"`
	TimeKills int `json:"time_kills"`

	Wall        *Seconds `json:"wall_seconds"`
	LongestWall *Seconds `json:"longest_wall_seconds"`
	Queue       *Seconds `json:"queue_seconds"`
	CPU         *Seconds `json:"cpu_seconds"`
	Efficiency  *Share   `json:"cpu_efficiency"`
	GPU         *Seconds `json:"gpu_seconds"`
	// GPUEfficiency is the mean utilisation of its tasks' GPUs.
	GPUEfficiency *Share `json:"gpu_efficiency"`
	// IdleCPU and IdleGPU are its share of what stood idle in the held allocations that it used.
	IdleCPU *Seconds `json:"idle_held_cpu_seconds"`
	IdleGPU *Seconds `json:"idle_held_gpu_seconds"`
	// Threads and GPUs are for one task.
	Threads int `json:"threads"`
	GPUs    int `json:"gpus"`

	PeakMemory      *Bytes `json:"peak_memory_bytes"`
	PeakGPUMemory   *Bytes `json:"peak_gpu_memory_bytes"`
	RequestedMemory *Bytes `json:"requested_memory_bytes"`
	GrantedMemory   *Bytes `json:"granted_memory_bytes"`

	// SuggestedMem is a value for --mem, in this site's terms.
	SuggestedMem      *string `json:"suggested_mem"`
	SuggestedThreads  *int    `json:"suggested_num_threads"`
	SuggestedPack     *int    `json:"suggested_pack"`
	SuggestedPackAuto bool    `json:"suggested_pack_auto"`
	SuggestedTime     *string `json:"suggested_time"`

	calls        []*call
	memoryPerCPU bool // in the latest call
}

// Name is the step with its experiment: exp/mono/acc.
func (s *StepUsage) Name() string { return filepath.Join(s.Experiment, s.Step) }

// Began is when its first call did.
func (s *StepUsage) Began() journal.Time { return s.calls[0].began }

// Usage is what the calls of a Tree cost, replaced tasks included.
type Usage struct {
	// Steps is sorted by experiment, and then by when each first ran.
	Steps []*StepUsage
	// Elapsed is the time during which any call was under way.
	Elapsed Seconds
	// Queued is the part of Elapsed in which tasks waited for Slurm and none ran.
	// It is nil if no task is known to have waited for Slurm.
	Queued *Seconds
	// Active has the periods that Elapsed measures, in order.
	Active Periods

	tree                      *Tree
	slowStarts, slowGPUStarts slowStarts
	idleAtMost                bool
}

// Usage reads every record of every journal.
func (t *Tree) Usage() *Usage {
	m := usageMeter{
		Usage: &Usage{tree: t, slowGPUStarts: slowStarts{gpuChanges: map[journal.Time]int{}}},
		idle:  idleMeter{tree: t, byToken: map[string]*holder{}, byJob: map[string]*holder{}},
	}
	for _, calls := range groupBy(t.calls(), byStep) {
		step := stepMeter{
			StepUsage: &StepUsage{Experiment: calls[0].Experiment, Step: calls[0].step, calls: calls},
			packing:   packing{wallByJob: map[string]Seconds{}},
		}
		for _, c := range calls {
			m.addCall(c, &step)
		}
		step.finish()
		m.Steps = append(m.Steps, step.StepUsage)
	}
	m.idle.addOthers()
	m.idleAtMost = m.idle.share(time.Now())
	for _, step := range m.Steps {
		step.round()
	}
	m.Elapsed = m.Active.Length()
	if m.waitedForSlurm {
		m.Queued = new(max(m.queuedOrRunning.Length()-m.running.Length(), 0))
	}
	return m.Usage
}

// Attempt is a journal's, with its log from the folder searched, and when it waited and ran.
type Attempt struct {
	*journal.Attempt
	Log       string
	Wait, Run Period
}

// Attempts reads a step's journals again.
func (u *Usage) Attempts(step *StepUsage) iter.Seq[Attempt] {
	return func(yield func(Attempt) bool) {
		for _, c := range step.calls {
			for _, record := range u.tree.records(c) {
				if a := record.Attempt; a != nil && !yield(Attempt{a, c.logOf(a.Task), waitOf(a), runOf(a)}) {
					return
				}
			}
		}
	}
}

// usageMeter adds up a Usage.
type usageMeter struct {
	*Usage
	running, queuedOrRunning Periods
	waitedForSlurm           bool
	idle                     idleMeter
}

func (m *usageMeter) addCall(c *call, step *stepMeter) {
	counts := countTasks(c)
	step.Calls++
	step.Tasks += counts.Total
	step.Unfinished += counts.unfinished()

	active := Period{c.began, c.began}
	var firstWait Period // of the attempt that started first
	var asked *terms
	var record journal.Record
	hasHolder := false
	for asked, record = range m.tree.records(c) {
		hasHolder = hasHolder || record.Holder != nil
		step.asks(asked.request)
		m.idle.add(c, asked, step.StepUsage, record)
		if record.End != nil {
			active.Cover(Period{record.End.Time, record.End.Time})
		}
		attempt := record.Attempt
		if attempt == nil {
			continue
		}
		step.add(asked, attempt)
		run, wait := runOf(attempt), waitOf(attempt)
		active.Cover(run)
		m.running.add(run)
		if wait.Known() && asked.Backend != journal.OnLocal {
			m.waitedForSlurm = true
			active.Cover(wait)
			run.Cover(wait)
			if !firstWait.Known() || wait.To < firstWait.To {
				firstWait = wait
			}
		}
		m.queuedOrRunning.add(run)
	}
	c.tasks = nil // ragged sets are large, and only their counts mattered
	m.Active.add(active)
	m.idle.endCall()
	step.packing.endCall()
	switch {
	case !firstWait.Known() || hasHolder || !asked.couldBeHeld():
	case asked.request.GPUs > 0 && asked.Backend != journal.OnStep:
		m.slowGPUStarts.add(firstWait.Length(), active, asked.gpusAtOnce())
	case asked.Backend == journal.OnSlurm:
		m.slowStarts.add(firstWait.Length(), active, 0)
	}
}

// stepMeter adds up a StepUsage.
type stepMeter struct {
	*StepUsage
	evidence evidence
	packing  packing
	// Efficiency compares only the attempts for which both times are known.
	cpuUsed, cpuReserved, gpuUsed, gpuSampled Seconds
}

func (m *stepMeter) asks(request queue.Resources) {
	m.Threads, m.GPUs = max(m.Threads, request.Threads, 1), max(m.GPUs, request.GPUs)
}

func (m *stepMeter) add(asked *terms, attempt *journal.Attempt) {
	request := asked.requestOf(attempt)
	m.asks(request)
	m.Attempts++
	raise(&m.PeakMemory, attempt.PeakMemory)
	raise(&m.PeakGPUMemory, attempt.PeakGPUMemory)
	raise(&m.RequestedMemory, attempt.RequestedMemory)
	raise(&m.GrantedMemory, attempt.GrantedMemory)
	switch {
	case killedForMemory(attempt):
		m.MemoryKills++
	case attempt.Continued:
		m.Continued++
	case attempt.Cause == queue.TimeLimit:
		m.TimeKills++
	}
	if wait := waitOf(attempt); wait.Known() {
		accumulate(&m.Queue, wait.Length())
	}
	cpu, cpuKnown := cpuOf(attempt)
	if cpuKnown {
		accumulate(&m.CPU, cpu)
	}
	switch run := runOf(attempt); {
	case run.Known():
		wall := run.Length()
		accumulate(&m.Wall, wall)
		m.LongestWall = new(max(OrZero(m.LongestWall), wall))
		if request.GPUs > 0 {
			accumulate(&m.GPU, wall*Seconds(request.GPUs))
		}
		if attempt.PeakGPUMemory > 0 {
			m.gpuSampled += wall * Seconds(request.GPUs)
			m.gpuUsed += wall * Seconds(request.GPUs) * Seconds(min(max(attempt.GPUEfficiency, 0), 1))
		}
		if cpuKnown {
			m.cpuUsed += cpu
			m.cpuReserved += wall * Seconds(max(request.Threads, 1))
		}
	case attempt.NeverStarted:
		m.NeverStarted++
	default:
		m.UnknownAttempts++
	}
	m.evidence.weigh(asked, attempt)
	m.packing.add(asked, attempt)
}

func (m *stepMeter) finish() {
	m.Efficiency, m.GPUEfficiency = shareOf(m.cpuUsed, m.cpuReserved), shareOf(m.gpuUsed, m.gpuSampled)
	if m.GPUs == 0 && m.Wall != nil {
		m.GPU = new(Seconds(0))
	}
	m.evidence.suggest(m.StepUsage)
	m.packing.suggest(m.StepUsage)
}

func shareOf(used, had Seconds) *Share {
	if had <= 0 {
		return nil
	}
	return new(Share(math.Round(float64(used/had)*1e3) / 1e3))
}

// round drops the noise that differences of timestamps end in, such as 2.0000002384.
func (s *StepUsage) round() {
	for _, seconds := range []*Seconds{s.Wall, s.LongestWall, s.Queue, s.CPU, s.GPU, s.IdleCPU, s.IdleGPU} {
		if seconds != nil {
			*seconds = Seconds(math.Round(float64(*seconds)*1e4) / 1e4)
		}
	}
}

func cpuOf(attempt *journal.Attempt) (cpu Seconds, isKnown bool) {
	if attempt.CPUSeconds == nil || *attempt.CPUSeconds < 0 || *attempt.CPUSeconds > latestTime {
		return 0, false
	}
	return Seconds(*attempt.CPUSeconds), true
}

func accumulate(sum **Seconds, more Seconds) { *sum = new(OrZero(*sum) + more) }

func raise(largest **Bytes, size queue.Size) { *largest = Known(max(OrZero(*largest), Bytes(size))) }
