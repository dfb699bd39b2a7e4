package slurm

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

// Flag is one of sbatch's flags, or one word of a flag that we need not understand.
type Flag struct {
	// Name is the long name without dashes, or "" if we do not know the flag.
	Name  string `json:"-"`
	Value string `json:"-"`
	// Words is the flag as it was written.
	Words []string `json:"words"`
	// Source says which rule or option it came from.
	Source string `json:"source"`
	// Option is the one whose rule gave it. Extra says that it was typed as a flag, and so beats every rule.
	Option string `json:"option,omitempty"`
	Extra  bool   `json:"extra,omitempty"`
}

func (f Flag) withValue(value string) Flag {
	f.Value, f.Words = value, []string{"--" + f.Name + "=" + value}
	return f
}

// IsOurs reports whether kaldiq added the flag.
func (f Flag) IsOurs() bool { return f.Source == ourSource }

// Flags is a command line. Of a repeated flag, sbatch keeps the last.
type Flags []Flag

// flagSpec describes a flag that we read, replace or refuse.
type flagSpec struct {
	name string
	// least is the shortest abbreviation that sbatch takes for it.
	least, short string
	// bare flags take no separate value.
	bare bool
	// env is the variable that sbatch reads when the flag is absent.
	env string
}

var flagSpecs = []flagSpec{
	{name: "account", least: "acco", short: "A", env: "SBATCH_ACCOUNT"},
	{name: "array", least: "ar", short: "a"},
	{name: "begin", least: "be", short: "b"},
	{name: "chdir", least: "chd", short: "D"},
	{name: "clusters", least: "cluster", short: "M", env: "SBATCH_CLUSTERS"},
	{name: "comment", least: "com"},
	{name: "constraint", least: "cons", short: "C", env: "SBATCH_CONSTRAINT"},
	{name: "contiguous", least: "conti", bare: true},
	{name: "cores-per-socket", least: "cores-p"},
	{name: "cpus-per-gpu", least: "cpus-per-g", env: "SBATCH_CPUS_PER_GPU"},
	{name: "cpus-per-task", least: "cpus-per-t", short: "c"},
	{name: "deadline", least: "dea"},
	{name: "dependency", least: "dep", short: "d"},
	{name: "error", least: "er", short: "e"},
	{name: "exclude", least: "exclud", short: "x"},
	{name: "exclusive", least: "exclus", bare: true, env: "SBATCH_EXCLUSIVE"},
	{name: "export", least: "export", env: "SBATCH_EXPORT"},
	{name: "extra-node-info", least: "extra-", short: "B"},
	{name: "gpus", least: "gpus", short: "G", env: "SBATCH_GPUS"},
	{name: "gpus-per-node", least: "gpus-per-n", env: "SBATCH_GPUS_PER_NODE"},
	{name: "gpus-per-task", least: "gpus-per-t", env: "SBATCH_GPUS_PER_TASK"},
	{name: "gres", least: "gres", env: "SBATCH_GRES"},
	{name: "hint", least: "hi"},
	{name: "hold", least: "ho", short: "H", bare: true},
	{name: "ignore-pbs", least: "ig", bare: true},
	{name: "input", least: "in", short: "i"},
	{name: "job-name", least: "job", short: "J", env: "SBATCH_JOB_NAME"},
	{name: "kill-on-invalid-dep", least: "ki"},
	{name: "licenses", least: "li", short: "L"},
	{name: "mail-type", least: "mail-t"},
	{name: "mail-user", least: "mail-u"},
	{name: "mem", least: "mem", env: "SBATCH_MEM_PER_NODE"},
	{name: "mem-per-cpu", least: "mem-per-c", env: "SBATCH_MEM_PER_CPU"},
	{name: "mem-per-gpu", least: "mem-per-g", env: "SBATCH_MEM_PER_GPU"},
	{name: "mincpus", least: "min"},
	{name: "nice", least: "ni", bare: true},
	{name: "no-kill", least: "no-k", short: "k", bare: true},
	{name: "no-requeue", least: "no-r", bare: true, env: "SBATCH_NO_REQUEUE"},
	{name: "nodefile", least: "nodef", short: "F"},
	{name: "nodelist", least: "nodel", short: "w"},
	{name: "nodes", least: "nodes", short: "N"},
	{name: "ntasks", least: "ntasks", short: "n"},
	{name: "ntasks-per-node", least: "ntasks-per-n"},
	{name: "open-mode", least: "op"},
	{name: "output", least: "ou", short: "o"},
	{name: "oversubscribe", least: "overs", short: "s", bare: true},
	{name: "parsable", least: "pars", bare: true},
	{name: "partition", least: "part", short: "p", env: "SBATCH_PARTITION"},
	{name: "prefer", least: "pre"},
	{name: "priority", least: "pri"},
	{name: "qos", least: "qo", short: "q", env: "SBATCH_QOS"},
	{name: "quiet", least: "qui", short: "Q", bare: true},
	{name: "requeue", least: "req", bare: true},
	{name: "reservation", least: "rese", env: "SBATCH_RESERVATION"},
	{name: "signal", least: "si", env: "SBATCH_SIGNAL"},
	{name: "sockets-per-node", least: "so"},
	{name: "switches", least: "sw"},
	{name: "test-only", least: "te", bare: true},
	{name: "threads-per-core", least: "threads"},
	{name: "time-min", least: "time-"},
	{name: "tres-per-task", least: "tres-p"},
	{name: "time", least: "time", short: "t", env: "SBATCH_TIMELIMIT"},
	{name: "tmp", least: "tm"},
	{name: "use-min-nodes", least: "use-m", bare: true},
	{name: "verbose", least: "verb", short: "v", bare: true},
	{name: "wait", least: "wait", short: "W", bare: true},
	{name: "wait-all-nodes", least: "wait-"},
	{name: "wckey", least: "wc"},
	{name: "wrap", least: "wr"},
}

