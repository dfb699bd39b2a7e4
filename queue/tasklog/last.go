package tasklog

import (
	"os"
	"slices"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/folder"
)

// LastLine is the line that says most of how a task stands. A map's task has its stdout apart from its log. Of
// a failed one the log comes first, of a completed one the stdout, and of a running one whichever was written last.
func LastLine(log, stdout, command string, state queue.State) string {
	paths := []string{log}
	if stdout != "" {
		paths = append(paths, stdout)
		if state == queue.Completed || state == queue.Running && !isNewer(log, stdout) {
			slices.Reverse(paths)
		}
	}
	for _, path := range paths {
		if line := lastLineOf(path, command); line != "" {
			return line
		}
	}
	return ""
}

func lastLineOf(path, command string) string {
	folder.Freshen(path)
	tail, _ := ReadTail(path, tailSize) // a log that cannot be read has no lines
	output := strings.TrimRight(Output(tail, command), "\r\n")
	return output[strings.LastIndexAny(output, "\r\n")+1:] // of a progress bar, only the last version was meant to be seen
}

func isNewer(path, other string) bool {
	first, errFirst := os.Stat(path)
	second, errSecond := os.Stat(other)
	return errFirst == nil && errSecond == nil && first.ModTime().After(second.ModTime())
}
