package folder

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

func hasEndMarker(content []byte) bool { return bytes.Contains(content, []byte("\nend\n")) }

// parseResult reads a run's files, which are lines of key=value. A job that an earlier release
// left running has the output of bash's "times" among them, and the marks of its path.sh.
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
		case "alive":
			result.Alive = parseEpoch(value)
		case "stage":
			result.Stage = value
		case "finished":
			result.Finished = parseEpoch(value)
		case "peak":
			result.Peak = max(result.Peak, queue.Size(number)*queue.KiB)
		case "job_peak":
			jobPeak = max(jobPeak, queue.Size(number)*queue.KiB)
		case "cpu_us":
			times = []time.Duration{0, 0, 0, time.Duration(number) * time.Microsecond}
		case "gpu_busy":
			result.GPU.Busy = float64(number) / 1000
		case "gpu_memory":
			result.GPU.Memory = queue.Size(number) * queue.MiB
		case "steps":
			result.Steps = true
		case "timeout":
			result.Limit = queue.TaskTimeout
		case "time_limit":
			result.Limit = queue.TimeLimit
		case "warned":
			result.Warned, result.Unheard = true, ""
		case "unheard":
			result.Unheard = value
		case "stalled":
			result.Limit = queue.Stalled
		case "spent":
			result.Spent = true
		case "continued":
			result.Continued = map[string]queue.Cause{"time": queue.TimeLimit, "preemption": queue.Preempted, "requeue": queue.Requeued}[value]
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

// formatResult returns the lines that parseResult reads back.
func formatResult(r queue.Result) (lines []string) {
	add := func(known bool, key, value string) {
		if known {
			lines = append(lines, key+"="+value+"\n")
		}
	}
	number := func(key string, value int64) { add(value != 0, key, strconv.FormatInt(value, 10)) }
	flag := func(key string, set bool) { add(set, key, "1") }
	moment := func(key string, t time.Time) {
		add(!t.IsZero(), key, fmt.Sprintf("%d.%06d", t.Unix(), t.Nanosecond()/1000))
	}
	add(true, "node", r.Node)
	add(r.Job != "", "job", r.Job)
	number("element", int64(r.Element))
	number("pid", int64(r.PID))
	moment("started", r.Started)
	moment("alive", r.Alive)
	flag("steps", r.Steps)
	if r.Steps {
		number("job_peak", int64(r.Peak/queue.KiB))
	} else {
		number("peak", int64(r.Peak/queue.KiB))
	}
	add(r.GPU.Memory > 0, "gpu_busy", strconv.Itoa(int(r.GPU.Busy*1000)))
	number("gpu_memory", r.GPU.Memory.Megabytes())
	add(r.Unheard != "", "unheard", r.Unheard)
	flag("warned", r.Warned)
	flag("stalled", r.Limit == queue.Stalled)
	flag("spent", r.Spent)
	flag("terminated", r.Terminated)
	flag("timeout", r.Limit == queue.TaskTimeout)
	flag("time_limit", r.Limit == queue.TimeLimit)
	add(r.Continued == queue.TimeLimit, "continued", "time")
	add(r.Continued == queue.Preempted, "continued", "preemption")
	add(r.Continued == queue.Requeued, "continued", "requeue")
	if !r.Ended {
		return lines
	}
	if r.CPU != nil {
		add(true, "cpu_us", strconv.FormatInt(r.CPU.Microseconds(), 10))
	}
	add(r.Unconfirmed, "confirmed", "0")
	flag("oom", r.OutOfMemory)
	flag("earlier_oom", r.EarlierKill)
	flag("passed", r.Passed)
	add(r.Stage != "", "stage", r.Stage)
	add(r.Fault != "", "fault", string(r.Fault))
	add(true, "code", strconv.Itoa(r.Code))
	moment("finished", r.Finished)
	return append(lines, "end\n")
}