var (
	cpuFlags    = []string{"cpus-per-task", "cpus-per-gpu"}
	memoryFlags = []string{"mem", "mem-per-cpu", "mem-per-gpu"}
	gpuFlags    = []string{"gres", "gpus", "gpus-per-node", "gpus-per-task"}
)

// ParseFlags groups words into flags.
func ParseFlags(words []string, source string) Flags {
	var flags Flags
	for len(words) > 0 {
		flag := Flag{Words: words[:1], Source: source}
		if spec, value, attached, ok := recognise(words[0]); ok {
			flag.Name, flag.Value = spec.name, value
			if !attached && !spec.bare && len(words) > 1 {
				flag.Value, flag.Words = words[1], words[:2]
			}
		}
		flags, words = append(flags, flag), words[len(flag.Words):]
	}
	return flags
}

func recognise(word string) (spec flagSpec, value string, attached, ok bool) {
	long, isLong := strings.CutPrefix(word, "--")
	name, value, attached := strings.Cut(long, "=")
	if name == "tasks-per-node" { // an older spelling
		name = "ntasks-per-node"
	}
	for _, spec := range flagSpecs {
		switch {
		case isLong && strings.HasPrefix(spec.name, name) && strings.HasPrefix(name, spec.least):
			return spec, value, attached, true
		case !isLong && spec.short != "" && strings.HasPrefix(word, "-"+spec.short) && (!spec.bare || len(word) == 2):
			return spec, word[2:], len(word) > 2, true
		}
	}
	return flagSpec{}, "", false, false
}

func newFlag(name, value, source string) Flag {
	return Flag{Name: name, Source: source}.withValue(value)
}

func bareFlag(name, source string) Flag {
	return Flag{Name: name, Words: []string{"--" + name}, Source: source}
}

// fromEnv returns the flags that sbatch would take from the environment, given these on its command line.
func (f Flags) fromEnv(env []string) (flags Flags) {
	for _, spec := range flagSpecs {
		rivals := []string{spec.name}
		if slices.Contains(memoryFlags, spec.name) {
			rivals = memoryFlags
		}
		_, overridden := f.Last(rivals...)
		switch value := Getenv(env, spec.env); {
		case spec.env == "" || value == "" || overridden:
		case spec.bare && !slices.Contains([]string{"user", "mcs", "topo"}, value):
			flags = append(flags, bareFlag(spec.name, spec.env))
		default:
			flags = append(flags, newFlag(spec.name, value, spec.env))
		}
	}
	return flags
}

// Last returns the last of the named flags.
func (f Flags) Last(names ...string) (Flag, bool) {
	for _, flag := range slices.Backward(f) {
		if slices.Contains(names, flag.Name) {
			return flag, true
		}
	}
	return Flag{}, false
}

