package slurm

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

// JobID is a job or an array. Ids are unique only within a cluster, and "" is the default one.
type JobID struct{ ID, Cluster string }

// NoIndex is the index of a job that is no array.
const NoIndex = -1

// Element names one element of an array, or the job itself.
func (j JobID) Element(index int) string {
	if index == NoIndex {
		return j.ID
	}
	return j.ID + "_" + strconv.Itoa(index)
}

// Record is what Slurm says of a job, an array element, or several elements that wait together.
type Record struct {
	Job string // of an array, the array's id
	// Indices is nil for a job that is no array. If Partial, Slurm cut the list short.
	Indices []int
	Partial bool

	State, Reason string
	Held          bool // its priority is 0
	Restarts      int
	Code, Signal  int
	Node          string
	Granted       queue.Grant
	RunTime       time.Duration
	// Start is when it began or, if it waits, is expected to.
	Start time.Time
	// Preempted is set from the moment that this run is picked.
	Preempted bool

	// Only scontrol gives these.
	Partition, QOS, Account string
	Nodes                   int
}

// Identity is what we told Slurm about a job. It serves to tell the job from a
// later one with its id, and our users' text from Slurm's.
type Identity struct {
	Token Token
	Name  string
	// Texts are the other strings of ours that Slurm may print back.
	Texts []string
	// awaited, if set, saves reading the records of other array elements, unless they wait to run again.
	awaited func(index int) bool
}

// parseScontrol reads the output of "scontrol -o show job". Nothing in it is
// quoted, and a job's name comes before its state, so the name goes first.
func parseScontrol(output, job string, who Identity) []Record {
	for _, text := range append(slices.Clip(who.Texts), who.Name) {
		if flag, value, ok := strings.Cut(text, "="); ok && strings.HasPrefix(flag, "--") && !strings.Contains(flag, "\n") {
			text = "=" + value // --comment=TEXT comes back as Comment=TEXT
		}
		if flat := flatten(text); flat != text {
			output = strings.ReplaceAll(output, text, flat)
		}
	}
	if who.Name != "" {
		output = strings.ReplaceAll(output, " JobName="+flatten(who.Name)+" UserId=", " JobName="+ourName+" UserId=")
	}
	var records []Record
	for _, text := range strings.Split("\n"+output, "\nJobId=")[1:] {
		head, rest, _ := strings.Cut("JobId="+text, " JobName=")
		ids := keyValues(head)
		record := Record{Job: ids["JobId"]}
		if array, ok := ids["ArrayJobId"]; ok {
			record.Job = array
			record.Indices, record.Partial = parseIndices(ids["ArrayTaskId"])
		}
		if who.awaited != nil && len(record.Indices) == 1 && !who.awaited(record.Indices[0]) && !strings.Contains(rest, " JobState=PENDING ") {
			continue
		}
		fields := keyValues(afterName(rest))
		if rest == "" { // no name at all
			fields = ids
		}
		if record.Job != job || fields["JobState"] == "" || isStranger(rest, who.Token) {
			continue
		}
		record.read(fields)
		records = append(records, record)
	}
	return records
}

const ourName = "\x00"

// flatten keeps a text from passing for the start of a record.
func flatten(text string) string { return strings.ReplaceAll(text, "\nJobId=", " JobId=") }

// afterName skips a name that a site has rewritten, and that may itself hold
// key=value pairs: Slurm's own start at the last UserId before AllocNode:Sid.
// From 25.11 the name comes again after that, in SubmitLine.
func afterName(rest string) string {
	if strings.HasPrefix(rest, ourName) {
		return rest
	}
	end := len(rest)
	if i := strings.LastIndex(rest, " AllocNode:Sid="); i >= 0 {
		end = i
	}
	return rest[max(strings.LastIndex(rest[:end], " UserId="), 0):]
}

// isStranger spots another job that was given our id, as can happen after the
// controller has crashed. A site may rewrite the comment or the name, but hardly both and the output file.
func isStranger(record string, token Token) bool {
	if token == "" || strings.Contains(record, token.ID()) {
		return false
	}
	return strings.Contains(record, tokenPrefix) || strings.Contains(record, " StdOut=") && !strings.HasPrefix(record, ourName)
}

// keyValues keeps the first of each key; free text comes after all that we read.
func keyValues(text string) map[string]string {
	fields := map[string]string{}
	for word := range strings.FieldsSeq(text) {
		key, value, ok := strings.Cut(word, "=")
		if key == "Command" {
			break
		}
		if _, seen := fields[key]; ok && !seen {
			fields[key] = value
		}
	}
	return fields
}

const timeLayout = "2006-01-02T15:04:05"

