package folder

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

func hasEndMarker(content []byte) bool { return bytes.Contains(content, []byte("\nend\n")) }

// parseResult reads a run's files, which are lines of key=value with the output
// of "times" among them.
func parseResult(content []byte) (result queue.Result) {
	var times []time.Duration
	var jobPeak queue.Size
	hasCode, sourcing := false, false
	for line := range strings.Lines(string(content)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		number, numberErr := strconv.Atoi(value)
		switch key {
		case "node":
			result.Node = value
		case "job":
			result.Job = value
		case "element":
			result.Element = number
		case "pid":
			result.PID = number
		case "started":
			result.Started = parseEpoch(value)
		case "finished":
			result.Finished = parseEpoch(value)
		case "peak":
			result.Peak = max(result.Peak, queue.Size(number)*queue.KiB)
		case "job_peak":
			jobPeak = max(jobPeak, queue.Size(number)*queue.KiB)
		case "cpu_us":
			times = []time.Duration{0, 0, 0, time.Duration(number) * time.Microsecond}
		case "steps":
			result.Steps = true
		case "timeout":
			result.Limit = queue.TaskTimeout
		case "time_limit":
			result.Limit = queue.TimeLimit
		case "warned":
			result.Warned = true
		case "continued":
			result.Continued = map[string]queue.Cause{"time": queue.TimeLimit, "preemption": queue.Preempted}[value]
		case "sourcing":
			sourcing = value == "1"
		case "confirmed":
			result.Unconfirmed = value != "1"
		case "code":
			result.Code, hasCode = number, numberErr == nil
		case "terminated":
			result.Terminated = result.Terminated || value != ""
		case "oom":
			result.OutOfMemory = value == "1"
		case "earlier_oom":
			result.EarlierKill = value == "1"
		case "passed":
			result.Passed = value == "1"
		case "fault":
			result.Fault = queue.Fault(value)
		default:
			if used, ok := parseTimes(key); ok {
				times = append(times, used)
			}
		}
	}
	result.Began, result.Ended = true, hasCode && hasEndMarker(content)
	result.Passed = result.Passed && result.Ended
	// "times" ran before and after the command, and each time gave the shell's own and then its children's.
	if len(times) == 4 {
		result.CPU = new(times[3] - times[1])
	}
	if result.Steps { // all that was measured is srun itself
		result.CPU, result.Peak = nil, jobPeak
	}
	if sourcing && result.Ended && !result.Terminated && result.Limit == queue.NoCause && result.Code != queue.StatusOutOfMemory {
		result.Fault = queue.PathShExited
	}
	return result
}

func parseEpoch(value string) time.Time {
	seconds, err := strconv.ParseFloat(value, 64)
	if err != nil || !(seconds > 0 && seconds < 1e11) {
		return time.Time{}
	}
	return time.UnixMicro(int64(seconds * 1e6))
}

// parseTimes adds up a line such as "0m1.500s 0m0,020s"; the decimal mark follows the locale.
func parseTimes(line string) (time.Duration, bool) {
	if !strings.Contains(line, "s ") {
		return 0, false
	}
	used, err := time.ParseDuration(strings.ReplaceAll(strings.ReplaceAll(line, " ", ""), ",", "."))
	return used, err == nil
}

// ResultFile is that of a run which the client makes itself. It is for whoever comes after a client that died.
type ResultFile struct{ file *os.File }

// Begin claims a run. It fails if the run is revoked, or the call is over.
func (w *Work) Begin(id queue.RunID) (ResultFile, error) {
	file, err := OpenPlain(w.Marker(id)+startSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	return ResultFile{file}, err
}

// Started writes where and when the run began.
func (f ResultFile) Started(r queue.Result) {
	fmt.Fprintf(f.file, "node=%s\npid=%d\nstarted=%s\n", r.Node, r.PID, epoch(r.Started))
}

// End writes the rest.
func (f ResultFile) End(r queue.Result) error {
	var flags string
	if r.Limit == queue.TaskTimeout {
		flags += "timeout=1\n"
	}
	if r.Terminated {
		flags += "terminated=1\n"
	}
	_, err := fmt.Fprintf(f.file, "%speak=%d\ncpu_us=%d\ncode=%d\nfault=%s\nfinished=%s\nend\n",
		flags, r.Peak/queue.KiB, r.CPU.Microseconds(), r.Code, r.Fault, epoch(r.Finished))
	return errors.Join(err, f.file.Close())
}

func epoch(t time.Time) string { return fmt.Sprintf("%d.%06d", t.Unix(), t.Nanosecond()/1000) }
