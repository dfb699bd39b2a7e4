package kaldi

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/text"
)

// RefuseGuess returns an error for words such as "log exp/tdnn" or "tail -f LOG". They
// have the form of a call, but the log is a bare word and the command could never run.
func RefuseGuess(words []string, subcommands func() []string) error {
	for options := new(Options); len(words) > 0 && strings.HasPrefix(words[0], "-"); {
		words, _ = options.Take(words) // Parse reports a bad option
	}
	if len(words) < 2 || !text.Plain(words[0]) || strings.ContainsAny(words[0], "./=") || mayBeCommand(words[0], words[1:]) {
		return nil
	}
	return fmt.Errorf("%q is not a subcommand, and %q is not a program to run; %s", words[0], words[1], pointer(words[0], subcommands()))
}

const logComesFirst = "a log comes before the command, like: kaldiq exp/train.log python train.py"

// refuseProgramAsLog spots "train.py --lr 1", where the log was left out and would replace the script.
func refuseProgramAsLog(log, command string) error {
	if strings.HasSuffix(log, ".log") { // NFS would remember that the name was missing
		return nil
	}
	if info, err := os.Stat(log); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	start := string(folder.Start(log)) // what cannot be read is taken for a log
	if !strings.HasPrefix(start, "#!") && !strings.HasPrefix(start, "\x7fELF") && !strings.HasPrefix(command, "-") {
		return nil
	}
	return fmt.Errorf("%s is in the log's place, and would be overwritten; %s", log, logComesFirst)
}

// mayBeCommand gives a name the benefit of the doubt: path.sh or the nodes may have programs that are not here.
func mayBeCommand(log string, words []string) bool {
	program := words[0]
	switch {
	case strings.HasPrefix(program, "-"):
		return false
	case !text.Plain(program) || strings.Contains(program, "="): // bash's own syntax
		return true
	case strings.Trim(program, "0123456789_") == "": // a job's id
		return false
	}
	if queue.IsProgram(program) {
		return true
	}
	if strings.Contains(program, "/") && !filepath.IsAbs(program) {
		return false
	}
	return !queue.Exists(program) || len(words) > 1 && !queue.IsProgram(log)
}

func pointer(guess string, subcommands []string) string {
	switch guess {
	case "log", "tail", "cat", "less", "show", "errors":
		return "kaldiq logs prints what tasks have written, also as it comes, and kaldiq failures what went wrong"
	case "ps", "top", "jobs", "queue", "squeue", "info", "watch":
		return "kaldiq status shows the calls that have not ended, and kaldiq tasks each task"
	case "kill", "stop", "scancel":
		return "kaldiq cancel ends a call"
	}
	if queue.IsProgram(guess) {
		return logComesFirst
	}
	if nearest := text.Nearest(guess, subcommands); nearest != "" {
		return "did you mean " + nearest + "?"
	}
	return "see kaldiq help"
}
