package excerpt

import (
	"regexp"
	"strings"

	"kaldiq/queue/text"
)

// block is the lines from start up to, but not including, end.
type block struct{ start, end int }

// findErrors returns each error of a known form, in order and without overlap.
func findErrors(lines []string) []block {
	var blocks []block
	floor := 0 // where the previous block ended
	for i := 0; i < len(lines); i = max(i+1, floor) {
		var b block
		switch line := lines[i]; {
		case startsTraceback(line):
			b = block{i, endOfTraceback(lines, i)}
		case startsRootCause(line):
			b = block{i, endOfRootCause(lines, i)}
		case startsKaldiError(line):
			// The warnings just before often name the file that the error is about.
			b = block{leadIn(lines, floor, i, isKaldiWarning), endOfKaldiError(lines, i)}
		case startsAbort(line):
			b = block{leadIn(lines, floor, i, isText), skipWhile(lines, i+1, continuesAbort)}
		default:
			continue
		}
		blocks, floor = append(blocks, b), b.end
	}
	return blocks
}

// leadIn is where up to two wanted lines before lines[i] begin.
func leadIn(lines []string, floor, i int, wanted func(string) bool) int {
	for floor = max(floor, i-2); i > floor && wanted(lines[i-1]); {
		i--
	}
	return i
}

// skipWhile is the index of the first line from i on that is not wanted.
func skipWhile(lines []string, i int, wanted func(string) bool) int {
	for i < len(lines) && wanted(lines[i]) {
		i++
	}
	return i
}

func isText(line string) bool     { return line != "" }
func isIndented(line string) bool { return hasAnyPrefix(line, " ", "\t") }

// endOfMessage allows for a message of a few more lines, from i on.
func endOfMessage(lines []string, i int, bare func(string) string) int {
	const maxMessageLines = 6
	return skipWhile(lines[:min(i+maxMessageLines, len(lines))], i, func(line string) bool {
		line = bare(line)
		return line != "" && !startsTraceback(line) && !startsKaldiError(line) && !startsRootCause(line) && !startsLogRecord(line)
	})
}

var torchRecord = regexp.MustCompile(`^[IWE]\d{4} \d\d:`)

// startsLogRecord knows Kaldi's, Python's and PyTorch's usual prefixes, and timestamps.
func startsLogRecord(line string) bool {
	return hasAnyPrefix(line, "LOG (", "VLOG[", "WARNING", "INFO", "DEBUG", "[", "20", "srun: ") || torchRecord.MatchString(line)
}

const tracebackTitle = "Traceback (most recent call last):"

func startsTraceback(line string) bool { return strings.HasSuffix(line, tracebackTitle) }

// endOfTraceback includes the exceptions that were raised while handling this one.
func endOfTraceback(lines []string, i int) int {
	// Launchers put a label such as "[rank0]: " before every line.
	label := strings.TrimSuffix(lines[i], tracebackTitle)
	bare := func(line string) string {
		if line == strings.TrimSpace(label) {
			return ""
		}
		return strings.TrimPrefix(line, label)
	}
	inStack := func(line string) bool { return isIndented(bare(line)) || bare(line) == "" }
	isLink := func(line string) bool {
		return bare(line) == "" || hasAnyPrefix(bare(line), "During handling of the above exception", "The above exception was the direct cause")
	}
	for {
		exception := skipWhile(lines, i+1, inStack)
		end := endOfMessage(lines, min(exception+1, len(lines)), bare)
		end = skipWhile(lines, end, func(line string) bool { return isIndented(bare(line)) })
		i = skipWhile(lines, end, isLink)
		if i == len(lines) || i < end+2 || !startsTraceback(lines[i]) {
			return end
		}
	}
}

func startsKaldiError(line string) bool {
	return text.ContainsAny(line, "ERROR (", "ASSERTION_FAILED (")
}

func isKaldiWarning(line string) bool { return strings.HasPrefix(line, "WARNING (") }

func endOfKaldiError(lines []string, i int) int {
	const stackTitle = "[ Stack-Trace: ]"
	isBlank := func(line string) bool { return line == "" }
	title := skipWhile(lines, endOfMessage(lines, i+1, strings.TrimSpace), isBlank)
	end := i + 1 // not every build prints a stack
	if title < len(lines) && lines[title] == stackTitle {
		end = skipWhile(lines, title+1, func(line string) bool { return isText(line) && !startsKaldiError(line) })
	}
	if next := skipWhile(lines, end, isBlank); next < len(lines) && lines[next] == "kaldi::KaldiFatalError" {
		return next + 1
	}
	return end
}

func startsAbort(line string) bool {
	return text.ContainsAny(line,
		"terminate called", "libc++abi: terminating", "Assertion `", "Assertion failed", "Segmentation fault", "(core dumped)",
		"double free or corruption", "stack smashing detected", "Sanitizer:", "Fatal Python error:",
		"CUDA error", "CUDA out of memory", "cudaError", "CUBLAS_STATUS_", "CUDNN_STATUS_", "NCCL error")
}

func continuesAbort(line string) bool {
	return isIndented(line) || text.ContainsAny(line, "Aborted", "CUDA") ||
		hasAnyPrefix(line, "frame #", "Exception raised from", "Current thread", "Thread 0x")
}