func (r *Record) read(fields map[string]string) {
	r.State, r.Reason = fields["JobState"], strings.ReplaceAll(fields["Reason"], "_", " ")
	r.Held = fields["Priority"] == "0"
	r.Restarts, _ = strconv.Atoi(fields["Restarts"])
	if code, signal, ok := strings.Cut(fields["ExitCode"], ":"); ok {
		r.Code, _ = strconv.Atoi(code)
		r.Signal, _ = strconv.Atoi(signal)
	} else if status, _ := strconv.Atoi(code); status > 0 { // squeue up to 22.05 gives the raw wait status
		if r.Signal = status & 0x7f; r.Signal == 0 {
			r.Code = status >> 8 & 0xff
		}
	}
	for _, key := range []string{"NodeList", "BatchHost", "FailedNode"} {
		if node := fields[key]; node != "" && node != "(null)" && (key != "BatchHost" || r.Node == "") {
			r.Node = node
		}
	}
	r.Granted.Time, _ = ParseTime(fields["TimeLimit"])
	r.RunTime, _ = ParseTime(fields["RunTime"])
	r.Start, _ = time.ParseInLocation(timeLayout, fields["StartTime"], time.Local)
	_, notPreempted := time.Parse(timeLayout, fields["PreemptTime"])
	r.Preempted = notPreempted == nil
	// From 24.05, a job that was requeued within its GraceTime stays marked, however its next run ends.
	if r.State == "PREEMPTED" && r.Restarts > 0 && !r.Preempted {
		r.State, r.Code, r.Signal = "COMPLETED", 0, 0
	}
	r.Partition, r.QOS, r.Account = fields["Partition"], fields["QOS"], fields["Account"]
	fewest, _, _ := strings.Cut(fields["NumNodes"], "-")
	r.Nodes, _ = strconv.Atoi(fewest)
	r.readGrant(fields)
}

func (r *Record) readGrant(fields map[string]string) {
	r.Granted.CPUs, _ = strconv.Atoi(fields["NumCPUs"])
	for _, key := range []string{"ReqTRES", "TRES", "AllocTRES"} { // TRES became the other two in 23.02
		for item := range strings.SplitSeq(fields[key], ",") {
			switch name, value, _ := strings.Cut(item, "="); name {
			case "cpu":
				r.Granted.CPUs, _ = strconv.Atoi(value)
			case "mem":
				r.Granted.Memory, _ = queue.ParseSize(value)
			}
		}
	}
	// These are exact, and for one node; TRES is rounded, and for all.
	if size, err := queue.ParseSize(fields["MinMemoryNode"]); err == nil && size > 0 {
		r.Granted.Memory = size
	} else if size, err := queue.ParseSize(fields["MinMemoryCPU"]); err == nil && size > 0 {
		r.Granted.Memory = size * queue.Size(max(r.Granted.CPUs, 1))
	}
}

// parseIndices reads "7", "1,3,5-9", "1-21:2" or "3-100%10". It returns what it
// could read, never nil, and whether there may be more.
func parseIndices(text string) (indices []int, partial bool) {
	const (
		noIndex = "4294967294" // a record whose last pending element was cancelled
		most    = 1 << 16      // far more than we put in an array
	)
	indices = []int{}
	text, _, _ = strings.Cut(text, "%")
	if text == noIndex || text == "N/A" {
		return indices, false
	}
	for part := range strings.SplitSeq(text, ",") {
		span, stride, strided := strings.Cut(part, ":")
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		if !strided {
			stride = "1"
		}
		first, errFirst := strconv.ParseUint(from, 10, 31)
		last, errLast := strconv.ParseUint(to, 10, 31)
		step, errStep := strconv.ParseUint(stride, 10, 31)
		if errFirst != nil || errLast != nil || errStep != nil || step == 0 || last < first || int(last-first)+len(indices) > most {
			return indices, true
		}
		for i := first; i <= last; i += step {
			indices = append(indices, int(i))
		}
	}
	return indices, false
}

// squeueColumns have fixed widths, because 19.05 cannot put anything between them.
var squeueColumns = []struct {
	name, key string
	width     int
}{
	{"ArrayJobID", "Job", 12}, {"ArrayTaskID", "Index", 12}, {"State", "JobState", 20}, {"exit_code", "ExitCode", 12},
	{"RestartCnt", "Restarts", 8}, {"PriorityLong", "Priority", 12}, {"TimeLimit", "TimeLimit", 16},
	{"TimeUsed", "RunTime", 16}, {"StartTime", "StartTime", 20}, {"tres-alloc", "TRES", 60}, {"NodeList", "NodeList", 64}, {"Reason", "Reason", 160},
	{"PreemptTime", "PreemptTime", 20},
}

func squeueFormat() string {
	parts := make([]string, len(squeueColumns))
	for i, column := range squeueColumns {
		parts[i] = column.name + ":" + strconv.Itoa(column.width)
	}
	return strings.Join(parts, ",")
}

// parseSqueue reads the rows of the wanted jobs. They are in squeueFormat, one for each element.
func parseSqueue(output string, wanted func(job string) bool) []Record {
	var records []Record
	for line := range strings.Lines(output) {
		if job, _, _ := strings.Cut(line, " "); !wanted(job) {
			continue
		}
		fields := map[string]string{}
		for _, column := range squeueColumns {
			width := min(column.width, len(line))
			fields[column.key], line = strings.TrimSpace(line[:width]), line[width:]
		}
		if !isJobID(fields["Job"]) || fields["JobState"] == "" {
			continue
		}
		record := Record{Job: fields["Job"]}
		if fields["Index"] != "N/A" {
			record.Indices, record.Partial = parseIndices(fields["Index"])
		}
		record.read(fields)
		records = append(records, record)
	}
	return records
}

func isJobID(text string) bool {
	id, err := strconv.ParseUint(text, 10, 32)
	return err == nil && id > 0
}

// byIndex finds each element's record; a job that is no array has NoIndex.
// If partial, an element without one may still exist.
func byIndex(records []Record) (found map[int]*Record, partial bool) {
	found = map[int]*Record{}
	for i := range records {
		record := &records[i]
		partial = partial || record.Partial
		indices := record.Indices
		if indices == nil {
			indices = []int{NoIndex}
		}
		for _, index := range indices {
			// In a federation, the copy that did not get to run stays as REVOKED.
			if found[index] == nil || record.State != "REVOKED" {
				found[index] = record
			}
		}
	}
	return found, partial
}
