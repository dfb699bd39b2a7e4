package script

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

func hasEndMarker(end []byte) bool { return bytes.HasSuffix(end, []byte("\nend\n")) }

// parseResult reads a run's two files, which are lines of key=value with the
// output of "times" among them. whole is false if the run has ended but its
// start file looks cut short.
func parseResult(start, end []byte) (result queue.Result, whole bool) {
	if !hasEndMarker(end) {
		end = nil
	}
	result.Began = len(start)+len(end) > 0
	var cpu []time.Duration
	sourcing := false
	for line := range strings.Lines(string(start) + "\n" + string(end)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		number, numberErr := strconv.Atoi(value)
		switch key {
		case "node":
			result.Node = value
		case "job":
			result.Job = value
		case "pid":
			result.PID = number
		case "started":
			result.Started = parseEpoch(value)
		case "finished":
			result.Finished = parseEpoch(value)
		case "peak":
			result.Peak = max(result.Peak, queue.Size(number)*queue.KiB)
		case "timeout":
			result.TimedOut = true
		case "sourcing":
			sourcing = value == "1"
		case "code":
			result.Code, result.Ended = number, end != nil && numberErr == nil
		case "terminated":
			result.Terminated = value != ""
		case "oom":
			result.OutOfMemory = value == "1"
		case "fault":
			result.Fault = value
		default:
			if used, ok := parseTimes(key); ok {
				cpu = append(cpu, used)
			}
		}
	}
	// "times" ran before and after the command, and each time gave the shell's own and then its children's.
	if len(cpu) == 4 {
		used := cpu[3] - cpu[1]
		result.CPU = &used
	}
	if sourcing && result.Ended && !result.Terminated && !result.TimedOut && result.Code != queue.StatusOutOfMemory {
		result.Fault = fmt.Sprintf("path.sh exited (status %d) before the command ran", result.Code)
	}
	return result, !result.Ended || len(cpu) == 4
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
	used, err := time.ParseDuration(strings.NewReplacer(" ", "", ",", ".").Replace(line))
	return used, err == nil && strings.Contains(line, "s ")
}