// Value returns a flag's value, or "".
func (f Flags) Value(name string) string {
	flag, _ := f.Last(name)
	return flag.Value
}

// Count returns a flag's number, or of a range its largest; 1 if it has none.
func (f Flags) Count(name string) int {
	value := f.Value(name)
	n, _ := strconv.Atoi(value[strings.LastIndexByte(value, '-')+1:])
	return max(n, 1)
}

// Without returns the flags other than those named.
func (f Flags) Without(names ...string) Flags {
	return slices.DeleteFunc(slices.Clone(f), func(flag Flag) bool { return slices.Contains(names, flag.Name) })
}

// Words returns the command line.
func (f Flags) Words() []string {
	var words []string
	for _, flag := range f {
		words = append(words, flag.Words...)
	}
	return words
}

// Request returns what the flags ask for.
func (f Flags) Request() queue.Resources {
	request := queue.Resources{Threads: f.Count("cpus-per-task"), GPUs: CountGPUs(f.Value("gres"))}
	for _, name := range gpuFlags[1:] {
		if value := f.Value(name); value != "" {
			request.GPUs = max(request.GPUs, CountGPUs("gpu:"+strings.ReplaceAll(value, ",", ",gpu:")))
		}
	}
	if flag, _ := f.Last(cpuFlags...); flag.Name == "cpus-per-gpu" {
		request.Threads = max(f.Count(flag.Name)*request.GPUs, 1)
	}
	if flag, ok := f.Last(memoryFlags...); ok {
		request.Memory, _ = queue.ParseSize(flag.Value)
		request.MemoryPerCPU = flag.Name == "mem-per-cpu"
		if flag.Name == "mem-per-gpu" {
			request.Memory *= queue.Size(request.GPUs)
		}
	}
	request.Time, _ = ParseTime(f.Value("time"))
	return request
}

// CountGPUs reads a list such as "gpu:a100:2,mps:50", in which a bare "gpu" is
// one. Slurm may add "(IDX:0-1)", "(CNT:2)" or "(S:0)" to an item, at times in place of its count.
func CountGPUs(gres string) int {
	total := 0
	for gres != "" {
		item, rest, _ := strings.Cut(gres, ",")
		remark := ""
		if open := strings.IndexByte(item, '('); open >= 0 {
			item = item[:open]
			remark, rest, _ = strings.Cut(gres[open+1:], ")")
		}
		gres = strings.TrimPrefix(rest, ",")
		parts := strings.Split(strings.TrimPrefix(strings.TrimPrefix(item, "gres:"), "gres/"), ":")
		if parts[0] != "gpu" {
			continue
		}
		count, counted := strings.CutPrefix(remark, "CNT:")
		if !counted {
			count = parts[len(parts)-1]
		}
		if n, err := strconv.Atoi(count); err == nil {
			total += n
		} else {
			indices, _ := parseIndices(strings.TrimPrefix(remark, "IDX:"))
			total += max(len(indices), 1)
		}
	}
	return total
}

// ParseTime reads a time limit: M, M:S, H:M:S, D-, D-H, D-H:M or D-H:M:S. No limit is 0,
// and so is one of over ten years, which leaves room to multiply the others.
func ParseTime(value string) (time.Duration, bool) {
	switch strings.ToUpper(value) {
	case "UNLIMITED", "INFINITE", "-1":
		return 0, true
	}
	const day = 24 * time.Hour
	if strings.HasSuffix(value, "-") {
		value += "0"
	}
	fields, units := strings.Split(value, ":"), []time.Duration{time.Minute, time.Second}
	if days, hours, hasDays := strings.Cut(fields[0], "-"); hasDays {
		fields, units = append([]string{days, hours}, fields[1:]...), []time.Duration{day, time.Hour, time.Minute, time.Second}
	} else if len(fields) == 3 {
		units = []time.Duration{time.Hour, time.Minute, time.Second}
	}
	var total time.Duration
	endless := false
	for i, field := range fields {
		n, err := strconv.ParseUint(field, 10, 63)
		if err != nil || i >= len(units) {
			return 0, false
		}
		endless = endless || float64(n)*units[i].Hours() > 3650*24
		total += time.Duration(n) * units[i] //nolint:gosec // it has 63 bits
	}
	if endless {
		return 0, true
	}
	return total, true
}
